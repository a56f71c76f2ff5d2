"""Complex numbers as values, weights, state, inputs and outputs."""

import numpy as np
import pytest
import torch

import pumice
from compiled import Stateful
from formulas import Formulas, normal
from harness import assert_matches, assert_same, check, export_file


def waves(*shape):
    return torch.view_as_complex(normal(*shape, 2))


def test_functions():
    text = """
        z * w + x, (z - 2j) / w, 1.5 / z, torch.sub(x, z, alpha=1j), z.sgn(), z == w[:1]
        z.abs(), z.angle(), torch.polar(x.abs(), x), z.exp(), z.log(), z.sqrt(), z**2, w**z
        z.sin(), z.cos(), z.tanh(), z.sigmoid(), z.to(torch.bool), x.to(torch.complex64)
    """
    z = waves(3, 4)
    z[0] = torch.tensor([0, -4, 3j, 1e-3 - 2j])
    Formulas(text, z=z, w=waves(4), x=normal(3, 1)).check(exact=False)


def test_the_sign_of_zero_picks_the_side_of_a_branch_cut():
    parts = torch.tensor([0.0, -0.0, 1e-4, 0.5, -3, 3])
    z = torch.complex(*torch.meshgrid(parts, parts, indexing="ij"))
    check(lambda z: (z.asin(), z.acosh(), z.atan()), z)


def test_a_long_running_product_keeps_its_phase():
    z = torch.polar(torch.ones(4000), torch.full((4000,), 3.0))
    out = pumice.load(export_file(lambda z: z.cumprod(0), z))(z)
    assert_same(out, z.cdouble().cumprod(0).cfloat(), atol=2e-4)


def test_extreme_sizes_do_not_overflow():
    z = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j, -1e20 + 1j])
    check(lambda z: (z.abs(), z / z.conj(), z.sqrt()), z, atol=0)


def test_movement_sums_and_products():
    text = """
        F.dropout(z.mH, 0.5, False), z.flatten(1)[:, 1::2], torch.cat([z, x], 1)
        F.pad(z, (1, 2), value=3.0), z.sum(0)
        torch.where(x > 0, z, 2 - 1j), z[:, torch.tensor([2, 0])], torch.ones_like(z), z.norm()
        z.view(torch.float32), x.view(torch.complex64), z.nan_to_num()
        z @ z.mH, torch.einsum("bij,bik->jk", z, z), F.linear(z, z[0], z[0, :, 0])
    """
    inputs = lambda batch: {"z": waves(batch, 3, 4), "x": normal(batch, 3, 4)}
    Formulas(text, {"z": [0], "x": [0]}, **inputs(2)).check(inputs(1), inputs(5), exact=False)


def test_writes_reach_every_view():
    def function(x):
        y = x * 2
        z = torch.view_as_complex(y)
        mirror = z.conj()
        z[0] *= 1j
        z.imag[1].add_(1)
        mirror[2] = 3 + 4j
        z.mT.flatten()[0] = 7
        z.flatten()[1] = 9
        return y, z + 0, mirror + 0

    check(function, normal(3, 4, 2))


def test_channels_last_decides_what_aliases():
    def function(z):
        y = z.clone(memory_format=torch.channels_last)
        y.flatten(1).add_(1)
        y.flatten(2).add_(2j)
        y.to(memory_format=torch.channels_last).mul_(3)
        y.to(memory_format=torch.contiguous_format).mul_(5)
        y.contiguous().mul_(7)
        return y

    check(function, waves(2, 3, 2, 2))


def test_a_rotary_embedding_is_one_dispatch():
    angles = torch.outer(torch.arange(6.0), torch.logspace(0, -3, 8))

    def rotate(module, x):
        pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * module.turns).flatten(2)

    module = Stateful(rotate, turns=torch.polar(torch.ones(6, 8), angles))
    assert check(module, normal(2, 6, 16)).stats.dispatches == 1
    check(module, normal(2, 6, 16), precision="fp16")


def test_weights_and_state():
    def step(module, x):
        module.state.mul_(module.decay).add_(x)
        return module.state.real.sum(), module.state * 1

    module = Stateful(step, decay=waves(4, 3).T / 3, state=waves(3, 4))
    model = pumice.load(export_file(module, normal(4)))
    for _ in range(3):
        assert_matches(model, module, (normal(4),))


def test_inputs_of_every_kind():
    z = waves(2, 3)
    model = pumice.load(export_file(lambda z: z * 1j, z))
    assert (model.inputs[0].dtype, model.outputs[0].shape) == ("complex64", (2, 3))
    swapped = z.numpy().astype(">c8")
    for given in (z.numpy(), swapped, z.to(torch.complex128), z.conj().resolve_conj().conj()):
        assert_same(model(given), z * 1j)
    assert_same(np.asarray(model(model(pumice.tensor(z)))), -z)
    with pytest.raises(pumice.InputError, match="dtype float32, but the model takes complex64"):
        model(z.real)


def test_compare_judges_complex_nodes():
    assert pumice.compare(lambda x: torch.fft.rfft(x).conj() * 2, (normal(6),)).matches


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z: z.logcumsumexp(0), r"of complex64\[4\]: it does not take complex numbers"),
        (lambda z: z.view(torch.int32), "view_as_real"),
        (lambda z: z.real.half() * 1j, "halves"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(pumice.UnsupportedError, match=message):
        pumice.load(export_file(function, waves(4)))
