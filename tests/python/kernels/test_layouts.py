"""Movement in every storage, packing, dtype and rank, and at the device's limits."""

import functools
import itertools

import pytest
import torch
from torch import nn

from formulas import DTYPES, LAYOUTS, Formulas, label, noise, normal
from harness import check


@functools.cache
def mixed_moves(dtype):
    text = """
        torch.cat([x[:, 1:, ::2].repeat(1, 1, 2, 1), F.pad(x[:, :2], (0, 0, 1, 0))], 1).mT
        x[1, :, :1, 2].expand(3, 5)
    """
    return Formulas(text, x=noise(2, 3, 5, 7, dtype=dtype))


def activations(model):
    kernels = model.describe()["kernels"]
    return [tensor for kernel in kernels for tensor in kernel["inputs"] + kernel["outputs"]]


@pytest.mark.parametrize("layout", [{}, *LAYOUTS], ids=label)
@pytest.mark.parametrize("dtype", DTYPES, ids=label)
def test_every_dtype_in_every_layout(dtype, layout):
    model = mixed_moves(dtype).check(**layout)
    assert any(layout.items() <= tensor.items() for tensor in activations(model))


@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}, {"limits": "minimum"}], ids=label)
def test_weights_in_textures(monkeypatch, options):
    monkeypatch.setenv("PUMICE_KERNELS", "weight_texture")
    net = nn.Sequential(nn.Conv2d(8, 10, 3), nn.Flatten(2), nn.Linear(12, 16), nn.Flatten())
    model = check(net.append(nn.Linear(160, 5)), torch.randn(1, 8, 5, 6), **options)
    weights = [tensor for tensor in activations(model) if tensor["role"] == "weight"]
    assert sum(tensor["storage"] == "texture" for tensor in weights) == 3


@functools.cache
def permutations():
    text = "\n".join(f"x.permute{order}" for order in itertools.permutations(range(4)))
    return Formulas(text, x=noise(2, 3, 5, 7))


@pytest.mark.parametrize("layout", [{}, *LAYOUTS], ids=label)
def test_all_permutations(layout):
    permutations().check(**layout)


@functools.cache
def ranks():
    sizes = (3, 2, 1, 3, 2, 2, 3, 5)
    inputs = {f"x{rank}": noise(*sizes[8 - rank :], dtype=torch.int16) for rank in range(9)}
    text = "\n".join(f"x{rank}.transpose(0, -1).flip(0)" for rank in range(9))
    return Formulas(
        text + "\nx2[:, :0].repeat(2, 1), torch.cat([e, x2], 1)", **inputs, e=inputs["x2"][:, :0]
    )


@pytest.mark.parametrize("layout", [{}, {"limits": "minimum"}, LAYOUTS[1], LAYOUTS[5]], ids=label)
def test_ranks_0_to_8_and_empty_tensors(layout):
    ranks().check(**layout)


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8, torch.int64], ids=label)
def test_transposes_larger_than_a_tile(dtype):
    text = "x.mT, x.permute(0, 2, 3, 1), y.t(), x.flatten(2)[..., 1:].mT"
    inputs = {"x": noise(2, 35, 67, 41, dtype=dtype), "y": noise(128, 192, dtype=dtype)}
    Formulas(text, **inputs).check()


@functools.cache
def dynamic_moves():
    text = """
        x.repeat(1, 2, 1, 2)[:, 1:, :, ::2].transpose(1, 3), x.flatten(1)
        F.interpolate(x, scale_factor=2), torch.cat([x, x.flip(1)], 2)
    """
    return Formulas(text, {"x": [1, 2, 3]}, x=normal(2, 5, 6, 7))


@pytest.mark.parametrize("layout", LAYOUTS, ids=label)
def test_dynamic_sizes_in_every_layout(layout):
    model = dynamic_moves().check(**layout)
    pipelines = model.stats.pipelines
    for shape in [(2, 17, 33, 12), (2, 3, 1, 3), (2, 8, 4, 16)]:
        dynamic_moves().compare(model, x=normal(*shape))
    assert model.stats.pipelines == pipelines


def test_tensor_just_over_one_binding():
    x = torch.arange(8193 * 4096, dtype=torch.int32).view(8193, 4096)
    check(lambda x: (x.flip(0), x[-2:, ::5]), x, exact=True, limits="minimum")


def test_fill_past_65535_groups():
    x = torch.tensor([7], dtype=torch.uint8)
    check(lambda x: x.expand(33_685_504).clone(), x, exact=True, limits="minimum")


def test_long_dimension_in_a_texture():
    model = Formulas("x.flip(1)", x=noise(2, 70_001)).check(storage="texture", limits="minimum")
    assert any(tensor["storage"] == "texture" for tensor in activations(model))


def test_tensor_that_no_texture_holds_goes_to_a_buffer():
    formulas = Formulas("x.repeat(8200, 1)", x=noise(1, 8192, dtype=torch.uint8))
    model = formulas.check(storage="texture", limits="minimum")
    assert model.describe()["fallbacks"]
