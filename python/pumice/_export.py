"""From a module to an exported program that has only operators of Pumice's table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dynamo.convert_frame import compile_lock
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from pumice._core import supports
from pumice._free_sizes import free_sizes
from pumice._function import as_module
from pumice._guards import Guards, Recorder, collect
from pumice._loop_operands import pass_integers_as_tensors
from pumice._size_arithmetic import make_savable

_GUARDS = "pumice_guards"


def export_program(
    module: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, dynamic_shapes: Any
) -> ExportedProgram:
    module = as_module(module, args, kwargs)
    args, kwargs = tuple(args), dict(kwargs or {})
    # An export replaces functions of Python and of PyTorch while it runs, so it takes turns with
    # other exports and with torch.compile.
    with compile_lock, free_sizes():
        if not dynamic_shapes:
            return _savable(decompose_missing(torch.export.export(module, args, kwargs)))
        recorder = Recorder()
        with recorder.tracing():
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
        if _needs_decomposing(program):
            with recorder.decomposing():
                program = decompose_missing(program)
    set_guards(program, collect(recorder, module, args, kwargs))
    return _savable(program)


def _savable(program: ExportedProgram) -> ExportedProgram:
    make_savable(program)
    pass_integers_as_tensors(program)
    return program


def guards_of(program: ExportedProgram) -> Guards | None:
    """None unless `export_program` made it, with dynamic shapes."""
    guards: Guards | None = program.graph_module.meta.get(_GUARDS)
    return guards


def set_guards(program: ExportedProgram, guards: Guards) -> None:
    program.graph_module.meta[_GUARDS] = guards


def _calls(program: ExportedProgram) -> Iterator[Any]:
    for graph in program.graph_module.modules():
        if isinstance(graph, torch.fx.GraphModule):
            yield from (node for node in graph.graph.nodes if node.op == "call_function")


def missing_operators(program: ExportedProgram) -> set[OpOverload]:
    # An operator with a side effect is the second argument of a wrapper that orders such calls.
    return {
        op
        for node in _calls(program)
        for op in (node.target, *node.args[1:2])
        if isinstance(op, OpOverload) and not supports(str(op))
    }


def _needs_decomposing(program: ExportedProgram) -> bool:
    """Decomposing also resolves `vmap`, and takes a tensor subclass apart into plain tensors."""
    weights = (*program.state_dict.values(), *program.constants.values())
    return (
        bool(missing_operators(program))
        or any(map(is_traceable_wrapper_subclass, weights))
        or any(node.target.__module__ == "torch._functorch.predispatch" for node in _calls(program))
    )


def decompose_missing(program: ExportedProgram) -> ExportedProgram:
    if not _needs_decomposing(program):
        return program
    core = torch.export.default_decompositions().materialize()
    table = {op: rule for op, rule in core.items() if not supports(str(op))}
    program = program.run_decompositions(table)
    if not missing_operators(program) & decomposition_table.keys():
        return program

    # PyTorch has many more rules. Some end in its own primitives, and an error that names those
    # would help nobody, so the result counts only if it is complete.
    more = {op: rule for op, rule in decomposition_table.items() if not supports(str(op))}
    try:
        further = program.run_decompositions(more | table)
    except (RuntimeError, AssertionError):
        return program
    return program if missing_operators(further) else further
