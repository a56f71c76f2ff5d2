"""Every candidate kernel, forced, on sizes that no tile divides."""

import pytest
import torch
from torch.nn.functional import conv2d, layer_norm, linear, scaled_dot_product_attention

import pumice
from harness import assert_matches, export_file
from pumice import _core
from pumice.llm._matrices import stored


@pytest.fixture
def check_each(monkeypatch):
    """Forces in turn each candidate whose name has this prefix, and returns their names."""

    def run(prefix, fn, *inputs, atol=None, **options):
        path = export_file(fn, *inputs)
        rows = _core.profile(pumice.load(path, **options), *inputs)
        names = {name for row in rows for name in row["candidates"] if name.startswith(prefix)}
        if not names:
            pytest.skip(f"the device has no {prefix}")
        half = options.get("precision", "model") != "model"
        for name in sorted(names):
            monkeypatch.setenv("PUMICE_KERNELS", name)
            model = pumice.load(path, **options)
            assert name in {row["candidate"] for row in _core.profile(model, *inputs)}
            try:
                assert_matches(model, fn, inputs, atol=atol, half=half)
            except AssertionError as error:
                raise AssertionError(name) from error
        monkeypatch.delenv("PUMICE_KERNELS", raising=False)
        return names

    torch.manual_seed(0)
    return run


def matmul_and_convolution():
    """Each has more than one of the largest tiles, and several steps along K."""
    weight, bias = torch.randn(35, 24, 3, 3) / 15, torch.randn(35)

    def fn(a, b, image):
        return a @ b, conv2d(image, weight, bias, padding=1).relu().permute(0, 2, 3, 1)

    return fn, torch.randn(2, 37, 531) / 23, torch.randn(2, 531, 141), torch.randn(1, 24, 17, 19)


def test_gemm_in_fp32(check_each):
    assert len(check_each("tiled_gemm", *matmul_and_convolution())) >= 7


def test_gemm_on_matrix_cores(check_each):
    assert len(check_each("coopmat_gemm", *matmul_and_convolution(), precision="fp16")) >= 7


def causal_attention(size):
    def fn(query, key, value):
        mask = torch.arange(key.shape[2]) <= torch.arange(query.shape[2])[:, None] + 70
        return scaled_dot_product_attention(query, key, value, mask)

    return fn, torch.randn(1, 2, 75, size), *torch.randn(2, 1, 2, 147, size)


def test_flash_attention_in_fp32(check_each):
    assert len(check_each("flash_attention", *causal_attention(22))) >= 4


def test_flash_attention_on_matrix_cores(check_each):
    assert len(check_each("coopmat_attention", *causal_attention(22), precision="fp16")) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("keys", [77, 1500])
def test_attention_for_one_query(check_each, keys):
    def fn(query, key, value):
        return scaled_dot_product_attention(query, key, value, enable_gqa=True)

    inputs = torch.randn(1, 4, 1, 40), *torch.randn(2, 1, 2, keys, 40)
    assert len(check_each("decode_attention", fn, *inputs)) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fp32", "fp16", "int8", "int4"])
def test_gemv(check_each, kind):
    module = stored("matrix", torch.randn(37, 2144) / 46, kind)
    matrix = type(module).forward
    module.forward = lambda x: linear(x, matrix(module))
    assert len(check_each("gemv", module, torch.randn(1, 2144), atol=4e-3)) >= 8


def test_maps_reductions_and_rows(check_each):
    def fn(x, y):
        return x.t() + 1, x.sum(1), layer_norm(y, [203])

    names = check_each("", fn, torch.randn(131, 203), torch.randn(5, 203), atol=1e-4)
    assert {name.split("/")[0] for name in names} == {"map", "transpose", "reduce", "row"}
