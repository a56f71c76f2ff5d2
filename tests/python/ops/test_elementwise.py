"""Functions of single elements, their promotion rules, and tensors made from nothing."""

import math

import pytest
import torch

import pumice
from formulas import Formulas, label, normal
from harness import assert_same, check, export_file

EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.0, 2.5, -3.0, 1e-6, -1e-6, 0.999, 8.0, 1000.0]
EDGES += [-13.24, 20.625, 88.0, -88.0, 1e20, math.inf, -math.inf, math.nan]
REALS = torch.cat([torch.tensor(EDGES), normal(40), normal(41) * 5])


def each(names, call="{}(x)"):
    return "\n".join(call.format(name) for name in names.split())


def test_unary_functions():
    names = """
        abs neg sign reciprocal square floor ceil trunc round frac deg2rad angle nan_to_num
        sqrt rsqrt
        exp exp2 expm1 log log1p log2 log10 logit asin acos atan sinh cosh tanh asinh acosh atanh
        isnan isinf isfinite isposinf signbit logical_not frexp
    """
    text = (
        each(names, "torch.{}(x)") + "\n" + each("sin cos tan sinc", "torch.{}(x.clamp(-99, 99))")
    )
    Formulas(text, x=REALS).check(exact=False)


def test_special_functions():
    text = each("erf erfc erfinv gammaln digamma ndtr entr", "torch.special.{}(x)")
    text += """
        torch.i0(x.clamp(-80, 80))
        torch.erfinv(x.tanh().clamp(-0.9, 0.9)), torch.mvlgamma(p + 2, 3)
        torch.polygamma(1, p), torch.polygamma(2, p), torch.polygamma(3, -0.1 - p.frac() * 0.8)
    """
    Formulas(text, x=REALS, p=normal(50).abs() * 6).check(exact=False)


def test_small_results_keep_their_precision():
    x = torch.tensor([1e-30, -1e-12, 1e-7, 3e-4, -0.02])
    check(
        lambda x: torch.stack([x.sinh(), x.asinh(), x.atanh(), x.asin(), x.tan(), x.erfinv()]),
        x,
        rtol=1e-5,
        atol=0,
    )


def test_sines_of_angles_of_every_size():
    sizes = torch.arange(-4.0, 127).exp2()[:, None] * (1 + normal(40).abs().frac())
    # The second is the float that lies nearest to a multiple of pi / 2.
    edges = torch.tensor([torch.finfo(torch.float32).max, 16367173 * 2.0**72, 16384, 16384.002])
    x = torch.cat([sizes.flatten(), edges])
    x = torch.cat([x, -x.flip(0)])
    check(lambda x: torch.stack([x.sin(), x.cos()]), x, rtol=0, atol=5e-7)
    check(lambda x: torch.stack([x.sin(), x.cos(), x.tan()]), x[x.abs() > 16384], rtol=1e-6, atol=0)


def test_no_algebra_hides_a_nan():
    text = """
        x * 0, x * torch.zeros_like(x), x - x, x + -x
        x / x
        0 / x, torch.zeros_like(x) / x
        x != x, x <= x, ~(x < 1)
        x.log().exp(), x.sqrt().square(), 1 / (1 / x), x.exp().log(), x.abs() >= 0, x.sqrt() >= 0
    """
    Formulas(text, x=torch.tensor([1, -2, 0, 100, math.inf, math.nan])).check(exact=False)


def test_logarithms_of_powers_are_whole():
    text = "x.log2(), y.log10(), torch.exp2(n), torch.ldexp(x, n), 2**n"
    n = torch.arange(-10.0, 10.0)
    Formulas(text, x=2**n, y=10 ** n.abs(), n=n).check()


def test_activations():
    names = """
        relu relu6 hardtanh hardsigmoid hardswish leaky_relu rrelu hardshrink softshrink sigmoid
        logsigmoid silu mish gelu softplus elu celu selu
    """
    text = each(names, "F.{}(x)")
    text += """
        F.gelu(x, approximate="tanh"), F.softplus(x, 2, 3), F.celu(x, 0.3), F.threshold(x, 0.5, -2)
        F.glu(m, 1), F.prelu(m, w), F.prelu(x, w[:1]), F.dropout(x, 0.5, False), F.dropout(x, 0.0)
    """
    finite = REALS[~REALS.isinf()]
    Formulas(text, x=finite, m=normal(2, 4, 3), w=normal(4)).check(exact=False)


def test_binary_functions():
    names = """
        add sub mul div pow maximum minimum fmax fmin atan2 hypot copysign logaddexp
        logaddexp2 xlogy
        eq ne lt ge isclose logical_xor heaviside
    """
    text = each(names, "torch.{}(x[:, None], x)")
    text += """
        torch.add(y, y[0], alpha=-2), torch.rsub(y, 3, alpha=2)
        y.lerp(y[0], 0.7), y.clamp(y[0], y[1])
        y.addcmul(y[0], y[1], value=2)
        y.addcdiv(y[0], y[1], value=3), y.clamp(1, -1), x.clamp(min=0)
        x**2, x**3, x**-1, x**0, x.abs() ** 0.5, x**-2
        torch.nextafter(y, y[0]), y.round(decimals=1)
    """
    Formulas(text, x=torch.tensor(EDGES), y=normal(3, 5)).check(exact=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.int8], ids=label)
def test_division_signs(dtype):
    text = """
        a % b, a.fmod(b), a // b, a.div(b, rounding_mode="trunc")
        a / b, a % -3, 7 // b, a ** b.abs()
    """
    a = torch.tensor([-7, 7, -6, 6, 0, -2, 49], dtype=dtype)[:, None]
    Formulas(text, a=a, b=torch.tensor([3, -3, 2, 7, -1], dtype=dtype)).check(exact=False)


def test_promotion():
    text = """
        l + f, i == 3, i + l[0], i * 2.5, u + c, h + l
        h * f[0], h + g, b + b, b * 2, b + 0.5, i / i
        torch.where(b, i, 1.5), torch.where(b, 1, 0), i.clamp(0.5), i.sqrt(), f.masked_fill(b, -1e9)
        f + f.double()[0], h == 0.1, b < ~b, i**2
        i.sign(), i.floor(), f.type_as(i), f.to(h), f.bool()
    """
    values = torch.tensor([0.1, 3.0, 100.0])
    Formulas(
        text,
        f=values,
        h=values.half(),
        g=values.bfloat16(),
        l=values.long() + 1,
        i=values.int() + 3,
        u=values.byte(),
        c=values.char(),
        b=values > 1,
    ).check(exact=False)


def test_narrow_integers_wrap_and_wide_ones_stay_exact():
    text = """
        (u + 200) // 2, (-u).long(), (~u).float()
        (c * c).int(), c.abs() < 0, (s << 9) >> 3, u - 201
        l == 1, l.minimum(torch.tensor(INT64_MAX)), l * 3 + 1, l // 7, l >> 31, l & -256, l.int()
        s ^ 5, s | c, l.clamp(max=2**32), l.to(torch.uint8)
    """
    Formulas(
        text,
        u=torch.tensor([0, 100, 255], dtype=torch.uint8),
        c=torch.tensor([-128, 12, 127], dtype=torch.int8),
        s=torch.tensor([-32768, 77, 32767], dtype=torch.int16),
        l=torch.tensor([2**32 + 1, -(2**53) - 1, 1]),
    ).check()


def test_broadcasting():
    text = "a + b, e + b, s + s, s * a, m.expand(3, 5) & m, p * q, b.where(a > 0, s)"
    Formulas(
        text,
        a=normal(2, 3),
        b=normal(2, 1),
        e=normal(2, 0),
        s=normal(),
        m=normal(3, 1) > 0,
        p=normal(2, 1, 3, 1, 2, 1),
        q=normal(3, 1, 2, 1, 5),
    ).check(exact=False)


def test_factories():
    text = """
        torch.zeros(2, 3), torch.ones(3, dtype=torch.int8)
        torch.full((2,), 7), torch.full((), True)
        torch.full_like(x, 2.5, dtype=torch.int32), x.new_ones(x.shape[0], 2), torch.zeros_like(x)
        torch.arange(x.shape[0]), torch.arange(9, -x.shape[0], -3)
        torch.arange(0.5, x.shape[0], 0.75)
        torch.arange(2**40, 2**40 + 3), torch.arange(4, dtype=torch.float16), torch.eye(3, 5)
        torch.linspace(-1, 2, 7), torch.linspace(3, 4, 1)
        torch.logspace(0, 2, 4), torch.tensor([1, 2])
        torch.hann_window(6), torch.hamming_window(5, False), torch.blackman_window(1)
        torch.bartlett_window(7), x.clone().fill_(3), x.clone().zero_(), x.int().copy_(x[0] * 9)
    """
    Formulas(text, {"x": [0]}, x=normal(4, 3)).check({"x": normal(9, 3)}, exact=False)


def test_float64_is_computed_in_float32_with_one_warning():
    with pytest.warns(UserWarning, match="float64") as caught:
        check(lambda x: (x.exp() + 1, x.float_power(2)), normal(5).double())
    assert sum("float64" in str(warning.message) for warning in caught) == 1


def test_gelu_is_as_accurate_as_its_formula():
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e30, 1e30, torch.nan])])
    model = pumice.load(export_file(torch.nn.functional.gelu, x))
    assert_same(model(x), torch.nn.functional.gelu(x.double()).float(), rtol=2e-7, atol=2e-7)
