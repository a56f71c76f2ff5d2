"""The kernels for one token at a time, and attention that skips what its mask hides."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.functional import linear, scaled_dot_product_attention, silu

from harness import check
from pumice.llm._matrices import stored

TILINGS = [
    pytest.param({}, "", id="default"),
    pytest.param({}, "gpu", id="gpu-tilings", marks=pytest.mark.slow),
    pytest.param({"tier": "baseline"}, "gpu", id="baseline", marks=pytest.mark.slow),
    pytest.param({"limits": "minimum"}, "", id="minimum", marks=pytest.mark.slow),
]


def shaders(model):
    return [kernel["shader"] for kernel in model.describe()["kernels"]]


def rms_norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


class GatedMlp(nn.Module):
    def __init__(self, kind, width, inner, centred):
        super().__init__()

        # Powers of two times small integers, so that no encoding rounds them.
        def matrix(rows, columns):
            values = torch.randint(-7, 8, (rows, columns)) * 2.0 ** -torch.randint(5, 8, (rows, 1))
            module = stored("matrix", values, kind)
            if kind.startswith("int"):
                module.scales.copy_(2.0 ** module.scales.float().abs().log2().round())
            return module

        self.gate, self.up = matrix(inner, width), matrix(inner, width)
        self.down = matrix(width, inner)
        self.scale, self.bias = nn.Parameter(torch.randn(width)), nn.Parameter(torch.randn(inner))
        self.norm = nn.LayerNorm(width) if centred else rms_norm

    def forward(self, x):
        y = self.norm(x) * self.scale
        return x + linear(
            silu(linear(y, self.gate())) * linear(y, self.up(), self.bias), self.down()
        )


@pytest.mark.parametrize(("options", "kernels"), TILINGS)
@pytest.mark.parametrize(
    ("kind", "width", "inner", "centred"),
    [
        ("fp32", 36, 50, True),
        ("fp16", 1096, 44, False),
        ("int8", 96, 70, True),
        ("int4", 1312, 64, False),
    ],
)
def test_one_row_takes_its_norm_and_gate_along(
    monkeypatch, options, kernels, kind, width, inner, centred
):
    monkeypatch.setenv("PUMICE_KERNELS", kernels)
    torch.manual_seed(0)
    rows = [(torch.randn(count, width) + 1,) for count in (5, 1)]
    model = check(
        GatedMlp(kind, width, inner, centred),
        *rows[0],
        dynamic_shapes=({0: Dim("rows")},),
        more=rows[1:],
        atol=1e-4,
        **options,
    )
    if "limits" not in options:
        assert shaders(model) == ["gemv"] * 2


def test_a_spelled_out_norm_is_one_kernel():
    model = check(lambda x, w: w * rms_norm(x.float()).to(x.dtype), *torch.randn(2, 5, 300).half())
    assert shaders(model) == ["row"]


def test_what_only_looks_like_a_norm_is_left_alone():
    def fn(x, y):
        root = lambda z, dim: torch.rsqrt(z.pow(2).mean(dim, keepdim=True) + 0.1)
        crossed = torch.rsqrt((x * y).mean(-1, keepdim=True).abs() + 0.1)
        return y * root(x, 1), x * root(x, 0), x * root(x, 1).t(), x * crossed, x.t() * root(x, 1)

    check(fn, *torch.randn(2, 6, 6))


@pytest.mark.parametrize(("options", "kernels"), TILINGS)
@pytest.mark.parametrize(("heads", "shared", "size"), [(6, 2, 64), (2, 2, 22)])
def test_one_query_over_any_number_of_keys(monkeypatch, options, kernels, heads, shared, size):
    monkeypatch.setenv("PUMICE_KERNELS", kernels)

    def inputs(keys, visible):
        query, pair = 3 * torch.randn(2, heads, 1, size), torch.randn(2, 2, shared, keys, size)
        return query, *pair, torch.arange(keys) < torch.tensor(visible).view(2, 1, 1, 1)

    def attend(query, key, value, mask):
        return scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)

    keys = Dim("keys")
    more = [
        inputs(1, [1, 0]),
        inputs(301, [301, 130]),
        inputs(2999, [2999, 5]),
        inputs(1700, [0, 900]),
    ]
    shapes = (None, {2: keys}, {2: keys}, {3: keys})
    model = check(attend, *inputs(7, [7, 3]), dynamic_shapes=shapes, more=more, **options)
    if "limits" not in options:
        assert {"decode_attention", "merge_attention"} <= set(shaders(model))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("queries", [1, 37])
def test_keys_past_the_last_visible_one_are_never_read(dtype, queries):
    def attend(query, key, value, positions):
        mask = torch.arange(key.shape[2]) <= positions[:, None]
        return scaled_dot_product_attention(query, key, value, mask)

    query = torch.randn(1, 2, queries, 16, dtype=dtype)
    key, value = torch.randn(2, 1, 2, 2000, 16, dtype=dtype)
    positions = torch.arange(queries) + 150
    model = check(
        attend, query, key, value, positions, more=[(query, key, value, positions + 1800)]
    )
    expected = model(query, key, value, positions)
    value[:, :, 1024:] = torch.nan
    assert torch.equal(model(query, key, value, positions), expected)


def test_a_filled_mask_ends_the_keys_too():
    def attend(query, key, value, last):
        scores = (query @ key.mT).masked_fill(torch.arange(key.shape[1]) > last, -torch.inf)
        return scores.softmax(-1) @ value

    inputs = torch.randn(2, 1, 16), *torch.randn(2, 2, 2000, 16), torch.tensor([150])
    model = check(attend, *inputs)
    expected = model(*inputs)
    inputs[2][:, 1024:] = torch.nan
    assert torch.equal(model(*inputs), expected)


def test_the_models_own_rounding_of_unpacked_weights_is_kept():
    module = stored("matrix", torch.randn(12, 64), "int8")
    module.forward = lambda x: linear(x, (module.values * 0.013).bfloat16().float())
    check(module, torch.randn(1, 64), atol=1e-4)


def test_a_guard_on_a_position_stays_with_its_load():
    def fn(x, at):
        row = at.item()
        torch._check(row >= 0)
        torch._check(row < 4)
        padded = torch.nn.functional.pad(x.cumsum(-1), (0, 0, 1, 1), value=7.0)
        return padded.select(0, row).expand(2, 32)

    x = torch.randn(2, 32)
    check(fn, x, torch.tensor(0), more=[(x, torch.tensor(row)) for row in (1, 3)])


def test_a_gate_keeps_the_models_own_rounding():
    # Integers, so that only the rounding can differ: above 2048, fp16 has no odd ones.
    gate, up = torch.randint(100, 300, (16, 32)).float(), torch.randint(1, 3, (16, 32)).float()
    model = check(
        lambda x: linear(x, gate).half().float() * linear(x, up), torch.ones(1, 32), exact=True
    )
    assert shaders(model) == ["gemv"]
