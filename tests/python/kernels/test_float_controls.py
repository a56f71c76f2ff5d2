"""Results on a device whose floats are as poor as Vulkan allows.

PUMICE_WORST_FLOATS makes conversions of fp16 truncate and flush, and comparisons with infinity
false, wherever a shader has no float control against that. `tier="baseline"` has none at all.
"""

import pytest
import torch
from torch.nn.functional import linear, scaled_dot_product_attention

from harness import check

every_tier = pytest.mark.parametrize("tier", ["auto", "baseline"])


@pytest.fixture(autouse=True)
def worst_floats(monkeypatch):
    monkeypatch.setenv("PUMICE_WORST_FLOATS", "1")


@every_tier
def test_conversions_round_to_nearest_even_and_keep_subnormals(tier):
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16)
    halves = halves[~halves.isnan()]
    # Each halfway point between two, with its neighbours; 65520 is the one that leads to infinity.
    ordered = halves[halves.isfinite()].float().sort().values
    ties = torch.cat([(ordered[1:] + ordered[:-1]) / 2, torch.tensor([65520.0, -65520.0])])
    below, above = (ties.nextafter(torch.tensor(way * torch.inf)) for way in (-1, 1))
    floats = torch.cat([halves.float(), ties, below, above, torch.tensor([300.0 * 300, 1e-30])])
    check(lambda h, x: (h.float(), x.half()), halves, floats, exact=True, tier=tier)


def test_infinity_equals_itself():
    def function(x, y):
        tests = x == y, x != y, x.isinf(), x.isneginf()
        return *tests, x.nan_to_num(), x[:, None].logsumexp(1), x.atan2(y), (-3.0) ** y

    x = torch.tensor([torch.inf, -torch.inf, torch.inf, torch.nan, 0.0, 1])
    y = torch.tensor([torch.inf, -torch.inf, -torch.inf, torch.nan, -0.0, 2])
    check(function, x, y, tier="baseline")


@every_tier
def test_small_quantisation_scales(tier):
    values = torch.randint(-127, 128, (48, 2, 32), dtype=torch.int8)
    scales = (torch.rand(48, 2, 1) * 4e-5 + 1e-5).half()

    def product(x):
        return linear(x, (values.half() * scales).flatten(1).float())

    for rows in (1, 40):
        check(product, 1000 * torch.randn(rows, 64), rtol=2e-3, atol=2e-2, tier=tier)


@pytest.mark.parametrize("queries", [1, 40])
def test_attention_with_wholly_masked_blocks(queries):
    inputs = [torch.randn(1, 2, tokens, 16) for tokens in (queries, 600, 600)]
    mask = torch.zeros(queries, 600)
    mask[:, :590] = -torch.inf
    check(scaled_dot_product_attention, *inputs, mask, tier="baseline")
