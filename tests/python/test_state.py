"""Buffers that a model changes stay on the device between calls."""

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
