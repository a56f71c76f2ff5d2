"""Random numbers: their bits, their distributions, and what a seed promises."""

import math

import numpy as np
import pytest
import torch
import torch.distributions as D
import torch.nn.functional as F

import pumice
from formulas import Formulas, normal
from harness import export_file

COUNT = 20_000
# By Kolmogorov's bound, a true sample is this far from its distribution once in 10,000 times.
FARTHEST = math.sqrt(math.log(2e4) / 2 / COUNT)


def samples(text, **inputs):
    inputs = {"x": torch.zeros(COUNT), **inputs}
    formulas = Formulas(text, **inputs)
    outputs = pumice.load(formulas.path, seed=1)(*inputs.values())
    for out, (line, ref) in zip(outputs, formulas.expected(), strict=True):
        assert (out.dtype, out.shape) == (ref.dtype, ref.shape), line
    return outputs


def distance(sample, cdf):
    levels = cdf(sample.double().flatten().sort().values)
    return float((levels - (torch.arange(len(levels)) + 0.5) / len(levels)).abs().max())


def assert_frequencies(sample, weights):
    weights = torch.as_tensor(weights, dtype=torch.float64)
    counts = torch.bincount(sample.long().flatten(), minlength=len(weights))
    assert torch.equal(counts > 0, weights > 0)
    assert (counts / counts.sum() - weights / weights.sum()).cumsum(0).abs().max() < FARTHEST


def test_gamma_and_beta():
    alpha = torch.tensor([0.2, 1, 3, 1e4])
    text = "torch._standard_gamma(a), torch._sample_dirichlet(a[:, [0, 1]])"
    gammas, shares = samples(text, a=alpha.repeat(COUNT, 1))
    for concentration, sample in zip(alpha.double(), gammas.T, strict=True):
        assert distance(sample, D.Gamma(concentration, 1).cdf) < FARTHEST, concentration
    assert distance(shares[:, 0], lambda x: x**0.2) < FARTHEST


def test_continuous_distributions():
    laws = {
        "torch.rand_like(x)": D.Uniform(0, 1),
        "x.clone().uniform_(-3, 5)": D.Uniform(-3, 5),
        "torch.randn(x.shape)": D.Normal(0, 1),
        "x.clone().normal_(2, 3)": D.Normal(2, 3),
        "torch.normal(x + 1, x + 0.5)": D.Normal(1, 0.5),
        "x.clone().exponential_(4)": D.Exponential(4),
        "x.clone().log_normal_()": D.LogNormal(1, 2),
        "x.clone().cauchy_(1, 2)": D.Cauchy(1, 2),
        "torch.randn_like(x, dtype=torch.complex64).imag": D.Normal(0, 0.5**0.5),
        "torch.randint(-2**40, 2**50, x.shape)": D.Uniform(-(2.0**40), 2.0**50),
    }
    outputs = samples("\n".join(laws))
    for out, (line, law) in zip(outputs, laws.items(), strict=True):
        assert distance(out, law.cdf) < FARTHEST, line
    ranks = torch.stack([out.argsort().argsort().double() for out in outputs])
    neighbours = torch.cat([ranks[:, 1:], ranks[:, :-1]])
    assert torch.corrcoef(neighbours).triu(1).abs().max() < 5 / COUNT**0.5


def test_discrete_distributions():
    text = """
        torch.randint(2, 5, x.shape), x.to(torch.uint8).random_(), torch.bernoulli(x + 0.3)
        x.clone().bernoulli_(0.9), x.clone().geometric_(0.6).clamp(max=4)
        w.multinomial(len(x), True), w.expand(len(x), -1).multinomial(1)
        w.expand(len(x), -1).multinomial(2), torch.randperm(len(x)), torch.rand_like(x.bfloat16())
    """
    w = torch.tensor([1.0, 0, 3, 4, 0])
    *counted, pairs, order, halves = samples(text, w=w)
    laws = [[0, 0, 1, 1, 1], [1] * 256, [7, 3], [1, 9], [0, 0.6, 0.24, 0.096, 0.064], w, w]
    for out, law in zip(counted, laws, strict=True):
        assert_frequencies(out, law)
    second = w / (w.sum() - w[:, None])
    assert_frequencies(
        pairs[:, 0] * 5 + pairs[:, 1], (w[:, None] * second).fill_diagonal_(0).ravel()
    )
    assert torch.equal(order.sort().values, torch.arange(COUNT))
    assert_frequencies(order.diff() > 0, [1, 1])
    assert_frequencies(halves * 256, [1] * 256)


def test_training_mode():
    text = """
        F.dropout(x + 3, 0.25), F.dropout1d(x.view(2, -1, 1).expand(-1, -1, 3) + 1)
        F.dropout(x + 1, 1), F.alpha_dropout(n, 0.2, True), F.rrelu(x - 1, 0.1, 0.3, True)
        F.scaled_dot_product_attention(x[:, None], x[:2, None], x[:2, None] + 1, dropout_p=0.5)
    """
    with pytest.warns(UserWarning, match=r"training mode.*eval\(\)"):
        plain, channels, none, alpha, leaky, attended = samples(text, n=normal(COUNT))
    assert_frequencies(plain, [1, 0, 0, 0, 3])
    assert_frequencies(channels.sum(-1), [1, 0, 0, 0, 0, 0, 1])
    assert not none.any()
    assert abs(alpha.mean()) < 0.03 and abs(alpha.std() - 1) < 0.03
    assert distance(-leaky, D.Uniform(0.1, 0.3).cdf) < FARTHEST
    assert_frequencies(attended, [1, 2, 1])


def test_dropout_between_recurrent_layers():
    layers, x = torch.nn.RNN(2, 2, 2, dropout=1.0), normal(2, 1, 2)
    with pytest.warns(UserWarning, match="training mode"):
        model = pumice.load(export_file(layers, x))
    torch.testing.assert_close(model(x), layers(x))


@pytest.fixture(scope="module")
def bits():
    function = lambda x: torch.randint(-(2**63), 2**63 - 1, x.shape) ^ -(2**63)
    return export_file(function, torch.zeros(2, 3), dynamic_shapes=[{0: torch.export.Dim.AUTO}])


def test_the_generator_is_threefry(bits):
    # The first of the known answers that come with Random123: key and counter are 0.
    first = pumice.load(bits, seed=0)(np.zeros((1, 3), np.float32))[0, :1]
    assert first.view(np.uint32).tolist() == [0x6B200159, 0x99BA4EFE]


def test_what_a_seed_promises(bits):
    def calls(model):
        return torch.cat([model(torch.zeros(n, 3)) for n in (2, 2, 7)])

    model = pumice.load(bits, seed=-5)
    drawn = calls(model)
    model.reset()
    assert torch.equal(calls(model), drawn)
    weakest = {"limits": "minimum", "storage": "texture", "packing": "height", "fuse": False}
    assert torch.equal(calls(pumice.load(bits, seed=2**64 - 5, **weakest)), drawn)
    others = [calls(pumice.load(bits, seed=seed)) for seed in (-4, None, "fresh")]
    assert len(torch.cat([drawn, *others]).unique()) == 4 * drawn.numel()


@pytest.mark.parametrize("seed", [1.5, "", "-", 2**64, -(2**63) - 1, True])
def test_a_bad_seed(bits, seed):
    with pytest.raises(pumice.InputError, match="option 'seed'"):
        pumice.load(bits, seed=seed)


def test_bad_weights_are_an_error_that_draws_nothing():
    good = torch.ones(2, 50)
    model = pumice.load(export_file(lambda w: w.multinomial(9), good), seed=3)
    for value in (0, -1, math.nan, math.inf):
        with pytest.raises(pumice.InputError, match="weights of a row"):
            model(torch.stack([good[0], F.pad(torch.tensor([float(value)]), (0, 49))]))
    first = model(good)
    model.reset()
    assert torch.equal(model(good), first)


def test_branches_share_one_sequence():
    function = lambda x: x + torch.rand(1) if x.shape[0] % 2 else x
    shapes = ({0: torch.export.Dim.AUTO},)
    model = pumice.compile(function, (torch.zeros(4),), shapes, seed=1)
    drawn = [float(model(torch.zeros(n))[0]) for n in (4, 3, 4, 3, 5)]
    assert drawn[0] == drawn[2] == 0 and len(set(drawn)) == 4


def test_compare_refuses_a_random_model():
    with pytest.raises(pumice.UnsupportedError, match="draws random numbers"):
        pumice.compare(torch.rand_like, (torch.ones(2),))
