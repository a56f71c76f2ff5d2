"""Buffers that a model changes stay on the device between calls."""

import importlib

import pytest
import torch

import pumice
from harness import assert_matches, assert_same, export_file


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.ones(6, 5))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, row, position):
        self.rows.index_copy_(0, position, row)
        self.calls += 1
        return self.rows.sum(0) * self.calls


def test_state_carries_over_survives_a_failed_call_and_resets():
    model = pumice.load(export_file(Cache(), torch.randn(1, 5), torch.tensor([0])))
    assert len(model.inputs) == 2
    assert len(model.outputs) == 1
    for _ in range(2):
        module = Cache()
        for position in [0, 3, 3, 5]:
            inputs = torch.randn(1, 5), torch.tensor([position])
            assert_same(model(*inputs), module(*inputs))
            with pytest.raises(pumice.InputError):
                model(inputs[0], torch.tensor([6]))
        model.reset()


def test_a_position_kept_as_state():
    class Cursor(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("at", torch.zeros((), dtype=torch.int64))

        def forward(self, x):
            at = self.at.item()
            torch._check(at >= 0)
            torch._check(at < 4)
            self.at += 1
            return x[at]

    x = torch.randn(4, 3)
    model = pumice.load(export_file(Cursor(), x))
    assert torch.equal(torch.stack([model(x) for _ in x]), x)


class Twins(torch.nn.Module):
    """Three buffers of equal contents, of which one never changes."""

    def __init__(self):
        super().__init__()
        for name in ("first", "second", "fixed"):
            self.register_buffer(name, torch.ones(2, 3))

    def forward(self, x):
        self.first.add_(x)
        self.second.mul_(x)
        return self.first * self.second + self.fixed


@pytest.mark.parametrize("form", ["pt2", "portable", "vulkan"])
def test_buffers_of_equal_contents_stay_apart(request, tmp_path, form):
    x = torch.randn(2, 3)
    if form == "pt2":
        path = export_file(Twins(), x)
    else:
        export = request.getfixturevalue("pte").export
        passes = importlib.import_module("executorch.exir.passes.init_mutable_pass")
        config = {"passes": [passes.InitializedMutableBufferPass(["first", "second"])]}
        path = export(Twins(), (x,), tmp_path / "m.pte", vulkan=form == "vulkan", config=config)
    model, module = pumice.load(path), Twins()
    for x in torch.randn(3, 2, 3):
        assert_same(model(x), module(x))


def test_a_changed_buffer_that_another_is_a_view_of_is_refused():
    module = Twins()
    module.fixed = module.first[0]
    with pytest.raises(pumice.UnsupportedError, match="whose memory another shares"):
        pumice.load(export_file(module, torch.randn(2, 3)))


class Stateful(torch.nn.Module):
    def __init__(self, step, *shapes, dtype=torch.float32):
        super().__init__()
        self.step = step
        generator = torch.Generator().manual_seed(0)
        for name, shape in zip("ab", shapes, strict=False):
            self.register_buffer(name, (9 * torch.rand(shape, generator=generator)).to(dtype))

    def forward(self, x, at):
        return self.step(self, x, at)


def position(at, most):
    start = at.item()
    torch._check(start >= 0)
    torch._check(start <= most)
    return start


def rows(m, x, at):
    m.a.narrow(0, position(at, 5), 2).copy_(x)
    return m.a * 1


def middle(m, x, at):
    m.a.narrow(1, position(at, 5), 2).add_(x)
    return m.a


def columns(m, x, at):
    m.a.narrow(1, position(at, 5), 3).copy_(x)
    return m.a * 1


def layers(m, x, at):
    start = position(at, 5)
    for layer in range(3):
        m.a[layer].narrow(0, start, 2).copy_(x)
        x = (m.a[layer, :2] - m.a[layer, 5:]).cumsum(0)
    return x, m.a.sum(0)


def old_and_new(m, x, at):
    before = m.a.sum(0)
    m.a.narrow(0, position(at, 5), 2).copy_(x)
    return m.a.sum(0), before


def both_at_once(m, x, at):
    before = m.a.clone()
    m.a.narrow(0, position(at, 5), 2).copy_(x)
    return m.a.flip(0) - before


def shifted(m, x, at):
    m.a.copy_(torch.cat([m.a[2:], x]))
    return m.a.sum(1)


def swapped(m, x, at):
    before = m.a.clone()
    m.a.copy_(m.b + x[0])
    m.b.copy_(before)
    return m.a - m.b


def recurrent(m, x, at):
    m.a.copy_(torch.tanh(m.a @ m.b / 40 - x[0]))
    return m.a


@pytest.mark.parametrize(
    ("step", "shapes", "x_shape", "dtype", "options"),
    [
        (rows, [(7, 8)], (2, 8), torch.float16, {}),
        (rows, [(7, 3)], (2, 3), torch.int8, {}),
        (rows, [(7, 6, 2)], (2, 6, 2), torch.int64, {"limits": "minimum"}),
        (rows, [(7, 8)], (2, 8), torch.float32, {"storage": "texture"}),
        (middle, [(3, 7, 4)], (3, 2, 4), torch.float32, {}),
        (columns, [(5, 8)], (5, 3), torch.float16, {}),
        (layers, [(3, 7, 4)], (2, 4), torch.float32, {}),
        (layers, [(3, 7, 4)], (2, 4), torch.float32, {"fuse": False}),
        (old_and_new, [(7, 8)], (2, 8), torch.float32, {}),
        (both_at_once, [(7, 8)], (2, 8), torch.float32, {}),
        (shifted, [(700, 8)], (2, 8), torch.float32, {}),
        (swapped, [(7, 8), (7, 8)], (2, 8), torch.float32, {}),
        (recurrent, [(7, 8), (8, 8)], (2, 8), torch.float32, {}),
    ],
)
def test_updates_in_place_follow_pytorch(step, shapes, x_shape, dtype, options):
    fresh = lambda: Stateful(step, *shapes, dtype=dtype)
    new_x = lambda: (9 * torch.rand(x_shape)).to(dtype)
    model = pumice.load(export_file(fresh(), new_x(), torch.tensor(1)), **options)
    for _ in range(2):
        module = fresh()
        for at in (5, 0, 3, 2):
            inputs = new_x(), torch.tensor(at)
            pumice._core.profile(model, *inputs)
            assert_matches(model, module, inputs)
        model.reset()


@pytest.mark.parametrize(
    ("step", "shape", "writes"), [(rows, (9000, 8), 1), (layers, (3, 7, 9000), 3)]
)
def test_a_write_to_a_slice_touches_only_the_slice(step, shape, writes):
    x = torch.randn(2, shape[-1])
    model = pumice.load(export_file(Stateful(step, shape), x, torch.tensor(1)))
    kernels = pumice._core.profile(model, x, torch.tensor(1))
    assert [k["bytes"] for k in kernels if k["name"] == "update"] == [2 * x.nbytes] * writes
    assert model.describe()["memory"]["state_bytes"] == 4 * torch.Size(shape).numel()


def test_a_check_that_needs_the_new_state_still_protects_it():
    def step(m, x, at):
        m.a.add_(at)
        return x[m.a]

    fresh = lambda: Stateful(step, (4,), dtype=torch.int64)
    x = torch.randn(20, 3)
    model, module = pumice.load(export_file(fresh(), x, torch.tensor(1))), fresh()
    for _ in range(3):
        assert_matches(model, module, (x, torch.tensor(2)))
        with pytest.raises(pumice.InputError):
            model(x, torch.tensor(50))
