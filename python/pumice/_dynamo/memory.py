"""How a tensor lies in memory, whether it is real or a traced one with symbolic sizes."""

from collections.abc import Sequence
from typing import Any

import torch


def span_bytes(tensor: torch.Tensor) -> int:
    """The distance from the tensor's first byte to just past its last."""
    if tensor.numel() == 0:
        return 0
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size()


def dimension_order(tensor: torch.Tensor) -> list[int]:
    """The dimensions from the outermost in memory to the innermost."""
    sizes, strides, _ = _typical_layout(tensor)
    return sorted(range(tensor.dim()), key=lambda d: (-strides[d], sizes[d] == 1))


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it fills its storage from the start, with no gap or overlap."""
    sizes, strides, offset = _typical_layout(tensor)
    expected = 1
    for d in reversed(dimension_order(tensor)):
        if sizes[d] > 1 and strides[d] != expected and 0 not in sizes:
            return False
        expected *= sizes[d]
    return offset == 0


def _typical_layout(tensor: torch.Tensor) -> tuple[list[int], list[int], int]:
    *numbers, offset = _typical([*tensor.shape, *tensor.stride(), tensor.storage_offset()])
    return numbers[: tensor.dim()], numbers[tensor.dim() :], offset


def _typical(numbers: Sequence[Any]) -> list[int]:
    """Plain integers for symbolic ones. Comparing the symbols would add guards to Dynamo's."""
    hints = [x.node.hint if isinstance(x, torch.SymInt) else x for x in numbers]
    if None not in hints:
        return hints
    # A size that depends on the data has no example, and any large value serves.
    formulas = [x.node.expr if isinstance(x, torch.SymInt) else x for x in numbers]
    return [
        x if isinstance(x, int) else int(x.subs(dict.fromkeys(x.free_symbols, 1024)))
        for x in formulas
    ]
