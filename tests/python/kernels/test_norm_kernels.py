"""The statistics of long norms, and norms that add up the parts of a split-K."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import pumice
from harness import assert_same, check, export_file


def shaders(model):
    return [kernel["shader"] for kernel in model.describe()["kernels"]]


@pytest.mark.parametrize(
    "options",
    [{}, {"limits": "minimum"}, pytest.param({"storage": "texture"}, marks=pytest.mark.slow)],
    ids=["device", "minimum", "texture"],
)
def test_group_and_instance_norms_in_either_layout(options):
    def fn(planes, pixels):
        last = pixels.permute(0, 3, 1, 2)
        return F.group_norm(planes, 2), F.group_norm(last, 3), F.instance_norm(last)

    torch.manual_seed(0)
    offsets = 3 * torch.randn(30)
    model = check(fn, torch.randn(2, 6, 37, 41), torch.randn(2, 67, 65, 30) + offsets, **options)
    assert shaders(model).count("moments") == 6


@pytest.mark.parametrize("kernels", ["", "gpu"])
def test_moments_of_any_size(monkeypatch, kernels):
    def image(*sizes):
        return (torch.randn(*sizes, 10) * torch.arange(10),)

    monkeypatch.setenv("PUMICE_KERNELS", kernels)
    model = check(
        lambda x: F.group_norm(x.permute(0, 3, 1, 2), 2),
        *image(2, 40, 50),
        dynamic_shapes=[dict.fromkeys(range(3), Dim.DYNAMIC)],
        more=[image(3, 2, 3), image(2, 301, 203)],
    )
    assert "moments" in shaders(model)


def test_moments_keep_their_digits_far_from_zero():
    """A sum of squares would lose the first two variances, and a shift by one value the third."""
    torch.manual_seed(0)
    x = torch.randn(1, 4, 200, 200)
    x[0, 0] += 1000
    x[0, 1] = 4096
    x[0, 2, 0, 0] = 1e4
    x[0, 3, 7, 7] = torch.inf
    model = pumice.load(export_file(F.instance_norm, x))
    assert "moments" in shaders(model)
    assert_same(model(x), F.instance_norm(x.double()).float(), atol=3e-4)


class Block(nn.Module):
    def __init__(self, keeps_sum):
        super().__init__()
        self.keeps_sum, self.layer, self.norm = keeps_sum, nn.Linear(512, 52), nn.LayerNorm(52)

    def forward(self, x, residual):
        total = self.layer(x) + residual
        return (self.norm(total), total) if self.keeps_sum else self.norm(total)


@pytest.mark.parametrize("keeps_sum", [False, True])
def test_a_norm_adds_up_the_parts_of_a_split_k(monkeypatch, keeps_sum):
    monkeypatch.setenv("PUMICE_KERNELS", "split_k")
    inputs = torch.randn(9, 512), torch.randn(9, 52)
    kernels = check(Block(keeps_sum), *inputs).describe()["kernels"]
    assert [kernel["level"] for kernel in kernels] == [0, 1] + [1] * keeps_sum
    check(Block(keeps_sum), *inputs, limits="minimum")
