"""Passes the integers of branches and loops as tensors, as PyTorch cannot save a list of both.

Lowering follows such a tensor back to the size that it was made of, so only an integer that a loop
carries costs a read from the GPU.
"""

import operator
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

aten = torch.ops.aten

_CONTROL_FLOW = ("cond", "while_loop", "scan", "map_impl")


def _value(operand: Any) -> Any:
    return operand.meta.get("val") if isinstance(operand, Node) else operand


def _is_integer(operand: Any) -> bool:
    return type(_value(operand)) in (int, torch.SymInt)


def _as_tensor(operand: Any, user: Node, traced: torch.Tensor) -> Node:
    with user.graph.inserting_before(user):
        node = user.graph.call_function(
            aten.scalar_tensor.default, (operand,), {"dtype": torch.int64}
        )
    node.meta["val"] = traced
    return node


def _unwrap_input(placeholder: Node, traced: torch.Tensor) -> None:
    """Makes a tensor of an integer input, and gives its users that tensor's element."""
    graph = placeholder.graph
    with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
        item = graph.call_function(aten.item.default, (placeholder,))
    item.meta["val"], placeholder.meta["val"] = placeholder.meta["val"], traced
    placeholder.replace_all_uses_with(item, lambda user: user is not item)


def _unwrap_result(result: Node, traced: torch.Tensor) -> None:
    """The node stays the integer, as the program's signature may name it."""
    with result.graph.inserting_before(result):
        tensor = result.graph.call_function(operator.getitem, result.args)
    tensor.meta["val"] = traced
    result.target, result.args = aten.item.default, (tensor,)


def _carry_as_tensor(loop: Node, body: GraphModule, place: int, traced: torch.Tensor) -> None:
    output = body.graph.output_node()
    results = list(pytree.tree_leaves(output.args))
    results[place] = _as_tensor(results[place], output, traced)
    output.args = (tuple(results),)
    loop.meta["val"] = tuple(traced if i == place else x for i, x in enumerate(loop.meta["val"]))
    for user in list(loop.users):
        if user.target is operator.getitem and user.args[1] == place:
            _unwrap_result(user, traced)


def _rewrite(module: GraphModule, call: Node) -> None:
    lists = {i: list(x) for i, x in enumerate(call.args) if isinstance(x, list | tuple)}
    places = [(i, k) for i, operands in lists.items() for k in range(len(operands))]
    values = [_value(lists[i][k]) for i, k in places]
    like = next((x for x in values if isinstance(x, torch.Tensor)), None)
    if like is None or not any(map(_is_integer, values)):
        return
    names = [x.target for x in call.args if isinstance(x, Node) and x.op == "get_attr"]
    bodies: list[Any] = [module.get_submodule(str(name)) for name in names]
    for place, (i, k) in enumerate(places):
        if not _is_integer(lists[i][k]):
            continue
        traced = like.new_zeros((), dtype=torch.int64)
        lists[i][k] = _as_tensor(lists[i][k], call, traced)
        for body in bodies:
            _unwrap_input(body.graph.find_nodes(op="placeholder")[place], traced)
        if call.target is torch.ops.higher_order.while_loop and i == min(lists):
            _carry_as_tensor(call, bodies[-1], place, traced)
    call.args = tuple(tuple(lists[i]) if i in lists else x for i, x in enumerate(call.args))
    for changed in (module, *bodies):
        changed.recompile()


def pass_integers_as_tensors(program: ExportedProgram) -> None:
    for module in program.graph_module.modules():
        if not isinstance(module, GraphModule):
            continue
        for node in list(module.graph.nodes):
            if isinstance(node.target, HigherOrderOperator) and node.target.name() in _CONTROL_FLOW:
                _rewrite(module, node)
