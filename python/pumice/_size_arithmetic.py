"""Rewrites the functions of sizes that PyTorch traces but cannot save, such as `math.ceil`."""

import builtins
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

# A function and its arguments.
_Call = tuple[Callable[..., Any], tuple[Any, ...]]


def _insert(function: Callable[..., Any], first: Node, *others: Any) -> Node:
    node = first.graph.call_function(function, (first, *others))
    node.meta["val"] = function(*torch.fx.map_arg(node.args, lambda x: x.meta["val"]))
    return node


def _is_integer_quotient(x: Node) -> bool:
    """Those are rounded without floats, so that the library can bound the sizes made of them."""
    operands = torch.fx.map_arg(x.args, lambda node: node.meta["val"])
    return x.target is operator.truediv and all(isinstance(k, int | torch.SymInt) for k in operands)


def _floor(x: Node) -> _Call:
    if _is_integer_quotient(x):
        return operator.floordiv, x.args
    whole = _insert(math.trunc, x)
    return torch.sym_ite, (_insert(operator.lt, x, whole), _insert(operator.sub, whole, 1), whole)


def _ceil(x: Node) -> _Call:
    if _is_integer_quotient(x) and isinstance(divisor := x.args[1], int) and divisor > 0:
        return operator.floordiv, (
            _insert(operator.add, x.all_input_nodes[0], divisor - 1),
            divisor,
        )
    whole = _insert(math.trunc, x)
    return torch.sym_ite, (_insert(operator.gt, x, whole), _insert(operator.add, whole, 1), whole)


def _round(x: Node) -> _Call:
    """As in Python, a half goes to the even neighbour."""
    below = x.graph.call_function(*_floor(x))
    below.meta["val"] = math.floor(x.meta["val"])
    rest = _insert(operator.sub, x, below)
    is_odd = _insert(operator.eq, _insert(operator.mod, below, 2), 1)
    is_odd_half = _insert(operator.and_, is_odd, _insert(operator.ge, rest, 0.5))
    goes_up = _insert(operator.or_, _insert(operator.gt, rest, 0.5), is_odd_half)
    return torch.sym_ite, (goes_up, _insert(operator.add, below, 1), below)


def _abs(x: Node) -> _Call:
    return torch.sym_max, (x, _insert(operator.neg, x))


def _sum(total: Node) -> _Call:
    terms: Any = total.args[0]
    first, *others = sorted(terms, key=lambda term: not isinstance(term, Node))
    with total.graph.inserting_before(total):
        for term in others:
            first = _insert(operator.add, first, term)
    return operator.add, (first, 0)


_REWRITES: dict[Any, Callable[[Node], _Call]] = {
    math.floor: _floor,
    math.ceil: _ceil,
    builtins.round: _round,
    operator.abs: _abs,
}


def make_savable(program: ExportedProgram) -> None:
    """Each node keeps its name and its traced value, which the rest of the program refers to."""
    for module in program.graph_module.modules():
        if not isinstance(module, GraphModule):
            continue
        # `round` has its digits as a second argument, which is None for a whole number.
        nodes = [
            x for x in module.graph.nodes if x.target in _REWRITES and x.args[1:] in [(), (None,)]
        ]
        for node in nodes:
            with module.graph.inserting_before(node):
                node.target, node.args = _REWRITES[node.target](node.args[0])
        sums = module.graph.find_nodes(op="call_function", target=torch.sym_sum)
        for node in sums:
            node.target, node.args = _sum(node)
        if nodes or sums:
            module.recompile()
