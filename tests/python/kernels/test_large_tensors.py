"""Tensors beyond one binding, and more of them than a shader has bindings for."""

import os
import subprocess

import numpy as np
import pytest
import torch

import pumice
from formulas import Formulas, noise, normal
from harness import assert_matches, assert_same, check, export_file


def run_with_tiny_bindings(path, inputs, folder, *flags):
    """With four bindings of 4 KiB, small tensors take the paths of huge ones."""
    np.savez(folder / "in.npz", **{f"inputs_{i}": x.numpy() for i, x in enumerate(inputs)})
    command = ["pumice", "run", path, "--input", folder / "in.npz", "--output", folder / "out.npz"]
    command += ["--limits", "minimum", *flags]
    environment = os.environ | {"PUMICE_TINY_BINDINGS": "1"}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def compare_with_tiny_bindings(formulas, folder, *flags, **changes):
    done = run_with_tiny_bindings(
        formulas.path, (formulas.inputs | changes).values(), folder, *flags
    )
    assert done.returncode == 0, done.stderr
    with np.load(folder / "out.npz") as outputs:
        for out, (line, ref) in zip(outputs.values(), formulas.expected(**changes), strict=True):
            assert_same(out, ref, label=line, atol=1e-4)


@pytest.mark.slow
def test_every_kernel_over_tensors_in_many_pieces(tmp_path):
    text = """
        F.embedding(i, a), a.t().contiguous(), a + b * a.flip(0)
        a.sum(0), (a * b).sum(), a.softmax(1), a.cumsum(1), a.sort(1)
        a @ b.t(), F.linear(a[:1], b, b[:, 0])
        F.scaled_dot_product_attention(*[t.view(5, 27, 37) for t in (a, b, a)])
        F.max_pool2d(a.view(1, 5, 27, 37), 3, 1), a.index_add(0, i[0], b[:3])
        n.t().contiguous(), bytes.t().contiguous()
    """
    inputs = {"a": normal(135, 37), "b": normal(37, 135).t().contiguous()}
    inputs |= {"n": noise(45, 57, dtype=torch.int64), "bytes": noise(99, 201, dtype=torch.uint8)}
    formulas = Formulas(text, i=torch.tensor([[134, 0, 60]]), **inputs)
    compare_with_tiny_bindings(formulas, tmp_path)


@pytest.mark.slow
def test_dynamic_sizes_in_many_pieces(tmp_path):
    formulas = Formulas(
        "a.softmax(1) @ b, a.t() + 1", {"a": [0]}, a=normal(3, 20), b=normal(20, 22)
    )
    compare_with_tiny_bindings(formulas, tmp_path, a=normal(101, 20))


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(normal(201, 21))

    def forward(self, *inputs):
        return torch.nn.functional.embedding(inputs[0], self.table) @ self.table.t()


def test_a_weight_in_many_pieces_is_packed_and_its_ids_are_checked(tmp_path):
    ids = torch.tensor([200, 0, 150])
    path = export_file(Tied(), ids)
    assert run_with_tiny_bindings(path, [ids], tmp_path).returncode == 0
    assert_same(np.load(tmp_path / "out.npz")["output"], Tied()(ids).detach())
    assert "outside the table" in run_with_tiny_bindings(path, [ids + 1], tmp_path).stderr


def test_what_no_number_of_copies_can_bind_is_refused(tmp_path):
    x = normal(17, 2048)
    done = run_with_tiny_bindings(export_file(torch.sum, x), [x], tmp_path)
    assert done.returncode == 2
    assert "too large: it needs 1 buffer and 17 texture bindings" in done.stderr


@pytest.mark.slow
def test_an_output_layer_whose_logits_pass_one_binding_too():
    torch.manual_seed(0)
    layer = torch.nn.Linear(4, 50257)
    check(layer, torch.randn(2700, 4), limits="minimum")


@pytest.mark.slow
@pytest.mark.parametrize("limits", ["device", "minimum"])
def test_reductions_over_100_million_elements(limits):
    def reductions(x):
        return x.sum(), x.mean(), x.var(), x.amax(), x.argmin(), (x > 0.5).sum(), x.logsumexp(0)

    x = torch.rand(100_000_007, generator=torch.Generator().manual_seed(0)) + 0.25
    x[99_999_999] = 0
    model = pumice.load(export_file(reductions, x), limits=limits)
    assert_matches(model, reductions, (x,))


@pytest.mark.slow
def test_a_sum_of_100_million_ones_passes_where_float32_stops_counting():
    def total(x):
        return x.expand(25_000_000, 4).sum()

    check(total, torch.ones(4), limits="minimum", rtol=1e-6)
