"""From a module to an exported program that has only operators of Pumice's table."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.export import ExportedProgram

from pumice._core import InputError, supports
from pumice._files import can_replace, draft_of, reporting_failure


def export_program(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
) -> ExportedProgram:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not a {type(module).__name__}")
    if not isinstance(args, tuple | list):
        raise InputError("the example inputs must be a tuple, as in (x,)")
    program = torch.export.export(
        module, tuple(args), dict(kwargs or {}), dynamic_shapes=dynamic_shapes
    )
    return decompose_missing(program)


def missing_operators(program: ExportedProgram) -> set[OpOverload]:
    return {
        node.target
        for graph in program.graph_module.modules()
        if isinstance(graph, torch.fx.GraphModule)
        for node in graph.graph.nodes
        if isinstance(node.target, OpOverload) and not supports(str(node.target))
    }


def decompose_missing(program: ExportedProgram) -> ExportedProgram:
    if not missing_operators(program):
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


def save(program: ExportedProgram, path: str | os.PathLike[str]) -> None:
    place = draft_of(path) if can_replace(path) else nullcontext(Path(path))
    with reporting_failure(path), place as target, target.open("wb") as file:
        torch.export.save(program, file)


@contextmanager
def saved(program: ExportedProgram) -> Iterator[Path]:
    """A temporary file of `program`. A model loaded from it keeps its own mapping."""
    with tempfile.TemporaryDirectory(prefix="pumice-", ignore_cleanup_errors=True) as folder:
        path = Path(folder) / "model.pt2"
        save(program, path)
        yield path
