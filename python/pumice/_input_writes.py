"""A model's writes to arrays and tensors. It works on dense copies, which are then copied back."""

import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from pumice._core import InputError, Tensor

# NumPy gives up after so many steps, and says that the arrays may overlap.
_OVERLAP_EFFORT = 10_000


def _is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _as_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, int | float | np.generic | Tensor):
        return None
    if not hasattr(value, "__dlpack__"):
        return np.asarray(memoryview(value))
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise InputError(f"the model writes to an input, so NumPy must read all: {error}") from None


def _memory_of(value: Any) -> Any:
    """An array that covers the same bytes, or None for a number or a resident tensor."""
    if not _is_torch(value):
        return None if value is None else _as_numpy(value)
    if value.numel() == 0:
        return np.empty(0)
    size = value.element_size()
    interface = {
        "version": 3,
        "data": (value.data_ptr(), False),
        "typestr": f"|V{size}",
        "shape": tuple(value.shape),
        "strides": tuple(stride * size for stride in value.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _repeats_elements(array: Any) -> bool:
    """Whether a dimension steps into what the finer ones cover, as that of a broadcast does."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return bool(array.size)
        reach += stride * (size - 1)
    return False


def _obstacle(value: Any) -> str | None:
    memory = _memory_of(value)
    if memory is None:
        return "it is a number"
    if not memory.flags.writeable:
        return "it is read-only"
    if _repeats_elements(memory):
        return "its elements share memory"
    if memory.dtype.kind == "u" and memory.itemsize > 1:
        return f"{memory.dtype} is not the model's dtype"
    if _is_torch(value) and value.is_inference():
        is_allowed = sys.modules["torch"].is_inference_mode_enabled()
        return None if is_allowed else "it was made in inference mode, which has ended"
    return None


def check(place: int, inputs: Sequence[Any], names: Sequence[str]) -> None:
    """Raises, before the call, unless `store` can write to the input at `place`."""
    start = f"input '{names[place]}': the model writes to it, but"
    if obstacle := _obstacle(inputs[place]):
        raise InputError(f"{start} {obstacle}")
    own = _memory_of(inputs[place])
    for index, other in enumerate(map(_memory_of, inputs)):
        if index == place or other is None:
            continue
        if np.may_share_memory(own, other, max_work=_OVERLAP_EFFORT):
            raise InputError(f"{start} it shares memory with input '{names[index]}'")


def store(target: Any, contents: Any) -> None:
    if _is_torch(target):
        target.detach().copy_(contents)
    else:
        _as_numpy(target)[...] = contents
