"""From the modules of a language model to exported programs."""

import dataclasses
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.fx import Node
from tqdm.auto import tqdm

from pumice._core import UnsupportedError
from pumice._export import export_program, guards_of, missing_operators, set_guards
from pumice._guards import Guard, Size
from pumice.llm._decoder import Decoder, Encoding

aten = torch.ops.aten


@contextmanager
def _progress(module: torch.nn.Module) -> Iterator[None]:
    layers = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
    with ExitStack() as stack:
        bar = stack.enter_context(
            tqdm(desc="Tracing", total=len(layers), unit=" layers", disable=None)
        )

        def count(*_: object) -> None:
            bar.update()

        for layer in layers:
            stack.enter_context(layer.register_forward_hook(count))
        yield
        # Each method runs only its own layers.
        bar.total = bar.n


def _items(program: ExportedProgram) -> list[Node]:
    return [node for node in program.graph.nodes if node.target is aten.item.default]


def _explain(condition: Node, message: str) -> None:
    for assertion in list(condition.users):
        if assertion.target is aten._assert_scalar.default:
            assertion.update_arg(1, message)


def _allow_last_position(program: ExportedProgram, max_tokens: int) -> None:
    """Tracing takes the count of tokens to be 2 or more, so it bounds the position too tightly."""
    position = _items(program)[0]
    for bound in list(position.users):
        if bound.target is operator.le and bound.args == (position, max_tokens - 2):
            bound.args = position, max_tokens - 1
            _explain(bound, f"the position must be below {max_tokens}")
    program.graph_module.recompile()


def _allow_one(program: ExportedProgram, sizes: Sequence[Size], most: int) -> None:
    """Drops the guards that only tell one token, or one image, from several.

    Such a branch is a shortcut, which must give what the general code would.
    """

    def can_fail(guard: Guard) -> bool:
        return not all(guard.holds(dict.fromkeys(sizes, n)) for n in range(2, most + 1))

    def is_shortcut(guard: Guard) -> bool:
        return sum(size.code() in guard.condition for size in sizes) == 1 and not can_fail(guard)

    if guards := guards_of(program):
        branches = tuple(guard for guard in guards.branches if not is_shortcut(guard))
        set_guards(program, dataclasses.replace(guards, branches=branches))


def _trace(
    module: torch.nn.Module, example: Sequence[Any], shapes: Sequence[dict[int, Any]], most: int
) -> ExportedProgram:
    with _progress(module):
        program = export_program(module, example, None, tuple(shapes) if any(shapes) else None)
    if missing := missing_operators(program):
        raise UnsupportedError(f"unsupported operators: {', '.join(sorted(map(str, missing)))}")
    _allow_one(program, [Size(i, dim) for i, dims in enumerate(shapes) for dim in dims], most)
    # Traces name the folders of the machine that made the file.
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)
    return program


def _require_every_count(program: ExportedProgram, most: int) -> None:
    """PyTorch would refuse a guard that it cannot prove, even one that never fails."""
    guards = guards_of(program)
    for guard in (*guards.ranges, *guards.operators, *guards.branches) if guards else ():
        if not all(guard.holds({Size(0, 1): count}) for count in range(1, most + 1)):
            raise UnsupportedError(f"its code requires {guard.description}")


def trace_step(decoder: Decoder) -> ExportedProgram:
    most = decoder.cache.longest_call
    example = torch.zeros(1, min(most, 2), dtype=torch.int64), torch.tensor(0), torch.tensor(0)
    count = {1: Dim.DYNAMIC(min=1, max=most)} if most > 1 else {}
    program = _trace(decoder, example, (count, {}, {}), most)
    _require_every_count(program, most)
    _allow_last_position(program, decoder.cache.max_tokens)
    return program


def trace_encode(encoding: Encoding, max_tokens: int) -> ExportedProgram:
    source = encoding.source
    shapes = [source.dynamic_shapes.get(name, {}) for name in source.examples]
    program = _trace(encoding, list(source.examples.values()), shapes, max_tokens)
    if source.mismatch:
        for condition in list(_items(program)[-1].users):
            _explain(condition, source.mismatch)
        program.graph_module.recompile()
    return program
