"""Reductions, norms, losses and distances."""

import math

import pytest
import torch

import pumice
from formulas import Formulas, normal
from harness import check


def test_sums_and_spreads():
    text = """
        x.sum(), x.sum((0, -1), keepdim=True), x.mean(1)
        x.prod(2), x.amax((0, 2)), x.min(), s.sum(0)
        x.var(), x.std(1, correction=0)
        torch.var_mean(x, (0, 1), keepdim=True), (x + 1e3).var(2) > 0
        x.logsumexp(1), (x * 200).logsumexp((0, 2)), x.norm(), x.norm(1, 1), x.norm(3, (0, 1))
        x.norm(float("inf"), 2), x.norm(0, 0), x.aminmax(dim=1), x.sum_to_size(3, 1), x[0].trace()
        e.sum(1), e.prod(1), e.mean(1), e.sum(0), (e > 0).all(1), (e > 0).any(), e.logsumexp(1)
        n.nansum(1), n.nanmean(), n.amax(1), n.count_nonzero()
        n.any(0), (n > 0).all(1, keepdim=True)
    """
    n = torch.tensor([[1, math.nan, 0], [2, 3, 4]])
    Formulas(text, x=normal(2, 3, 5), s=normal(), e=normal(2, 0), n=n).check(exact=False)


def test_integer_reductions_are_exact():
    text = """
        l.sum(), l.amax(), l.argmin(), l.max(0), u.sum()
        u.sum(dtype=torch.uint8), u.prod(), u.any()
        u.argmax(), (u > 200).sum(), (u > 200).amax(), (u > 200).sum(dtype=torch.bool), l @ u.long()
    """
    l = torch.tensor([2**53 + 1, -(2**40), 2**53 + 2, -(2**40)])  # noqa: E741
    Formulas(text, l=l, u=torch.tensor([200, 255, 255, 3], dtype=torch.uint8)).check()


@pytest.mark.parametrize("precision", ["model", "fp16"])
def test_the_first_extreme_wins(precision):
    text = """
        x.argmax(1), x.argmin(1), x.argmax(), x[:3].argmin(keepdim=True), (x * 1.1).max(0).indices
        x[0, 0].argmax(), F.max_pool1d(x[:3], 3, 2, 1, return_indices=True)[1]
    """
    x = torch.tensor(
        [[1, 5, 5, -2, -2], [-0.0, 0, -0.0, 0, 0], [-math.inf] * 5, [1, math.nan, 9, math.nan, 0]]
    )
    Formulas(text, x=x).check(precision=precision)


def test_a_reduced_value_serves_as_an_index():
    text = "v[x.argmax(1)], v[(x > 0).sum(0)], v.put(x[:3].argmin(1), x[0, :3])"
    Formulas(text, x=normal(6, 7), v=normal(7)).check()


def test_reductions_follow_dynamic_sizes():
    text = "x.mean(0), x.var(1), x.argmax(), x.softmax(0), F.layer_norm(x, x.shape[1:]), x.amax(0)"
    formulas = Formulas(text, {"x": [0, 1]}, x=normal(4, 6))
    model = formulas.check({"x": normal(1, 301)}, {"x": normal(70, 2)}, exact=False)
    with pytest.raises(pumice.InputError, match="empty dimension"):
        model(normal(0, 6))


def test_searching():
    text = """
        torch.bucketize(x, b), torch.bucketize(x, b, right=True, out_int32=True), torch.isin(x, b)
        torch.searchsorted(torch.stack([b, b + 1]), x, side="right"), torch.isin(x, 2, invert=True)
    """
    Formulas(text, x=torch.tensor([[2, 0, 9], [3.5, 5, 1]]), b=torch.tensor([1, 2, 2, 5.0])).check()


def test_softmax():
    text = """
        x.softmax(0), x.softmax(-1), x.log_softmax(1), x[0, 0, 0].softmax(0), x[:, :0].softmax(1)
        low.softmax(0), low.log_softmax(0), x.half().softmax(1, dtype=torch.float32)
        m.softmax(1), aten._safe_softmax(m, 1)
    """
    m = torch.tensor([[-math.inf, 1, 2], [-math.inf] * 3])
    Formulas(text, x=normal(2, 3, 5) * 9, low=torch.full((12,), -200.0), m=m).check(exact=False)


def test_norms():
    text = """
        F.layer_norm(x, (5,)), F.layer_norm(x, (3, 5), x[0, 0], x[1, 1])
        F.layer_norm(x, (5,), None, x[0, 0, 0])
        aten.native_layer_norm(x, (3, 5), None, None, 0.1)
        F.rms_norm(x, (5,), x[0, 0, 0]), F.normalize(x)
        F.group_norm(x, 2, w, b), F.group_norm(x[..., 0, 0], 1)
        aten.native_group_norm(x, w, None, 2, 6, 15, 3, 0.1)
        F.instance_norm(x, weight=w), F.instance_norm(x, b, w.abs(), use_input_stats=False)
        F.batch_norm(x, b, w.abs(), w, b), F.batch_norm(x[..., 0, 0], b, w.abs())
        F.batch_norm(x, None, None, w, training=True)
        torch._weight_norm(x, x[:, :1, :1, :1]), x.renorm(2, 1, 5)
    """
    Formulas(text, x=normal(2, 6, 3, 5), w=normal(6), b=normal(7)[1:]).check(exact=False)


@pytest.mark.parametrize("precision", ["model", "fp16"])
def test_half_sums_pass_the_half_range(precision):
    def sums(x):
        by_hand = x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)
        return torch.rms_norm(x, (64,)), by_hand.half(), x.repeat(1, 8).mean(), x.norm(), x.std()

    check(sums, torch.full((1, 64), 300.0).half(), precision=precision)


def test_losses_and_distances():
    text = """
        F.l1_loss(x, y), F.mse_loss(x, y, reduction="sum"), F.huber_loss(x, y, "none", 0.5)
        F.smooth_l1_loss(x, y, beta=2)
        F.soft_margin_loss(x, y.sign()), F.hinge_embedding_loss(x, y.sign())
        F.binary_cross_entropy(x.sigmoid(), p, p[0]), F.kl_div(x, p, reduction="batchmean")
        F.binary_cross_entropy_with_logits(x * 50, p, pos_weight=p[0])
        F.triplet_margin_loss(x, y, p, swap=True)
        F.nll_loss(x, t, p[0]), F.nll_loss(x[0], t[0]), F.cross_entropy(x, t, reduction="none")
        F.cross_entropy(x, t, p[0], label_smoothing=0.2)
        F.cross_entropy(x, p, p[1], label_smoothing=0.1)
        F.cross_entropy(x.t()[None], t[None]), torch.cdist(x, y[:2]), torch.cdist(x[None], y, 1)
        F.pdist(x), F.pairwise_distance(x, y), F.cosine_similarity(x, y[:1]), x.dist(y, 3)
    """
    x, y, p = normal(3, 4, 5)
    formulas = Formulas(text, x=x, y=y, p=p.sigmoid(), t=torch.tensor([4, -100, 0, 2]))
    model = formulas.check(exact=False)
    with pytest.raises(pumice.InputError, match="not one of the classes"):
        model(x, y, p, torch.tensor([5, 0, 0, 0]))


def test_long_sums_of_functions_that_loop():
    """Mesa 22's lavapipe counts their rounds too towards its limit on a thread's loops."""
    x = torch.randint(2**40, 2**62, (32, 300_000))
    check(lambda x: (torch.fmod(x, 1_000_000_007).sum(1), (3**x).sum(1)), x)
