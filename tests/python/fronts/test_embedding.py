"""Calls in flight, and loading and calling as a host application does."""

import array
import io
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import pumice
from harness import assert_same
from manual import ROOT

FILE = ROOT / "tests/data/embedding.pt2"
ONE = np.ones(1, "f")


@pytest.fixture(scope="module")
def scale():
    """Returns its first input."""
    return pumice.load(FILE, method="scale")


def test_submitted_calls_give_what_pytorch_does_in_order():
    class Running(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(5, 4)
            self.register_buffer("total", torch.zeros(4))

        def forward(self, ids, *, weights):
            self.total.mul_(0.5).add_((self.table(ids) * weights["w"]).sum(0))
            return {"total": self.total.clone(), "both": (ids + 1, ids.shape[0])}

    module, weights = Running().requires_grad_(False), {"w": torch.randn(4)}
    model = pumice.compile(module, (torch.arange(3),), kwargs={"weights": weights})
    batches = [torch.randint(5, (3,)) for _ in range(7)]
    wrong = [
        model.submit(torch.tensor([0, 5, 1]), weights=weights),
        model.submit(torch.arange(4), weights=weights),
        model.submit("text", weights=weights),
        model.submit(batches[0]),
    ]
    calls = [model.submit(ids, weights=weights) for ids in batches]
    del model
    for call, ids in zip(calls, batches, strict=True):
        result = call.result()
        assert_same(result["total"], module(ids, weights=weights)["total"])
        assert call.done() and result["both"][1] == 3
    for call in wrong:
        assert call.done()
        with pytest.raises(pumice.InputError):
            call.result()


def test_an_overflow_in_flight_is_healed_from_the_inputs_as_they_were():
    model, x = pumice.load(FILE, method="scale", precision="fp16"), np.full((2, 16), 3, "f")
    calls = [model.submit(x, gain=ONE * gain) for gain in (1, 65536, 1)]
    x[...] = 0
    with pytest.warns(UserWarning, match="too large for fp16"):
        assert all((call.result() == 3).all() for call in calls)


def test_a_submitted_model_writes_to_its_input():
    x, model = array.array("f", range(16)), pumice.load(FILE, method="bump")
    result = model.submit(memoryview(x).cast("B").cast("f", (1, 16))).result()
    assert list(x) == list(range(1, 17)) and result[0, -1] == 32


def test_a_program_may_end_with_calls_in_flight():
    script = f"""
import numpy as np, pumice
model = pumice.load({str(FILE)!r}, method="scale")
calls = [model.submit(np.ones((50_000, 16), "f"), np.ones(1, "f")) for _ in range(2)]
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("name", ["embedding.pt2", "mixed.pte"])
def test_loading_from_memory_and_from_open_files(name):
    path = FILE.with_name(name)
    options = {"method": "pick"} if path == FILE else {}
    contents, expected = path.read_bytes(), pumice.load(path, **options).describe()
    with path.open("rb") as file:
        for source in [contents, bytearray(contents), io.BytesIO(contents), file, bytes(path)]:
            assert pumice.load(source, **options).describe() == expected
    with path.open() as file, pytest.raises(pumice.InputError, match='mode "rb"'):
        pumice.load(file)
    for damaged in [contents[:200], b"", b"version https://git-lfs.github.com/spec/v1\n"]:
        with pytest.raises(pumice.FormatError, match="the model in memory"):
            pumice.load_methods(damaged)
    with pytest.raises(TypeError, match="not a int"):
        pumice.load(3)


def test_progress_can_cancel_or_raise():
    stages = []
    pumice.load(FILE, method="picture", on_progress=lambda *report: stages.append(report))
    assert stages[0] == ("reading the model", 0, 1) and stages[-1][0] == "loading weights"
    with pytest.raises(pumice.CancelledError):
        pumice.load(FILE, method="picture", on_progress=lambda stage, *_: "weights" not in stage)
    with pytest.raises(ZeroDivisionError):
        pumice.load(FILE, method="picture", on_progress=lambda _, done, total: total / done)


def test_the_cache_option_outranks_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PUMICE_CACHE_DIR", str(tmp_path / "unused"))
    monkeypatch.chdir(tmp_path)
    pumice.load(FILE, method="invert", cache="off")
    assert os.listdir() == []
    pumice.load(FILE, method="invert", cache=tmp_path / "own")
    assert os.listdir() == ["own"] and os.listdir("own")


class Exported:
    """An array of some other library, which has DLPack and nothing else."""

    def __init__(self, array, device=None):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device or self.array.__dlpack_device__()


def test_any_array_on_the_host_is_an_input(scale):
    x = torch.arange(32.0).reshape(2, 16)
    read_only = np.broadcast_to(x.numpy(), (2, 16))
    for given in [x, x.bfloat16(), x.T.contiguous().T.bfloat16(), x.double().numpy(), read_only]:
        np.testing.assert_array_equal(scale(Exported(given), array.array("d", [1])), x)
    np.testing.assert_array_equal(scale(memoryview(x.numpy())[::-1], ONE), x.flip(0))
    assert scale(Exported(x[:0]), ONE).shape == (0, 16)
    with pytest.raises(pumice.InputError, match="bring it to the host"):
        scale(Exported(x, device=(2, 0)), ONE)
    with pytest.raises(pumice.InputError, match="not supported"):
        scale(Exported(x.to(torch.float8_e4m3fn)), ONE)


def test_a_large_result_is_not_reused_while_a_view_of_it_lives():
    model = pumice.compile(torch.nn.ReLU(), (torch.zeros(1 << 19),))
    kept = []
    for value in range(6):
        result = model.submit(np.full(1 << 19, value, np.float32)).result()
        kept += [result[::4096]] if value % 2 else []
    del model, result
    assert [set(each) for each in kept] == [{1}, {3}, {5}]
