"""What fusion and `precision="fp16"` must not lose: scales, angles, masks and the written order."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pumice
from harness import check, export_file, relative_error

# Each of these is known at load, and needs no overflow to be found out.
pytestmark = pytest.mark.filterwarnings("error:.*too large for fp16")
EITHER_WAY = pytest.mark.parametrize("fuse", [True, False], ids=["fused", "unfused"])


def assert_each_close(function, *inputs, error=2e-3, **options):
    results = pumice.load(export_file(function, *inputs), **options)(*inputs)
    with torch.no_grad():
        expected = function(*inputs)
    errors = [
        relative_error(a.double(), b.double()) for a, b in zip(results, expected, strict=True)
    ]
    assert all(found < error for found in errors), errors


class Scaled(nn.Module):
    def __init__(self, weight, scale):
        super().__init__()
        self.weight = nn.Parameter(torch.full((4, 8), weight))
        self.scale = nn.Parameter(torch.full((4,), scale))

    def forward(self, x):
        return F.linear(x, self.weight) * self.scale


@pytest.mark.parametrize("half", [False, True], ids=["precision", "half module"])
@pytest.mark.parametrize(("weight", "scale", "value"), [(2.0, 4e4, 1e-3), (0.02, 1e-6, 1000.0)])
def test_a_scale_after_a_matmul(weight, scale, value, half):
    dtype = torch.float16 if half else torch.float32
    module, x = Scaled(weight, scale).to(dtype), torch.full((3, 8), value, dtype=dtype)
    check(module, x, rtol=2e-3, atol=0, precision="model" if half else "fp16")


@EITHER_WAY
def test_tiny_scales_and_weights(fuse):
    torch.manual_seed(0)
    weight, kernel = torch.randn(32, 32) / 6, torch.randn(8, 1, 3, 3)
    gamma = torch.full((32,), 1e-6)
    tiny_weight = weight * 1e-5

    def scaled(x):
        hidden = F.linear(x, weight) * gamma
        return (
            hidden,
            F.linear(F.linear(x.flip(0), weight) * gamma, weight),
            F.linear(x.tanh() * 1e-7, weight),
            F.linear(x, tiny_weight),
            F.conv2d(x.view(8, 5, 16), kernel, groups=8) * gamma[:8, None, None],
        )

    assert_each_close(scaled, torch.randn(20, 32), precision="fp16", fuse=fuse)


@EITHER_WAY
def test_scales_that_are_tiny_only_together_or_as_divisors(fuse):
    torch.manual_seed(0)
    weight, ones = torch.randn(32, 32) / 6, torch.ones(32)
    small_weight, zeros, gamma, huge = weight * 1e-3, ones * 0, ones * 1e-6, ones * 1e12

    def scaled(x):
        hidden = F.linear(x, weight)
        shrunk = [
            hidden * 1e-4 * 1e-4,
            F.linear(x, small_weight) * 1e-3,
            hidden / huge,
            F.batch_norm(hidden, zeros, ones, gamma, zeros),
            F.batch_norm(hidden, zeros, huge),
        ]
        return [F.linear(y, weight) for y in shrunk]

    assert_each_close(scaled, torch.randn(20, 32), precision="fp16", fuse=fuse)


def test_a_residual_stream_with_a_layer_scale_stays_narrow():
    torch.manual_seed(0)
    weight, gamma = torch.randn(32, 32) / 6, torch.full((32,), 1e-6)

    def blocks(x):
        x = F.linear(x, weight)
        for _ in range(2):
            x = x + F.linear(x, weight) * gamma
        return x

    kernels = check(blocks, torch.randn(8, 32), precision="fp16").describe()["kernels"]
    assert [kernel["outputs"][0]["dtype"] for kernel in kernels[:-1]] == ["float16"] * 2


@EITHER_WAY
def test_angles_coordinates_and_ids_keep_their_digits(fuse):
    torch.manual_seed(0)
    frequencies, fourier = torch.exp(-torch.arange(160) / 20), torch.randn(16, 32)
    picture = torch.randn(1, 1, 2, 2000)

    def sensitive(t, points):
        angle = t[:, None] * frequencies
        rotary = (frequencies[:, None] @ t[None]).t()
        projected = points * 300 @ fourier
        place = points * 1000
        grid = points.view(1, 8, 20, 2) * 0.3
        phase = (points * 100).cumsum(1)
        return (
            torch.cat([angle.cos(), angle.sin()], 1),
            torch.cat([rotary.cos(), rotary.sin()], 1),
            torch.cat([projected.cos(), projected.sin()], 1),
            (place - place.floor()) + place.sum(0) * 0 + place.long() % 2,
            F.grid_sample(picture, grid, align_corners=False) + grid.sum(3),
            phase.sin() + phase.flip(0).cos(),
            ((t * 3) == 2943).float() + (t * 3).sum() * 0,
        )

    times = torch.tensor([981.0, 980.75, 3.0, 500.5])
    assert_each_close(sensitive, times, torch.randn(20, 16), precision="fp16", fuse=fuse)


@EITHER_WAY
@pytest.mark.parametrize("hidden", [-1e9, -1e4, torch.finfo(torch.float32).min])
def test_a_row_that_a_mask_hides_wholly(hidden, fuse):
    def attend(q, k, mask):
        scores = q @ k.mT / 4 + mask
        weights = scores.softmax(-1)
        by_operator = F.scaled_dot_product_attention(q, k, k, mask * 1.0 + mask.amax() * 0)
        by_constant = (k @ q.mT / 4 + constant).softmax(-1)
        return weights, weights @ k, by_operator, (scores + 1).log_softmax(-1).exp(), by_constant

    torch.manual_seed(0)
    mask = torch.zeros(20, 20)
    mask[:, 15:] = mask[3] = hidden
    constant = mask.clone()
    q, k = torch.randn(2, 2, 20, 16)
    assert_each_close(attend, q, k, mask, precision="fp16", fuse=fuse)


@EITHER_WAY
def test_the_scores_of_a_half_attention_are_not_rounded(fuse):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 2, 4, 16).half()
    mask = torch.zeros(4, 4, dtype=torch.float16)
    mask[1] = torch.finfo(torch.float16).min

    def attend(q, k, v, mask):
        attention = F.scaled_dot_product_attention
        return attention(q * 400, k * 400, v), attention(q * 8, k * 8, v, mask)

    assert_each_close(attend, q, k, v, mask, error=4e-3, fuse=fuse)


def test_elementwise_arithmetic_keeps_its_written_order():
    magic = 12582912.0

    def algebra(x, big):
        spread = x * 4097
        return (
            (x + magic) - magic,
            (x + big) - big,
            -magic - (-x - magic),
            ((x + magic) - magic) * 3,
            (x + magic).abs() - magic,
            x * (x > 0),
            (x > 0).float() * x,
            x * torch.where(x > 0, 1.0, 0.0),
            x * 1e30 * 1e30 * 1e-30 * 1e-30,
            x * 1e-30 * 1e-30 * 1e30,
            (x * big) * 1e32 / 1e32 > 3e7,
            spread - (spread - x),
            x * x - x * x,
            x / x,
            x + 1e8 > 1e8,
            (1 + x * 1e-9).log(),
            x * 3 + x * big - x * big,
        )

    x = torch.tensor([0.3, 1.7, -2.5, 0.0, torch.nan, torch.inf, -torch.inf, 1 / 3])
    model = check(algebra, x, torch.full((8,), magic), rtol=0, atol=0)
    assert model(x, x)[0][:3].tolist() == [0, 2, -2]


def test_half_types_round_by_adding_a_large_number_too():
    x = torch.tensor([0.3, 1.7, -2.5, 3.5, torch.nan])
    rounded = lambda a, b: ((a + 1536) - 1536, 1536 - (1536 - a), (b + 192) - 192, (b - 192) + 192)
    check(rounded, x.half(), x.bfloat16(), rtol=0, atol=0)


def test_an_epilogue_keeps_its_order_too():
    weight, bias = torch.eye(8), torch.full((8,), 0.25)
    scale, magic = torch.full((8,), 3.0), torch.full((8,), 12582912.0)
    rounded = lambda x: F.linear(x, weight, bias) * scale + magic + -magic
    check(rounded, torch.arange(24.0).view(3, 8) / 8, rtol=0, atol=0)
