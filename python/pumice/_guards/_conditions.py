"""Turns the decisions of an export into conditions that Python and the library can check."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any, NamedTuple

import sympy
import torch
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._export.non_strict_utils import key_path_to_source, make_sourced_prefixes
from torch.utils import _pytree as pytree
from torch.utils._sympy.functions import FloorDiv, Min
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from pumice._guards._decisions import Decision, Formula, Recorder

# What src/formats/pt2/guards.cpp reads, beside numbers, symbols and relations.
_READABLE = {
    *("Add", "Mul", "FloorDiv", "CleanDiv", "Mod", "PythonMod", "Max", "Min", "PowByNatural"),
    *("Pow", "IntTrueDiv", "FloatTrueDiv", "ToFloat", "FloorToInt", "CeilToInt", "TruncToInt"),
    *("RoundToInt", "And", "Or", "Not"),
}
_SIZE_CODE = re.compile(r"L\['flat_args'\]\[(\d+)\](?:\.size\(\)\[(\d+)\])?")


class Size(NamedTuple):
    """A dimension of one of the flattened inputs. Without `dim`, the input is itself an integer."""

    input: int
    dim: int | None = None

    def code(self) -> str:
        """As PyTorch spells it in a file's guards."""
        return f"L['flat_args'][{self.input}]{'' if self.dim is None else f'.size()[{self.dim}]'}"


@dataclass(frozen=True)
class Guard:
    # A Python expression over `Size.code`s.
    condition: str
    # The same for a person, with the inputs' names.
    description: str = ""

    @cached_property
    def _compiled(self) -> CodeType:
        return compile(_SIZE_CODE.sub(_lookup, self.condition), "<guard>", "eval")

    def holds(self, sizes: Mapping[Size, int]) -> bool:
        try:
            return bool(eval(self._compiled, {"sizes": sizes, "math": math, "torch": torch}))
        except ZeroDivisionError:
            return False


def _lookup(match: re.Match[str]) -> str:
    return f"sizes[{match[1]}, {match[2]}]"


@dataclass(frozen=True)
class Guards:
    # What the model's code decided, or read from a tensor. Other sizes need another graph.
    branches: tuple[Guard, ...] = ()
    # What operators took for granted in the graph's sizes: equalities, and inputs not being empty.
    operators: tuple[Guard, ...] = ()
    # Where guards have narrowed a size's range. The file holds these as the ranges of its symbols.
    ranges: tuple[Guard, ...] = ()

    def hold(self, sizes: Mapping[Size, int]) -> bool:
        return all(g.holds(sizes) for g in (*self.ranges, *self.operators, *self.branches))


class _Printer(PythonPrinter):
    def _print_Float(self, expr: Any) -> str:
        # SymPy would round to 15 digits, and the library wants a point before an exponent.
        text = repr(float(expr))
        return f"{float(expr):.17e}" if "e" in text else text


class _Inputs:
    """Rewrites PyTorch's symbols as the sizes of inputs, which may be 0 or 1."""

    def __init__(
        self, recorder: Recorder, module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any]
    ) -> None:
        leaves = pytree.tree_flatten_with_path((args, kwargs))[0]
        prefixes = make_sourced_prefixes(module, args, kwargs)
        sources = [key_path_to_source(path, prefixes) for path, _ in leaves]
        self._names = [re.sub(r"^L\['(.*?)'\]", r"\1", source.name) for source in sources]
        self.symbols: dict[Any, Any] = {}
        self._ranges: dict[Any, Any] = {}
        self._example: dict[Size, int] = {}
        self._pins: dict[Any, Any] = {}
        for old, origins in recorder.shape_env.var_to_sources.items():
            if not origins or (size := _size_at(origins[0], sources)) is None:
                continue
            sign = {} if size.dim is None else {"nonnegative": True}
            new = self.symbols[old] = sympy.Symbol(size.code(), integer=True, **sign)
            declared = recorder.declared_ranges.get(old) or recorder.shape_env.var_to_range[old]
            self._ranges[new] = _enforced(declared)
            leaf = leaves[size.input][1]
            self._example[size] = leaf if size.dim is None else leaf.shape[size.dim]
            self._pins[new] = sympy.Eq(new, self._example[size])

    def guards(self, formula: Formula, line: str = "") -> Iterator[Guard]:
        """None for what cannot fail, or is about data, which the graph's own assertions check."""
        if not _free_symbols(formula) <= self.symbols.keys():
            return
        condition = self._build(formula)
        if not _is_readable(condition):
            yield from self._pinned(condition, line)
        elif bound_sympy(condition, self._ranges).lower is not sympy.true:
            guard = self._printed(condition, line)
            # PyTorch rearranges floats, which may round differently.
            yield from [guard] if guard.holds(self._example) else self._pinned(condition, line)

    def holds_unless_empty(self, formula: Formula) -> bool:
        if not _free_symbols(formula) <= self.symbols.keys():
            return False
        ranges = {
            symbol: bounds & ValueRanges(1, int_oo) if symbol.is_nonnegative else bounds
            for symbol, bounds in self._ranges.items()
        }
        condition = self._build(formula)
        return _is_readable(condition) and bound_sympy(condition, ranges).lower is sympy.true

    def _printed(self, condition: Any, line: str = "") -> Guard:
        def name(match: re.Match[str]) -> str:
            return self._names[int(match[1])] + (f".size()[{match[2]}]" if match[2] else "")

        text = _Printer().doprint(condition)
        return Guard(text, _SIZE_CODE.sub(name, text) + (f" ({line})" if line else ""))

    def _pinned(self, condition: Any, line: str) -> list[Guard]:
        """Stands in for a condition that cannot be checked: its sizes are as in the example."""
        symbols = sorted(condition.free_symbols, key=str)
        return [self._printed(self._pins[symbol], line) for symbol in symbols]

    def _build(self, formula: Formula) -> Any:
        if isinstance(formula, tuple):
            return formula[0](*map(self._build, formula[1:]))
        return sympy.sympify(formula).xreplace(self.symbols)


def _size_at(origin: Any, sources: Sequence[Any]) -> Size | None:
    dim = None
    if isinstance(origin, TensorPropertySource) and origin.prop is TensorProperty.SIZE:
        origin, dim = origin.base, origin.idx
    return Size(sources.index(origin), dim) if origin in sources else None


def _enforced(bounds: Any) -> Any:
    """A lower bound of 2 or less is only PyTorch's assumption, so a loaded model ignores it."""
    return ValueRanges(bounds.lower if bounds.lower > 2 else min(bounds.lower, 0), bounds.upper)


def _free_symbols(formula: Formula) -> set[Any]:
    if isinstance(formula, tuple):
        return set().union(*map(_free_symbols, formula[1:]))
    return set(sympy.sympify(formula).free_symbols)


def _is_readable(condition: Any) -> bool:
    return all(
        part.is_Atom or part.is_Relational or type(part).__name__ in _READABLE
        for part in sympy.preorder_traversal(condition)
    )


def _equalities(shape_env: Any) -> Iterator[Any]:
    """One over a quotient or a minimum simplifies nothing, and Pumice's operators check it."""
    for guard in shape_env.guards:
        for part in sympy.And.make_args(guard.expr):
            if isinstance(part, sympy.Eq) and not part.has(FloorDiv, Min):
                yield part


def _bounds(shape_env: Any, symbols: Iterable[Any]) -> Iterator[Formula]:
    for symbol in symbols:
        bounds = _enforced(shape_env.var_to_range[symbol])
        for bound, relation in ((bounds.lower, sympy.Ge), (bounds.upper, sympy.Le)):
            if bound.is_Integer:
                yield relation, symbol, bound


def _distinct(inputs: _Inputs, lines: Mapping[Formula, str]) -> tuple[Guard, ...]:
    first: dict[str, Guard] = {}
    for formula, line in lines.items():
        for guard in inputs.guards(formula, line):
            first.setdefault(guard.condition, guard)
    return tuple(first.values())


def _first_lines(decisions: Sequence[Decision]) -> dict[Formula, str]:
    """Every layer of a model repeats the same decisions."""
    lines: dict[Formula, str] = {}
    for decision in decisions:
        lines.setdefault(decision.formula, decision.line)
    return lines


def collect(
    recorder: Recorder, module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any]
) -> Guards:
    """The guards of the export that `recorder` watched."""
    if recorder.shape_env is None:
        return Guards()
    inputs = _Inputs(recorder, module, args, kwargs)
    branches = _first_lines(recorder.decisions)
    operators = dict.fromkeys(_equalities(recorder.shape_env), "")
    for formula, line in _first_lines(recorder.size_reads.read_decisions()).items():
        (operators if inputs.holds_unless_empty(formula) else branches).setdefault(formula, line)
    ranges = dict.fromkeys(_bounds(recorder.shape_env, inputs.symbols), "")
    return Guards(*(_distinct(inputs, lines) for lines in (branches, operators, ranges)))
