"""Buffers that a model changes stay on the device between calls."""

import importlib

import pytest
import torch

import pumice
from harness import assert_same, export_file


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


def test_a_position_kept_as_state_is_refused():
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

    with pytest.raises(pumice.UnsupportedError, match="also changes"):
        pumice.load(export_file(Cursor(), torch.randn(4, 3)))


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
def test_buffers_of_equal_contents_stay_apart(tmp_path, form):
    x = torch.randn(2, 3)
    if form == "pt2":
        path = export_file(Twins(), x)
    else:
        passes = importlib.import_module("executorch.exir.passes.init_mutable_pass")
        config = {"passes": [passes.InitializedMutableBufferPass(["first", "second"])]}
        export = importlib.import_module("bench.pte").export
        path = export(Twins(), (x,), tmp_path / "m.pte", vulkan=form == "vulkan", config=config)
    model, module = pumice.load(path), Twins()
    for x in torch.randn(3, 2, 3):
        assert_same(model(x), module(x))


def test_a_changed_buffer_that_another_is_a_view_of_is_refused():
    module = Twins()
    module.fixed = module.first[0]
    with pytest.raises(pumice.UnsupportedError, match="whose memory another shares"):
        pumice.load(export_file(module, torch.randn(2, 3)))
