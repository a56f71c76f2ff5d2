"""Where each node of an ATen graph runs."""

import enum
import functools
import operator
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from pumice._core import supports
from pumice._dynamo.memory import is_dense

aten = torch.ops.aten


class Place(enum.Enum):
    GPU = enum.auto()
    HOST = enum.auto()
    # Views, constants and arithmetic on sizes cost nothing, so each side that needs one makes its
    # own. A view that leaves the graph is then a true view, with eager's strides.
    EITHER = enum.auto()


# float64 is left out, since Pumice would compute it in float32.
_DTYPES = {
    *(torch.float32, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
}
# These read or set strides, which the GPU's copies of tensors do not have.
_USES_STRIDES = {
    *(aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten._reshape_alias),
    *(aten.sym_stride, aten.sym_storage_offset, aten.empty_strided, aten.new_empty_strided),
}
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)


def place_nodes(graph: Graph, refused: Collection[Node] = ()) -> dict[Node, Place]:
    places: dict[Node, Place] = {}
    strides_matter = any(map(_uses_strides, graph.nodes))
    for node in graph.nodes:
        if node.target is operator.getitem:
            places[node] = places[node.all_input_nodes[0]]
            continue
        place = Place.HOST if node in refused else _place(node)
        # A result comes back from the GPU without the gaps that it would have in PyTorch.
        if strides_matter and place is Place.GPU:
            place = place if all(map(is_dense, _tensors(node.meta["val"]))) else Place.HOST
        places[node] = place
    return places


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    op = node.target
    return isinstance(op, OpOverload) and (op.is_view or op is aten._unsafe_view.default)


def writes_in_place(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def _place(node: Node) -> Place:
    op, value = node.target, node.meta.get("val")
    if node.op == "get_attr":
        return Place.EITHER
    if node.op != "call_function" or node.meta.get("unbacked_bindings"):
        return Place.HOST
    if not isinstance(op, OpOverload):
        is_arithmetic = isinstance(value, _NUMBERS) and not free_unbacked_symbols(value)
        return Place.EITHER if is_arithmetic else Place.HOST
    if _uses_strides(node):
        return Place.HOST
    if is_view(node) or op is aten.sym_size.int:
        # A view may change the dtype, and the GPU must be able to hold its base too.
        fits = not is_view(node) or not any(map(_obstacle, _values(node)))
        return Place.EITHER if supports(str(op)) and fits else Place.HOST
    if writes_in_place(node) or _is_random(node) or not (supports(str(op)) or _decomposes(op)):
        return Place.HOST
    return Place.GPU if _tensors(value) and not any(map(_obstacle, _values(node))) else Place.HOST


def _uses_strides(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target.overloadpacket in _USES_STRIDES


@functools.cache
def _decomposes(op: OpOverload) -> bool:
    """Whether `pumice.compile` has a rule to try. It may still end in operators that we lack."""
    return op in decomposition_table or op in torch.export.default_decompositions()


def _is_random(node: Node) -> bool:
    op = node.target
    assert isinstance(op, OpOverload)
    if op is aten.scaled_dot_product_attention.default:
        return bool(node.args[4] if len(node.args) > 4 else node.kwargs.get("dropout_p"))
    return torch.Tag.nondeterministic_seeded in op.tags


def _tensors(value: Any) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]


def _values(node: Node) -> Iterator[Any]:
    """The traced arguments and results."""
    for each in (*node.all_input_nodes, node):
        yield from pytree.tree_leaves(each.meta.get("val"))


def _obstacle(value: Any) -> str | None:
    """What keeps a value off the GPU."""
    if isinstance(value, torch.SymFloat | torch.SymBool) and free_unbacked_symbols(value):
        return "a number that depends on the data"
    if not isinstance(value, torch.Tensor):
        return None
    if not value.is_cpu:
        return f"on {value.device.type}"
    if value.layout != torch.strided:
        return str(value.layout).removeprefix("torch.")
    return None if value.dtype in _DTYPES else str(value.dtype).removeprefix("torch.")


def left_behind(places: Mapping[Node, Place]) -> set[str]:
    """The names of the operators that compute something on the host."""
    return {
        name_of(node)
        for node, place in places.items()
        if place is Place.HOST and isinstance(node.target, OpOverload | HigherOrderOperator)
        if not _is_bookkeeping(node)
    }


def _is_bookkeeping(node: Node) -> bool:
    """Views, stores, assertions, and Python's numbers, which Dynamo passes as 64-bit tensors."""
    if is_view(node) or writes_in_place(node):
        return True
    if isinstance(node.target, HigherOrderOperator):
        return aten._linalg_check_errors.default in node.args[1:2]
    tensors = _tensors(list(_values(node)))
    is_scalar = all(x.dim() == 0 for x in tensors) and not _is_random(node)
    return not _tensors(node.meta.get("val")) or (
        is_scalar and any(x.dtype == torch.float64 for x in tensors)
    )


def name_of(node: Node) -> str:
    op = node.target
    if isinstance(op, HigherOrderOperator):
        # An operator with side effects comes inside a wrapper, whose name would tell nothing.
        inner = [x for x in node.args if isinstance(x, OpOverload)]
        return str(inner[0]) if inner else f"higher_order.{op.name()}"
    obstacle = next(filter(None, map(_obstacle, _values(node))), None)
    return f"{op} ({obstacle})" if obstacle else str(op)
