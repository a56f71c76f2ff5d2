"""`precision="fast"`: short sums in fp16 and activations in int8, with the care of fp16."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pumice
from harness import export_file, relative_error
from pumice import _core
from pumice.llm._matrices import stored

FP16_ERROR = 1e-3


@pytest.fixture
def load_with(monkeypatch):
    """Loads a function with these kernels, and makes sure that it got them."""

    def load(kernels, fn, *inputs):
        monkeypatch.setenv("PUMICE_KERNELS", kernels)
        model = pumice.load(export_file(fn, *inputs), precision="fast", tier="subgroup")
        wanted = kernels.split(",")[0]
        assert any(row["candidate"].startswith(wanted) for row in _core.profile(model, *inputs))
        return model

    torch.manual_seed(0)
    return load


def linear():
    weight = torch.randn(24, 64).abs()
    return "fp16_gemm/64x32x32", lambda x: F.linear(x, weight), torch.rand(9, 64)


def direct_linear():
    return "direct_gemm/16x16", *linear()[1:]


def convolution():
    weight, x = torch.randn(8, 16, 3, 3).abs(), torch.rand(1, 16, 6, 6)
    return "winograd,fp16_gemm/64x32x32", lambda x: F.conv2d(x, weight).flatten(2).mT * 2, x


def attention():
    query, key = torch.randn(2, 1, 12, 16) / 8
    attend = F.scaled_dot_product_attention
    return "fp16_attention", lambda x: attend(query, key, x), torch.rand(1, 12, 16)


@pytest.mark.parametrize("case", [linear, direct_linear, convolution, attention])
def test_a_short_sum_that_overflows_heals(load_with, recwarn, case):
    """Every operand fits fp16, and only the sums do not."""
    kernels, fn, x = case()
    model = load_with(kernels, fn, x)
    assert relative_error(model(x), fn(x)) < 2 * FP16_ERROR
    assert not [each for each in recwarn if "fp16" in str(each.message)]
    with pytest.warns(UserWarning, match="too large for fp16"):
        assert relative_error(model(x * 6e4), fn(x * 6e4)) < 2 * FP16_ERROR


def test_an_infinite_operand_is_no_overflow(load_with, recwarn):
    kernels, fn, x = linear()
    model = load_with(kernels, fn, x)
    x[2, 5] = torch.inf
    torch.testing.assert_close(model(x), fn(x), rtol=4e-3, atol=0)
    assert not [each for each in recwarn if "fp16" in str(each.message)]


def test_an_overflow_beside_an_infinite_column_heals(load_with):
    x, weight = torch.rand(9, 64), torch.rand(4, 64)
    model = load_with("fp16_gemm/64x32x32", F.linear, x, weight)
    weight[0, 3] = torch.inf
    with pytest.warns(UserWarning, match="too large for fp16"):
        result = model(x * 6e4, weight)
    torch.testing.assert_close(result, F.linear(x * 6e4, weight), rtol=4e-3, atol=0)


def test_a_long_sum_loses_no_more_than_a_short_one(load_with):
    weight = torch.rand(8, 16384)
    x = torch.rand(8, 16384)
    model = load_with("fp16_gemm/64x32x32", lambda x: F.linear(x, weight), x)
    assert relative_error(model(x), F.linear(x, weight)) < FP16_ERROR


class Quantised(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = stored("weight", torch.randn(24, 256) / 16, "int4")

    def forward(self, x):
        return F.linear(x, self.weight())


@pytest.mark.parametrize(("kernels", "rows"), [("int8_gemm/64x32x64", 5), ("int8_gemv", 1)])
def test_each_group_of_activations_has_its_own_scale(load_with, kernels, rows):
    layer, x = Quantised(), torch.randn(rows, 256)
    model = load_with(kernels, layer, x)
    # An outlier costs the digits of its own group alone, and zeros stay zeros.
    x[:, 7], x[:, 64:96] = 20, 0
    assert relative_error(model(x), layer(x)) < 2e-2
    assert relative_error(model(x * 1e-6), layer(x * 1e-6)) < 2e-2
    x[0, 100] = torch.nan
    assert torch.equal(model(x).isnan(), layer(x).isnan())
