"""Compares torch.compile's Pumice backend with eager PyTorch, and sees where the work ran."""

import contextlib
import copy
import warnings

import torch
from torch.utils import _pytree as pytree


def compiled(function, **arguments):
    return torch.compile(function, backend="pumice", **arguments)


@contextlib.contextmanager
def notices():
    """The texts of Pumice's warnings, once the block has ended."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield texts
    texts += [str(warning.message) for warning in caught if "Pumice" in str(warning.message)]


def computed_on_the_cpu(function, *args, **kwargs):
    """The operators that PyTorch runs in one call, other than views and copies."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*args, **kwargs)
    names = {event.name for event in profile.events() if event.name.startswith("aten::")}
    packets = {name[6:]: getattr(torch.ops.aten, name[6:]) for name in names}
    views = {name for name, op in packets.items() if getattr(op, op.overloads()[0]).is_view}
    return packets.keys() - views - {"clone", "copy_", "empty", "empty_like", "_unsafe_view"}


class Stateful(torch.nn.Module):
    """`step(module, *inputs)` with these tensors: Parameters as such, and others as buffers."""

    def __init__(self, step, **tensors):
        super().__init__()
        self.step = step
        for name, tensor in tensors.items():
            if isinstance(tensor, torch.nn.Parameter):
                self.register_parameter(name, tensor)
            else:
                self.register_buffer(name, tensor)

    def forward(self, *inputs):
        return self.step(self, *inputs)


def _layouts(tensors):
    """Each tensor's strides and offset, and the first tensor whose memory it shares."""
    storages = [x.untyped_storage() for x in tensors]
    return [(x.stride(), x.storage_offset(), storages.index(x.untyped_storage())) for x in tensors]


def assert_like_eager(function, calls, **arguments):
    """After each call, the outputs, inputs and state agree in values, strides and aliasing.

    `calls` are tuples of inputs. Returns the compiled function.
    """
    twin, twin_calls = copy.deepcopy((function, calls))
    fast = compiled(function, **arguments)

    def observe(run, owner, inputs):
        state = list(owner.state_dict().values()) if isinstance(owner, torch.nn.Module) else []
        return pytree.tree_leaves((run(*inputs), inputs, state))

    for inputs, twin_inputs in zip(calls, twin_calls, strict=True):
        actual, expected = observe(fast, function, inputs), observe(twin, twin, twin_inputs)
        assert list(map(type, actual)) == list(map(type, expected))
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True)
        actual, expected = ([x for x in side if torch.is_tensor(x)] for side in (actual, expected))
        assert _layouts(actual) == _layouts(expected)
    return fast
