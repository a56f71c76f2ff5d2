"""`view(dtype)`, and float8 weights."""

import pytest
import torch
import torch.nn.functional as F

import pumice
from formulas import DTYPES, Formulas, noise, normal
from harness import check, export_file

FLOAT8 = [
    torch.float8_e4m3fn,
    torch.float8_e5m2,
    torch.float8_e4m3fnuz,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
]


def test_each_dtype_to_and_from_bytes():
    types = {f"x{i}": dtype for i, dtype in enumerate(DTYPES)}
    inputs = {name: noise(3, 8, dtype=dtype) for name, dtype in types.items()}
    inputs = {name: x.masked_fill(x.isnan(), 1) for name, x in inputs.items()}
    lines = [f"{name}.view(torch.uint8)" for name in types]
    # No exponent of all ones, and so no NaN.
    lines += [f"(b & {1 if t == torch.bool else 0xBF}).view({t})" for t in DTYPES]
    lines += ["x0.view(torch.int32)", "x0.view(torch.int64)", "x3.view(torch.int32)"]
    b = noise(3, 16, dtype=torch.uint8)
    Formulas("\n".join(lines), {"b": [0]}, b=b, **inputs).check({"b": b[:1]})


def test_every_float16():
    bits = torch.arange(-(2**15), 2**15).to(torch.int16)
    x = bits.view(torch.float16)
    x = x[~x.isnan()]
    check(lambda x, bits: (x.view(torch.int16), bits.view(torch.float16)), x, bits, rtol=0, atol=0)


def test_writes_pass_through_the_view_both_ways():
    def function(x):
        y = x * 2
        bits, halves = y.view(torch.int32), y.view(torch.int16)
        bits[0].bitwise_and_(0x7FFFFFFF)
        y[1].add_(1)
        halves.flatten()[::4] = 0
        return y, bits + 0, halves + 0

    check(function, normal(3, 4), exact=True)
    check(function, normal(3, 4), exact=True, precision="fp16")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.double().view(torch.int64), "float64"),
        (lambda x: x.view(torch.int16).as_strided((2,), (3,)), "another dtype"),
        (lambda x: x.to(torch.float8_e5m2).float(), "computes a float8_e5m2"),
        (lambda x: x.view(torch.float8_e5m2), "an output has dtype float8_e5m2"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(pumice.UnsupportedError, match=message):
        pumice.load(export_file(function, normal(4)))


def test_every_float8():
    weights = [torch.arange(256).to(torch.uint8).view(dtype) for dtype in FLOAT8]

    def function(i):
        picked = weights[0].view(16, 16).t()[i].to(torch.bfloat16)
        return picked, torch.cat([weights[1], weights[1]]).half(), *(w.float() for w in weights)

    check(function, torch.tensor([3, 15]), rtol=0, atol=0)


class Float8Linear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", (normal(128, 256) * 50).to(torch.float8_e4m3fn))
        self.register_buffer("scale", normal(128, 1) / 1000)

    def forward(self, x):
        return F.linear(x, self.weight.to(x.dtype).mul_(self.scale))


@pytest.mark.parametrize("rows", [1, 9])
def test_a_float8_weight_stays_a_byte_per_element(rows):
    model = check(Float8Linear(), normal(rows, 256))
    assert model.stats.weight_bytes < 1.2 * 128 * 256
