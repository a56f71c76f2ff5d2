"""Interval arithmetic that says which float32 results of a program are right.

A `Bounds` stands in for a tensor. Beside PyTorch's own result it carries, in float64, the least and
the greatest value that a correct device may give for each element. The interval widens by each
operator's rounding, so it follows the program's conditioning: it is a few ulps wide for most
elements, and wide only where terms cancel, a comparison is close, or a sum may overflow.
"""

import itertools
import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

ULP = 2.0**-23
HALF_ULP = 2.0**-10
LEAST_NORMAL = torch.finfo(torch.float32).tiny
LARGEST = torch.finfo(torch.float32).max


@dataclass(eq=False)
class Bounds:
    """All four tensors have the same strides, so that views and writes act on them alike.

    `low` and `high` are NaN where the result must be NaN, and `nan` is NaN where it may be.
    With `fp16`, any tensor may be stored in fp16, as long as that does not make it infinite.
    """

    value: torch.Tensor
    low: torch.Tensor
    high: torch.Tensor
    nan: torch.Tensor
    fp16: bool

    @staticmethod
    def around(value, fp16=False):
        exact = value.double()
        return _stored(value, exact, exact, exact.isnan(), fp16)

    def admits(self, out):
        """For each element of `out`, whether it is right."""
        out = out.double()
        return torch.where(out.isnan(), self.nan.isnan(), (self.low <= out) & (out <= self.high))

    def is_tight(self):
        """For each element, whether an error of 0.01% (3% in fp16) would be noticed."""
        width = (0.03 if self.fp16 else 1e-4) * self.value.double().abs() + LEAST_NORMAL
        close = (self.low == self.high) | (self.high - self.low <= width) & width.isfinite()
        return self.low.isnan() | close & ~self.nan.isnan()

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return _call(function, args, kwargs or {})

    def __getattr__(self, name):
        member = getattr(torch.Tensor, name)
        if name in ("size", "dim", "shape"):
            return getattr(self.value, name)
        if not callable(member):
            return _moved(lambda x: getattr(x, name), (self,), {})
        return lambda *args, **kwargs: _call(member, (self, *args), kwargs)


def _forward_operators():
    names = {"truediv": "div", "getitem": "__getitem__", "setitem": "__setitem__"}
    for operator in ("add", "sub", "mul", "neg", "gt", "matmul", *names):
        name = names.get(operator, operator)
        setattr(Bounds, f"__{operator}__", lambda x, *rest, n=name: x.__getattr__(n)(*rest))


_forward_operators()


def _each(part, tree):
    return pytree.tree_map_only(Bounds, part, tree)


def _in_fp16(tree):
    return any(x.fp16 for x in pytree.tree_leaves(tree) if isinstance(x, Bounds))


def _stored(value, low, high, may_be_nan, fp16):
    """Widens by what storing may do: flush a subnormal, overflow, or round to fp16."""
    low = torch.where(low.abs() < LEAST_NORMAL, -LEAST_NORMAL * (low < 0).double(), low)
    high = torch.where(high.abs() < LEAST_NORMAL, LEAST_NORMAL * (high > 0).double(), high)
    low = torch.where(low < -LARGEST, -math.inf, low)
    high = torch.where(high > LARGEST, math.inf, high)
    if fp16:
        rounded = lambda x: torch.where(x.half().isinf(), x, x.half().double())
        low, high = torch.minimum(low, rounded(low)), torch.maximum(high, rounded(high))
    nan = torch.where(may_be_nan | low.isnan(), math.nan, 0.0)
    laid_out = (torch.empty_like(value, dtype=torch.float64).copy_(x) for x in (low, high, nan))
    return Bounds(value, *laid_out, fp16)


def _widened(low, high, error):
    error = torch.as_tensor(error).nan_to_num(0, 0)
    return low - error, high + error


def _moved(function, args, kwargs):
    """For operators that only move or select elements, and so keep their order."""
    results = []
    for name in ("value", "low", "high", "nan"):
        part_args, part_kwargs = _each(lambda x, name=name: getattr(x, name), (args, kwargs))
        results.append(function(*part_args, **part_kwargs))
    fp16 = _in_fp16(args)
    if results[0] is None:
        return None
    if isinstance(results[0], torch.Tensor):
        return Bounds(*results, fp16)
    return [Bounds(*parts, fp16) for parts in zip(*results, strict=True)]


def _as_bounds(x):
    return x if isinstance(x, Bounds) else Bounds.around(torch.as_tensor(x).float())


def _size(x):
    return torch.maximum(x.low.abs(), x.high.abs())


def _sure_nan(x):
    return torch.where(x.low.isnan(), math.nan, 0.0).double()


def _corners(x):
    """Where a function that is monotonic on either side of zero has its extremes."""
    spans_zero = (x.low <= 0) & (x.high >= 0)
    zeros = (torch.where(spans_zero, zero, x.low) for zero in (0.0, -0.0))
    return x.low, x.high, *zeros, torch.where(x.nan.isnan(), math.nan, x.low)


def elementwise(function, ulps=0, absolute=0):
    """The error allowed is `ulps` of the result, which may be a function of the operands."""

    def rule(value, *args):
        operands = [_as_bounds(x) for x in args]
        points = itertools.product(*map(_corners, operands))
        results = torch.stack([function(*point).double().expand(value.shape) for point in points])
        nan = results.isnan()
        low = results.masked_fill(nan, math.inf).amin(0).masked_fill(nan.all(0), math.nan)
        high = results.masked_fill(nan, -math.inf).amax(0).masked_fill(nan.all(0), math.nan)
        relative = ULP * (ulps(*operands) if callable(ulps) else ulps)
        low = _widened(low, low, relative * low.abs() + absolute)[0]
        high = _widened(high, high, relative * high.abs() + absolute)[1]
        return _stored(value, low, high, nan.any(0), _in_fp16(args))

    return rule


def addition(function):
    """Of exact operands, the result is exact to the bit. Others may be the end of a longer sum."""

    def rule(value, a, b):
        a, b = _as_bounds(a), _as_bounds(b)
        loose = elementwise(function)(value, a, b)
        low, high = _widened(loose.low, loose.high, ULP * (_size(a) + _size(b)))
        exact = (a.low == a.high) & (b.low == b.high)
        low = torch.where(exact, loose.low.float().double(), low)
        high = torch.where(exact, loose.high.float().double(), high)
        return _stored(value, low, high, loose.nan.isnan(), loose.fp16)

    return rule


def wave(function):
    """Sine and cosine change no faster than their argument."""

    def rule(value, x):
        centre = function((x.low + x.high) / 2).nan_to_num(0)
        radius = ((x.high - x.low) / 2).nan_to_num(2) + 8 * ULP
        sure = _sure_nan(x)
        may_be_nan = x.nan.isnan() | _size(x).isinf()
        return _stored(value, centre - radius + sure, centre + radius + sure, may_be_nan, x.fp16)

    return rule


def sum_of_products(function):
    """In any order, a sum of n terms errs by at most n roundings of the sum of their sizes."""

    def rule(value, *args, **kwargs):
        over = lambda part: function(*_each(part, args), **kwargs)
        middle = lambda x: (x.low + x.high) / 2
        fp16 = _in_fp16(args)
        # The spare roundings cover an average's count and a scale that moved into the weights.
        roundings = over(lambda x: torch.ones_like(x.low)) + 12
        total = over(_size)
        radius = total - over(lambda x: middle(x).abs())
        radius += roundings * (total * ULP / 2 + LEAST_NORMAL) + total * HALF_ULP * fp16
        centre, finite = over(middle), total + radius < LARGEST
        sure = over(_sure_nan)
        low = torch.where(finite, centre - radius, -math.inf) + sure
        high = torch.where(finite, centre + radius, math.inf) + sure
        return _stored(value, low, high, ~finite | over(lambda x: x.nan).isnan(), fp16)

    return rule


def composite(function):
    def rule(value, *args, **kwargs):
        x = function(*args, **kwargs)
        return _stored(value, x.low, x.high, x.nan.isnan(), x.fp16)

    return rule


def _softmax(x, dim):
    powers = (x - x.amax(dim, True)).clamp_max(0).exp()
    return powers / powers.sum(dim, True).clamp_min(1)


def _layer_norm(x, shape, weight, bias, eps):
    deviation = x - x.mean(-1, True)
    # Where the squares overflow, PyTorch's result is NaN.
    nan_on_overflow = (x * 2).square().sum(-1, True) * 0
    return deviation * (deviation.square().mean(-1, True) + nan_on_overflow + eps).rsqrt()


def _mean(x, dim, keepdim=False):
    return x.sum(dim, keepdim) / x.size(dim)


def _attention(value, q, k, v):
    # PyTorch's fused kernel gives 0 for a short row of NaN scores, where its own formula gives NaN.
    with sdpa_kernel(SDPBackend.MATH):
        is_nan = F.scaled_dot_product_attention(q.value, k.value, v.value).isnan()
    x = ((q @ k.mT) * max(q.size(-1), 1) ** -0.5).softmax(-1) @ v
    return _stored(value.masked_fill_(is_nan, math.nan), x.low, x.high, x.nan.isnan(), x.fp16)


def _exponential_ulps(x):
    return 6 + 2 * _size(x).clamp_max(200)


# The errors of division, roots, exponentials and logarithms are those that Vulkan allows.
RULES = {
    "add": addition(torch.add),
    "sub": addition(torch.sub),
    "mul": elementwise(torch.mul, ulps=1),
    "square": elementwise(torch.square, ulps=1),
    "div": elementwise(torch.div, ulps=3),
    "sqrt": elementwise(torch.sqrt, ulps=5),
    "rsqrt": elementwise(torch.rsqrt, ulps=3),
    "exp": elementwise(torch.exp, ulps=_exponential_ulps),
    "sigmoid": elementwise(torch.sigmoid, ulps=_exponential_ulps),
    "log": elementwise(torch.log, ulps=3, absolute=2**-21),
    "tanh": elementwise(torch.tanh, ulps=16),
    "sin": wave(torch.sin),
    "cos": wave(torch.cos),
    "half": elementwise(lambda x: x.float().half()),
    "bfloat16": elementwise(lambda x: x.float().bfloat16()),
    "float": elementwise(lambda x: x),
    "where": elementwise(lambda test, a, b: torch.where(test != 0, a, b)),
    "masked_fill": elementwise(lambda x, test, fill: torch.where(test != 0, fill, x)),
    "clamp_min": elementwise(torch.maximum),
    "clamp_max": elementwise(torch.minimum),
    **{
        name: elementwise(getattr(torch, name))
        for name in ("neg", "abs", "relu", "floor", "round", "gt", "maximum", "minimum")
    },
    **{name: sum_of_products(getattr(torch, name)) for name in ("sum", "cumsum", "matmul")},
    **{name: sum_of_products(getattr(F, name)) for name in ("linear", "conv2d", "avg_pool2d")},
    "mean": composite(_mean),
    "softmax": composite(_softmax),
    "layer_norm": composite(_layer_norm),
    "silu": composite(lambda x, inplace: x * x.sigmoid()),
    "scaled_dot_product_attention": _attention,
}


def _call(function, args, kwargs):
    name = function.__name__
    if name in RULES:
        value = function(*_each(lambda x: x.value, args), **kwargs)
        return RULES[name](value, *args, **kwargs)
    if name.removesuffix("_") in RULES:
        return args[0].copy_(_call(getattr(torch.Tensor, name[:-1]), args, kwargs))
    return _moved(function, args, kwargs)
