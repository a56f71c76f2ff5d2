"""Every candidate kernel, forced, on sizes that no tile divides."""

import math
from functools import partial

import pytest
import torch
from torch.nn.functional import conv1d, conv2d, layer_norm, linear, scaled_dot_product_attention

import pumice
from harness import assert_matches, export_file
from pumice import _core
from pumice.llm._matrices import stored

NEED_FEATURES = ("coopmat", "staged", "fp16", "int8")


@pytest.fixture
def check_each(monkeypatch):
    """Forces in turn the candidates whose names have this prefix, and returns those names.

    With a `count`, only so many of them are run.
    """

    def run(prefix, fn, *inputs, atol=None, count=None, **options):
        path = export_file(fn, *inputs)
        rows = _core.profile(pumice.load(path, **options), *inputs)
        names = {name for row in rows for name in row["candidates"] if name.startswith(prefix)}
        if not names and prefix.startswith(NEED_FEATURES):
            pytest.skip(f"the device has no {prefix}")
        assert names
        half = options.get("precision", "model") != "model"
        for name in sorted(names)[:: math.ceil(len(names) / (count or len(names)))]:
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


@pytest.mark.parametrize(
    ("algorithm", "precision", "count"),
    [
        ("fp32_gemm", "model", 6),
        ("fp16_gemm", "fast", 6),
        ("direct_gemm", "model", 3),
        pytest.param("direct_gemm", "fast", 3, marks=pytest.mark.slow),
        pytest.param("coopmat_gemm/", "fp16", 6, marks=pytest.mark.slow),
        pytest.param("coopmat_gemm_fp16_sums", "fast", 2, marks=pytest.mark.slow),
    ],
)
def test_gemm(check_each, algorithm, precision, count):
    assert len(check_each(algorithm, *matmul_and_convolution(), precision=precision)) >= count


@pytest.mark.parametrize("tiling", ["48x48x32/3x3", "32x48x64/2x3/slices2", "8x8x128/1x1"])
def test_some_gemms_on_matrix_cores(check_each, tiling):
    """These are lavapipe's. They have sides that are no powers of two, slices of K, and depth."""
    check_each(f"coopmat_gemm/{tiling}", *matmul_and_convolution(), precision="fp16")


def quantised_layer(kind, columns, k):
    module = stored("matrix", torch.randn(columns, k) / k**0.5, kind)
    matrix = type(module).forward
    module.forward = lambda x: linear(x, matrix(module))
    return module


def whole_in_int8(rows, k):
    """Activations that rounding to int8 leaves as they are, with another scale for each group."""
    levels = torch.randint(-127, 128, (rows, k // 32, 32))
    levels[..., 5] = 127
    return (levels * 2.0 ** -torch.randint(6, 9, (rows, k // 32, 1))).flatten(1)


@pytest.mark.parametrize("algorithm", ["int8_gemm", "coopmat_int8_gemm"])
@pytest.mark.parametrize("kind", ["int4", pytest.param("int8", marks=pytest.mark.slow)])
def test_gemm_of_quantised_weights(check_each, algorithm, kind):
    layer, x = quantised_layer(kind, 141, 544), whole_in_int8(139, 544)
    assert len(check_each(algorithm, layer, x, precision="fast")) >= 2


@pytest.mark.parametrize("count", [3, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["int4", "int8"])
def test_matrix_cores_unpack_quantised_weights(check_each, kind, count):
    layer, x = quantised_layer(kind, 141, 544), torch.randn(139, 544)
    check_each("coopmat_gemm/", layer, x, count=count, precision="fp16")


def test_fourier_transforms(check_each):
    x = torch.randn(7, 840, dtype=torch.complex64)
    assert len(check_each("fourier", torch.fft.ifft, x, atol=1e-7)) == 2


def windows():
    square, line = torch.randn(35, 24, 3, 3) / 15, torch.randn(19, 20, 5) / 10

    def fn(image, signal):
        return conv2d(image, square, padding=1).relu(), conv1d(signal, line, padding=4, dilation=3)

    return fn, torch.randn(2, 24, 19, 21), torch.randn(1, 20, 301)


@pytest.mark.parametrize(
    ("algorithm", "precision", "count"),
    [
        ("coopmat_conv/", "fp16", None),
        ("coopmat_conv_fp16_sums", "fast", 1),
        ("winograd", "model", None),
        ("winograd", "fast", None),
    ],
)
def test_convolutions_that_share_pixels_among_taps(check_each, algorithm, precision, count):
    check_each(algorithm, *windows(), count=count, precision=precision)


def test_split_k(check_each):
    weight = torch.randn(9, 64, 3, 3) / 24

    def fn(a, b, image):
        return a @ b + 1, conv2d(image, weight, padding=1).relu()

    inputs = torch.randn(5, 768) / 27, torch.randn(768, 7), torch.randn(1, 64, 5, 6)
    assert len(check_each("split_k", fn, *inputs)) >= 3


def test_reductions_over_pairs(check_each):
    def fn(a, b):
        return torch.cdist(a, b, 1), (a[:, None] + b[:72]).amax(-1)

    # The sums are negative, so that zeros of padding would win.
    assert len(check_each("pairwise", fn, torch.randn(70, 37) - 9, torch.randn(75, 37))) >= 2


def windowed_attention(size):
    """Scores grow along the keys, so that the highest is raised again and again."""

    def fn(query, key, value):
        ahead = torch.arange(key.shape[2]) - torch.arange(query.shape[2])[:, None]
        bias = torch.where((ahead <= 200) & (ahead > 70), ahead / 6, -torch.inf)
        return scaled_dot_product_attention(query, key, value, bias)

    return fn, torch.randn(1, 2, 75, size), *torch.randn(2, 1, 2, 277, size)


def plain_attention(size):
    """Every score is negative, so that padding would get the most weight."""
    query, key = torch.rand(1, 1, 75, size) + 1, -torch.rand(1, 1, 131, size)
    return scaled_dot_product_attention, query, key, torch.randn(1, 1, 131, size)


def causal_attention(size):
    """Some blocks of keys are open to a whole tile, and the scale is no power of two."""
    keys = torch.randn(1, 1, 290, size) * torch.linspace(0.1, 3, 290)[:, None]
    fn = partial(scaled_dot_product_attention, is_causal=True)
    return fn, torch.randn(1, 1, 290, size), keys, torch.randn(1, 1, 290, size) / 4


ATTENTIONS = [
    ("fp32_attention", "model"),
    ("fp16_attention", "fast"),
    ("staged_attention", "fp16"),
    ("coopmat_attention", "fp16"),
]


@pytest.mark.parametrize(("algorithm", "precision"), ATTENTIONS)
@pytest.mark.parametrize("case", [windowed_attention, plain_attention])
def test_attention(check_each, case, algorithm, precision):
    """Its tilings are a product of several settings, so this takes a few."""
    count = 1 if algorithm in ("fp16_attention", "coopmat_attention") else 3
    check_each(algorithm, *case(12), count=count, precision=precision)


def test_attention_spares_open_blocks_their_mask(check_each):
    check_each("coopmat_attention", *causal_attention(12), count=1, precision="fp16")


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "precision"), ATTENTIONS)
def test_every_tiling_of_attention(check_each, algorithm, precision):
    assert len(check_each(algorithm, *windowed_attention(28), precision=precision)) >= 3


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
    layer = quantised_layer(kind, 37, 2144)
    assert len(check_each("gemv", layer, torch.randn(1, 2144), atol=4e-3)) >= 8


@pytest.mark.parametrize("count", [4, pytest.param(None, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_gemv_by_integer_dot_products(check_each, kind, count):
    layer, x = quantised_layer(kind, 37, 2144), whole_in_int8(1, 2144)
    assert len(check_each("int8_gemv", layer, x, count=count, precision="fast")) >= 8


def test_maps_reductions_and_rows(check_each):
    def fn(x, y):
        return x.t() + 1, x.sum(1), layer_norm(y, [203])

    names = check_each("", fn, torch.randn(131, 203), torch.randn(5, 203), atol=1e-4)
    assert {name.split("/")[0] for name in names} == {"map", "transpose", "reduce", "row"}
