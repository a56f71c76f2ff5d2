"""A graph's writes to its inputs, which include the buffers of modules.

The host's tensors are the only state. The GPU computes new contents, and PyTorch stores them.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from pumice._dynamo.memory import span_bytes
from pumice._dynamo.placement import is_view

aten = torch.ops.aten

_IN_PLACE = {
    aten.index_copy.default: aten.index_copy_.default,
    aten.index_put.default: aten.index_put_.default,
}


class OverlapError(Exception):
    """The graph writes to memory that two of its inputs share. Nothing has run yet."""


class WrittenStorages:
    """The memory that any compiled graph has written, which no other may take for a weight."""

    def __init__(self) -> None:
        self._storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.additions = 0

    def add(self, tensor: torch.Tensor) -> None:
        if tensor not in self:
            self._storages.add(tensor.untyped_storage())
            self.additions += 1

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage() in self._storages


written_storages = WrittenStorages()


class Writes:
    """The inputs that one graph writes, by position."""

    def __init__(self, positions: Sequence[int]) -> None:
        self._positions = set(positions)

    def announce(self, values: Sequence[Any]) -> None:
        """Call before the graph runs. It was traced for inputs that do not overlap."""
        if not self._positions:
            return
        for position in self._positions:
            written_storages.add(values[position])
        spans = sorted(
            (x.data_ptr(), _span(x), position in self._positions)
            for position, x in enumerate(values)
            if isinstance(x, torch.Tensor) and x.layout == torch.strided
        )
        end_of_any = end_of_written = 0
        for start, size, written in spans:
            if start and size and start < (end_of_any if written else end_of_written):
                raise OverlapError
            end_of_any = max(end_of_any, start + size)
            if written:
                end_of_written = max(end_of_written, start + size)


def _span(tensor: torch.Tensor) -> int:
    return tensor.nbytes if tensor.is_contiguous() else span_bytes(tensor)


def simplify(module: GraphModule) -> None:
    """Rewrites the `copy_(input, new contents)` with which the graph ends."""
    stores = module.graph.find_nodes(op="call_function", target=aten.copy_.default)
    inputs = {store.args[1]: store.args[0] for store in stores}
    (output,) = module.graph.find_nodes(op="output")
    with module.graph.inserting_before(output):
        output.args = torch.fx.map_arg(output.args, lambda node: _view_of_input(node, inputs))
    for store in stores:
        _store_only_the_change(store, set(inputs.values()))
    module.graph.eliminate_dead_code()


def _base(node: Any) -> Any:
    while is_view(node):
        node = node.args[0]
    return node


def _view_of_input(node: Node, inputs: dict[Any, Any]) -> Node:
    """Turns a view of an input's new contents into that view of the input itself.

    It then has the input's strides and offset, and needs no download of its own.
    """
    if node in inputs:
        return inputs[node]  # type: ignore[no-any-return]
    if _base(node) not in inputs:
        return node
    source = node.args[0]
    return node.graph.node_copy(node, lambda x: _view_of_input(x, inputs) if x is source else x)


def _store_only_the_change(store: Node, written: set[Any]) -> None:
    """Has PyTorch put the new rows into a KV cache, which saves downloading all of it."""
    target, new = store.args[:2]
    assert isinstance(new, Node)
    if new.target not in _IN_PLACE or new.args[0] is not target:
        return
    operands: list[Node] = []
    torch.fx.map_arg((new.args[1:], new.kwargs), operands.append)
    # An operand that is itself written may have changed by the time of this store.
    if not any(_base(operand) in written for operand in operands):
        store.target, store.args, store.kwargs = _IN_PLACE[new.target], new.args, new.kwargs
