"""Model and array files as people have them, right and wrong."""

import importlib.util
import json
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import pumice
from harness import assert_matches, assert_same, check, export_file

DATA = Path(__file__).parents[2] / "data"


@pytest.fixture(scope="module")
def sample():
    """The script that made the files in tests/data."""
    spec = importlib.util.spec_from_file_location("make_pt2", DATA / "make_pt2.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def assert_runs_the_sample(path, sample):
    model = pumice.load(path)
    for rows in (3, 9, 1):
        (x, pair, count), keywords = sample.inputs(rows)
        outputs = model(x, pair_1=pair[1], pair_0=pair[0], count=count, **keywords)
        expected = sample.Tiny()(x, pair, count, **keywords)
        assert [port.name for port in model.outputs] == list(expected)
        for out, ref in zip(outputs, expected.values(), strict=True):
            assert_same(out, ref.detach())


@pytest.mark.parametrize("path", sorted(DATA.glob("torch_*.pt2")), ids=lambda path: path.stem)
def test_files_of_other_pytorch_versions(path, sample):
    assert_runs_the_sample(path, sample)


@pytest.mark.parametrize("root", ["", "outer/renamed/"])
def test_rezipped_and_renamed(tmp_path, sample, root):
    path = tmp_path / "un modèle (1).zip"
    with (
        zipfile.ZipFile(DATA / "torch_2_11.pt2") as source,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        target.comment = b"zipped again"
        target.writestr("__MACOSX/._archive_format", "litter")
        for name in reversed(source.namelist()):
            with target.open(root + name.split("/", 1)[1], "w", force_zip64=True) as entry:
                entry.write(source.read(name))
    assert_runs_the_sample(path, sample)


class Tables(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ParameterList(torch.zeros(110_000, 1024) for _ in range(10))
        for index, table in enumerate(self.tables):
            table.data[-1] = index + torch.rand(1024)

    def forward(self, x):
        # Only these rows stay on the device, so that one with little memory can run it.
        return torch.stack([table[-1] for table in self.tables]) * x


@pytest.mark.slow
def test_weights_beyond_4_gib():
    module, x = Tables(), torch.randn(1024)
    path = export_file(module, x)
    try:
        assert path.stat().st_size > 4 << 30
        assert_matches(pumice.load(path), module, (x,))
    finally:
        path.unlink()


class Wrapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(8, 8), nn.BatchNorm1d(8)

    def forward(self, x):
        with torch.no_grad():
            plain = self.linear(x)
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = self.linear(self.norm(self.linear(x)))
            promoted, raised = low + x, torch.prod(low, 1)
        with torch.autocast("cpu", enabled=False):
            return plain, low, promoted.bfloat16(), raised.dtype == x.dtype, self.linear(plain)


def test_grad_mode_and_autocast():
    check(Wrapped().eval(), torch.randn(4, 8))


def test_inputs_that_the_export_fixed():
    def function(x, count, flag, scale, mode, nothing):
        return x * count * scale if flag and mode == "a" and nothing is None else x

    x = torch.randn(3)
    model = pumice.load(export_file(function, x, 3, True, 0.5, "a", None))
    assert len(model.inputs) == 3
    assert_same(model(x, 3, True), x * 1.5)
    for wrong in [(4, True), (3, False)]:
        with pytest.raises(pumice.InputError):
            model(x, *wrong)


def test_a_size_that_is_a_product_of_others():
    def function(grid, flat):
        return grid.flatten() + flat

    auto = torch.export.Dim.AUTO
    shapes = ({0: auto, 1: auto}, {0: auto})
    model = check(function, torch.randn(2, 3), torch.randn(6), dynamic_shapes=shapes)
    assert_matches(model, function, (torch.randn(4, 5), torch.randn(20)))
    with pytest.raises(pumice.InputError):
        model(torch.randn(4, 5), torch.randn(19))


def test_what_is_valid_but_unsupported():
    x = torch.randn(3)
    with pytest.raises(pumice.UnsupportedError, match="complex32"):
        pumice.load(export_file(torch.view_as_real, x.to(torch.complex32)))


def writes(content):
    return lambda path: path.write_bytes(content)


MISTAKES = {
    "torch.save checkpoint.*torch.export": lambda path: torch.save({"w": torch.ones(2)}, path),
    "old torch.save.*torch.export": lambda path: torch.save(
        {}, path, _use_new_zipfile_serialization=False
    ),
    "TorchScript.*torch.export": lambda path: torch.jit.script(nn.ReLU()).save(str(path)),
    "ONNX": writes(b"\x08\x0a\x12\x07pytorch\x1a\x062.13.0"),
    "GGUF": writes(b"GGUF\x03\0\0\0" + bytes(16)),
    "safetensors": writes((14).to_bytes(8, "little") + json.dumps({"weight": {}}).encode()),
    "git lfs pull": writes(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"),
    "web page": writes(b"<!DOCTYPE html><title>404</title>"),
    "cut off.*again": writes((DATA / "torch_2_16.pt2").read_bytes()[:9000]),
    "empty": writes(b""),
    "folder": Path.mkdir,
    "neither a .pt2": writes(b"just some text"),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(tmp_path, message):
    path = tmp_path / "model.pt2"
    MISTAKES[message](path)
    with pytest.raises(pumice.FormatError, match=f"model.pt2: .*{message}"):
        pumice.load(path)


class Copies(nn.Module):
    def forward(self, a, b, c, d, e):
        return {"a": a + 0, "b": b + 0, "c": ~c, "d": d + 0, "e": e + 0, "brain": a.bfloat16()}


@pytest.mark.parametrize("form", ["npy", "npz", "compressed"])
def test_arrays_in_and_out(tmp_path, form):
    generator = np.random.default_rng(0)
    arrays = {
        "a": np.asfortranarray(generator.integers(-99, 99, (2, 3, 4)).astype(">f8")),
        "b": np.array([1, 65535], dtype=np.uint16),
        "c": np.array(True),
        "d": np.zeros((0, 3), dtype=np.float16),
        "e": np.asfortranarray(generator.integers(-99, 99, (3, 2)).astype(">i4")),
    }
    dtypes = [np.float32, np.int64, np.bool_, np.float16, np.int64]
    native = [torch.tensor(x.astype(t, "C")) for x, t in zip(arrays.values(), dtypes, strict=True)]
    command = ["pumice", "run", export_file(Copies(), *native), "--output", tmp_path / "out.npz"]
    if form == "npy":
        for index, (name, array) in enumerate(arrays.items()):
            with open(tmp_path / f"{name}.npy", "wb") as file:
                np.lib.format.write_array(file, array, version=(1 + index % 3, 0))
            command += ["--input", tmp_path / f"{name}.npy"]
    else:
        (np.savez if form == "npz" else np.savez_compressed)(tmp_path / "in.npz", **arrays)
        command += ["--input", tmp_path / "in.npz"]
    subprocess.run(command, check=True)

    expected = Copies()(*native)
    expected["brain"] = expected["brain"].float()
    with np.load(tmp_path / "out.npz") as outputs:
        assert list(outputs) == list(expected)
        for name, ref in expected.items():
            assert_same(torch.from_numpy(outputs[name]), ref)
