"""What a caller's `dynamic_shapes` allows, whatever an export then made of it."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.export import AdditionalInputs, Dim, ShapesCollection
from torch.export.dynamic_shapes import _combine_args, _DimHint, _tree_map_with_path
from torch.utils import _pytree as pytree

from pumice._guards import Guard, Size


def _by_parameter(module: torch.nn.Module, nesting: pytree.TreeSpec) -> dict[str, Any]:
    """The indices of the flattened inputs, nested as `dynamic_shapes` is."""
    return _combine_args(module, *nesting.unflatten(range(nesting.num_leaves)))


def _is_dynamic(dim: Any) -> bool:
    return isinstance(dim, Dim) or (isinstance(dim, _DimHint) and dim.type != Dim.STATIC.type)


def _least(dim: Any) -> Any:
    # As in a loaded model, a lower bound of 2 or less does not count.
    return dim.min if dim.min is not None and dim.min > 2 else 0


def _most(dim: Any) -> Any:
    return math.inf if dim.max is None else dim.max


def dynamic_dims(
    module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any], dynamic_shapes: Any
) -> dict[Size, Any]:
    """The `Dim` of each size that may vary."""
    if isinstance(dynamic_shapes, AdditionalInputs | ShapesCollection):
        dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
    indices: Any = _by_parameter(module, pytree.tree_structure((args, kwargs)))
    if not isinstance(dynamic_shapes, dict):
        indices = type(dynamic_shapes)(indices.values())
    dims: dict[Size, Any] = {}

    def note(_: Any, index: int, shape: Any) -> None:
        if isinstance(shape, list | tuple):
            shape = dict(enumerate(shape))
        by_dim = shape if isinstance(shape, dict) else {None: shape}
        dims.update({Size(index, d): dim for d, dim in by_dim.items() if _is_dynamic(dim)})

    _tree_map_with_path(note, indices, dynamic_shapes)
    return dims


def allow(dims: Mapping[Size, Any], sizes: Mapping[Size, int]) -> bool:
    """Whether the sizes lie in their ranges, and those that share a `Dim` agree."""
    roots: dict[str, int] = {}
    for size, dim in dims.items():
        value = sizes[size]
        if root := getattr(dim, "root", None):
            # It is `scale * root + offset`.
            value, rest = divmod(value - dim.fn(0), dim.fn(1) - dim.fn(0))
            dim = root
            if rest:
                return False
        if isinstance(dim, Dim) and roots.setdefault(dim.__name__, value) != value:
            return False
        if not _least(dim) <= value <= _most(dim):
            return False
    return True


def are_narrowed(dims: Mapping[Size, Any], ranges: Iterable[Guard]) -> bool:
    """Whether an export's `ranges` leave out sizes that the caller allowed."""
    ends = [{size: end(dim) for size, dim in dims.items()} for end in (_least, _most)]
    return not all(guard.holds(sizes) for guard in ranges for sizes in ends)


def automatic(module: torch.nn.Module, nesting: pytree.TreeSpec, sizes: list[Size]) -> Any:
    """A `dynamic_shapes` that leaves it to the export how far these sizes may vary."""

    def shape(_: Any, index: int) -> Any:
        dims = {size.dim: Dim.AUTO for size in sizes if size.input == index}
        return dims.get(None, dims or None)

    return _tree_map_with_path(shape, _by_parameter(module, nesting))
