"""Finds the nodes that keep a segment from loading.

That an operator is in Pumice's table, or has a decomposition, does not mean that Pumice runs it
for all arguments. Only a load tells, so this loads smaller and smaller parts of the segment.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.utils import _pytree as pytree

from pumice._core import supports
from pumice._dynamo.loading import LoadedSegment, RefusedError
from pumice._dynamo.partition import cut_out
from pumice._dynamo.placement import Place, place_nodes


class _Shapes(Interpreter):
    """Runs a graph in PyTorch, and keeps each node's result without its contents."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.results: dict[Node, Any] = {}

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        self.results[node] = pytree.tree_map_only(torch.Tensor, lambda x: x.to("meta"), result)
        return result

    def example(self, node: Node) -> Any:
        result = self.results[node]
        return torch.zeros_like(result, device="cpu") if torch.is_tensor(result) else result


def _kind(node: Node) -> str:
    """Alike for calls that differ only in their sizes, as in the layers of one model."""

    def describe(argument: Node) -> Any:
        value = argument.meta.get("val")
        return (value.dtype, value.dim()) if isinstance(value, torch.Tensor) else type(value)

    return repr((node.target, torch.fx.map_arg((node.args, node.kwargs), describe)))


def find_refused(
    module: GraphModule, values: Sequence[Any], options: Mapping[str, Any]
) -> list[Node]:
    """At least one node to leave to PyTorch, given that the whole `module` does not load."""
    places = place_nodes(module.graph)
    calls = [n for n in places if places[n] is Place.GPU and n.target is not operator.getitem]
    if len(calls) == 1:
        return calls
    shapes = _Shapes(module)
    shapes.run(*values)

    def loads(part: Sequence[Node]) -> bool:
        items = [user for node in part for user in node.users if user.target is operator.getitem]
        chosen = {*part, *items}
        cutout = cut_out(module, [node for node in places if node in chosen], places)
        try:
            LoadedSegment(cutout.module, [shapes.example(x) for x in cutout.inputs], (), options)
        except RefusedError:
            return False
        return True

    def same_kind(culprits: Sequence[Node]) -> list[Node]:
        kinds = set(map(_kind, culprits))
        return [node for node in calls if _kind(node) in kinds]

    decomposed = {_kind(node): node for node in calls if not supports(str(node.target))}
    if culprits := [node for node in decomposed.values() if not loads([node])]:
        return same_kind(culprits)
    part = calls
    while len(part) > 1:
        first, second = part[: len(part) // 2], part[len(part) // 2 :]
        if not loads(first):
            part = first
        elif not loads(second):
            part = second
        else:
            return first[-1:]  # The halves fail only together, and this node will part them.
    return same_kind(part)
