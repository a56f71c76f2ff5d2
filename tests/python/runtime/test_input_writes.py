"""A model's writes to its inputs reach the caller's arrays."""

import subprocess

import numpy as np
import pytest
import torch

import pumice
from harness import assert_same, export_file


class Normalise(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, image, table, ids):
        self.calls += 1
        image.div_(255)[0].relu_()
        return image.sum() + table[ids].sum()


def example():
    return torch.randn(3, 5) * 255, torch.randn(3, 5), torch.tensor([0, 2])


@pytest.fixture(scope="module")
def path():
    return export_file(Normalise(), *example())


@pytest.mark.parametrize(
    "make",
    [
        torch.clone,
        lambda x: x.numpy().copy(),
        lambda x: x.numpy().astype(">f4"),
        lambda x: np.repeat(x.numpy(), 2, 1)[:, ::2],
        lambda x: x.t().contiguous().t(),
        lambda x: x.clone().requires_grad_(),
        pumice.tensor,
    ],
)
def test_a_write_reaches_the_input(make, path):
    model, (image, table, ids) = pumice.load(path), example()
    given = make(image)
    assert len(model.outputs) == 1
    for call in (
        lambda: model(given, table, ids),
        lambda: model(ids=ids, image=given, table=table),
    ):
        assert_same(torch.as_tensor(np.asarray(call())), Normalise()(image, table, ids), atol=1e-4)
        seen = given.detach() if torch.is_tensor(given) else np.asarray(given).astype(np.float32)
        assert_same(seen, image)


def test_a_call_that_fails_changes_nothing(path):
    model, (image, table, ids) = pumice.load(path), example()
    before, frozen, resident = image.clone(), image.numpy().copy(), pumice.tensor(image)
    frozen.flags.writeable = False
    with torch.inference_mode():
        inferred = image.clone()
    for inputs, message in [
        ((frozen, table, ids), "'image'.*read-only"),
        ((image[:1].expand(3, 5), table, ids), "'image'.*elements share memory"),
        ((image.double(), table, ids), "'image'.*must be float32"),
        ((inferred, table, ids), "'image'.*inference mode"),
        ((image, image.numpy()[::-1], ids), "'image'.*shares memory with input 'table'"),
        ((resident, resident, ids), "'image'.*shares memory with input 'table'"),
        ((image, table, ids + 1), "out of bounds"),
        ((resident, table, ids + 1), "out of bounds"),
    ]:
        with pytest.raises(pumice.InputError, match=message):
            model(*inputs)
    assert_same(image, before, exact=True)
    assert_same(resident.numpy(), before, exact=True)


def test_interleaved_inputs_share_nothing(path):
    both = torch.ones(3, 10)
    pumice.load(path)(both[:, ::2], both[:, 1::2], example()[2])
    assert_same(both, torch.tensor([1 / 255, 1.0]).repeat(3, 5))


def test_an_overflow_writes_once_and_a_functional_graph_writes_too(tmp_path):
    class Grow(torch.nn.Module):
        def forward(self, x, count, w):
            count += 1
            return x.add_(1) @ w @ w / 1e6

    inputs = torch.full((16, 16), 300.0), torch.tensor(5), torch.full((16, 16), 30.0)
    copies = tuple(x.clone() for x in inputs)
    torch.export.save(torch.export.export(Grow(), copies).run_decompositions(), tmp_path / "m.pt2")
    model = pumice.load(tmp_path / "m.pt2", precision="fp16")
    with pytest.warns(UserWarning, match="too large for fp16"):
        out = model(*inputs)
    assert_same(out, Grow()(*copies), half=True)
    assert (inputs[0] == 301).all() and inputs[1] == 6
    with pytest.raises(pumice.InputError, match=r"'count'.*is a number"):
        model(inputs[0], 5, inputs[2])


def test_compare_and_the_command_leave_their_inputs_alone(tmp_path):
    module, x = torch.nn.Sequential(torch.nn.ReLU(inplace=True)), torch.tensor([-1.0, 2])
    assert pumice.compare(module, (x,)).matches
    np.save(tmp_path / "x.npy", x)
    command = ["pumice", "run", export_file(module, x), "--input", tmp_path / "x.npy"]
    subprocess.run([*command, "--output", tmp_path / "y.npy"], check=True)
    assert np.load(tmp_path / "x.npy").tolist() == [-1, 2]
    assert np.load(tmp_path / "y.npy").tolist() == [0, 2]
