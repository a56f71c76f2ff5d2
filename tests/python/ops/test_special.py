"""Special functions, against PyTorch's in float64."""

import pytest
import torch
from torch import special

import pumice
from formulas import normal
from harness import assert_same, check, export_file

EDGES = torch.tensor([0, 1e-30, 1e-6, torch.inf, torch.nan])
SIZES = torch.cat([torch.linspace(0.01, 12, 600), torch.linspace(12, 80, 100), EDGES])
REALS = torch.cat([SIZES, -SIZES])


def assert_accurate(functions, *inputs, rtol=2e-5, atol=0):
    path = export_file(lambda *xs: torch.stack([f(*xs) for f in functions]), *inputs)
    for out, function in zip(pumice.load(path)(*inputs), functions, strict=True):
        exact = function(*(x.double() for x in inputs)).float()
        assert_same(out, exact, rtol=rtol, atol=atol + 1e-37, label=function.__name__)


def named(names):
    return [getattr(special, name) for name in names.split()]


def test_waves():
    functions = named("bessel_j0 bessel_j1 bessel_y0 bessel_y1 spherical_bessel_j0")
    assert_accurate(functions, REALS, atol=3e-6)
    assert_accurate([special.airy_ai], REALS[~(REALS < -12)], atol=3e-6)


def test_growth_and_decay_keep_their_digits():
    names = """
        i0 i1 i0e i1e modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0
        scaled_modified_bessel_k1
    """
    assert_accurate(named(names), REALS)
    assert_accurate([special.airy_ai, special.erfcx], SIZES[SIZES < 20], rtol=5e-5)


def test_the_tails_of_the_normal_distribution():
    assert_accurate([special.log_ndtr], torch.cat([-SIZES * 100, SIZES[SIZES < 10]]), rtol=1e-4)
    p = torch.cat([torch.logspace(-36, 0, 300), torch.linspace(-0.1, 1.1, 300), EDGES])
    assert_accurate([special.ndtri], p)


def test_incomplete_gamma():
    a = torch.cat([torch.logspace(-2, 6, 60), torch.tensor([0, -1, 59.9, 60, torch.inf])])[:, None]
    near = (a + a.sqrt() * torch.linspace(-6, 6, 49)).nan_to_num(1, 1, 1)
    x = torch.cat([near, a * torch.logspace(-3, 1, 20), EDGES.expand(len(a), -1)], 1)
    assert_accurate([torch.igamma, torch.igammac], a, x, rtol=1e-4, atol=3e-6)


def test_kaiser_windows():
    check(lambda x: (x * torch.kaiser_window(9), torch.kaiser_window(400, False, 5)), normal(9))


def test_zeta():
    s = torch.tensor([0.5, 1, 1.01, 2, 3, 4.5, 20, 100])[:, None]
    q = torch.tensor([-30.3, -2, -0.25, 0, 1e-3, 0.7, 1, 8, 1e3])
    assert_accurate([special.zeta], s, q, rtol=1e-4)


@pytest.mark.parametrize("name", ["legendre_polynomial_p", "shifted_chebyshev_polynomial_w"])
def test_polynomials_of_fixed_and_of_given_degrees(name):
    polynomial = getattr(special, name)
    x, n = normal(7, 1).sigmoid(), torch.tensor([-1, 0, 1, 2, 8, 9, 30])
    assert check(lambda x: polynomial(x, 5), x).stats.dispatches == 1
    check(polynomial, x, n, more=[(x * 1.1, n // 3)], atol=1e-4)
