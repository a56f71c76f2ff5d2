"""Cuts a graph into segments for the GPU, and a host graph that calls them."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from pumice._dynamo.placement import Place, writes_in_place

Places = Mapping[Node, Place]


def mark_weight(placeholder: Node) -> None:
    """Says that an input is expected to stay the same from call to call."""
    placeholder.meta["pumice_weight"] = True


def is_weight(placeholder: Node) -> bool:
    return "pumice_weight" in placeholder.meta


@dataclass
class Cutout:
    """Some nodes as a graph of their own, with the nodes that its inputs and outputs stand for."""

    module: GraphModule
    inputs: list[Node]
    outputs: list[Node]


def partition(
    module: GraphModule, places: Places, make_segment: Callable[[GraphModule], torch.nn.Module]
) -> GraphModule:
    """The graph with a call of a segment in place of each stretch of GPU nodes."""
    host, copies = Graph(), dict[Node, Node]()
    attributes = _attributes(module, module.graph.nodes)

    def on_host(node: Node) -> Node:
        if node not in copies:
            copies[node] = host.node_copy(node, on_host)
        return copies[node]

    for number, step in enumerate(_schedule(module.graph, places)):
        if isinstance(step, Node):
            on_host(step)
            continue
        cutout, name = cut_out(module, step, places), f"segment{number}"
        attributes[name] = make_segment(cutout.module)
        results = host.call_module(name, tuple(map(on_host, cutout.inputs)))
        for index, node in enumerate(cutout.outputs):
            copies[node] = host.call_function(operator.getitem, (results, index))
    return GraphModule(attributes, host)


def _schedule(graph: Graph, places: Places) -> list[Node | list[Node]]:
    """Host nodes and segments in the order to run them.

    Host nodes keep their order, and with it that of random numbers and side effects. One that
    needs a result of the growing segment waits until after it, so the segment has to end only
    where the GPU in turn needs that node.
    """
    steps: list[Node | list[Node]] = []
    segment: dict[Node, None] = {}
    waiting: dict[Node, None] = {}

    def end_segment() -> None:
        steps.extend([list(segment), *waiting] if segment else [])
        segment.clear()
        waiting.clear()

    for node in graph.nodes:
        if places[node] is Place.EITHER:
            continue
        sources = _sources(node, places)
        if places[node] is Place.GPU:
            if any(source in waiting for source in sources):
                end_segment()
            segment[node] = None
        elif writes_in_place(node) or node.op == "output":
            end_segment()
            steps.append(node)
        elif waiting or any(source in segment for source in sources):
            waiting[node] = None
        else:
            steps.append(node)
    return steps


def _reach(
    nodes: Iterable[Node], step: Callable[[Node], Iterable[Node]], places: Places
) -> list[Node]:
    """The nodes one step away, looking through those that either side makes for itself."""
    found, stack = dict[Node, None](), [x for node in nodes for x in step(node)][::-1]
    while stack:
        node = stack.pop()
        if node not in found:
            found[node] = None
            stack.extend(step(node) if places[node] is Place.EITHER else ())
    return [node for node in found if places[node] is not Place.EITHER]


def _sources(node: Node, places: Places) -> list[Node]:
    return _reach([node], lambda x: x.all_input_nodes, places)


def _tensor_operands(node: Node) -> list[Node]:
    return [x for x in node.all_input_nodes if not isinstance(x.meta.get("val"), torch.SymInt)]


def _formula(value: Any) -> Any:
    return value.node.expr if isinstance(value, torch.SymInt) else None


def cut_out(module: GraphModule, members: Sequence[Node], places: Places) -> Cutout:
    inside, graph = set(members), Graph()
    copies: dict[Node, Node] = {}
    inputs: list[Node] = []
    # A size is read from a tensor that has it, so that the export sees how the two are related.
    sizes: dict[Any, tuple[Node, int]] = {}

    def add_input(node: Node) -> Node:
        with graph.inserting_after(copies[inputs[-1]]) if inputs else graph.inserting_before():
            copies[node] = graph.placeholder(node.name)
        copies[node].meta = dict(node.meta)
        inputs.append(node)
        return note_sizes(copies[node])

    def note_sizes(copy: Node) -> Node:
        for dimension, size in enumerate(getattr(copy.meta.get("val"), "shape", ())):
            if isinstance(size, torch.SymInt):
                sizes.setdefault(_formula(size), (copy, dimension))
        return copy

    def fetch(node: Node) -> Node:
        if node in copies:
            return copies[node]
        if source := sizes.get(_formula(node.meta.get("val"))):
            copies[node] = graph.call_function(torch.ops.aten.sym_size.int, source)
            copies[node].meta["val"] = node.meta["val"]
        elif node in inside or (
            places[node] is Place.EITHER and node.target is not torch.ops.aten.sym_size.int
        ):
            copies[node] = note_sizes(graph.node_copy(node, fetch))
        else:
            add_input(node)
        return copies[node]

    for node in _reach(members, _tensor_operands, places):
        if node not in inside:
            add_input(node)
    for node in members:
        fetch(node)
    outputs = [
        node for node in members if not inside.issuperset(_reach([node], lambda x: x.users, places))
    ]
    graph.output([copies[node] for node in outputs])
    return Cutout(GraphModule(_attributes(module, graph.nodes), graph), inputs, outputs)


def _attributes(module: GraphModule, nodes: Iterable[Node]) -> dict[str, Any]:
    names = [str(node.target) for node in nodes if node.op == "get_attr"]
    return {name: operator.attrgetter(name)(module) for name in names}
