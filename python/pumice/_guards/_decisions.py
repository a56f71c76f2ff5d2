"""Watches `torch.export` decide things about dynamic sizes, and notes what the graph relies on.

PyTorch's own list of guards does not say who asked, and lacks each decision that it could answer
from an earlier guard or from its assumption that sizes are at least 2. So the decisions themselves
are intercepted here, and the call stack tells the model's from those of PyTorch's operators.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch._subclasses import FakeTensor
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from pumice._guards import _stack
from pumice._guards._size_reads import SizeReads

# A SymPy expression, or a SymPy class and its operands. SymPy takes sizes to be positive, so it
# would turn `n == 0` into False at once.
Formula = Any

_BOOLEAN_METHODS = {
    "eq": sympy.Eq,
    "ne": sympy.Ne,
    "lt": sympy.Lt,
    "le": sympy.Le,
    "gt": sympy.Gt,
    "ge": sympy.Ge,
    "and_": sympy.And,
    "or_": sympy.Or,
    "sym_and": sympy.And,
    "sym_or": sympy.Or,
    "sym_not": sympy.Not,
}


@dataclass(frozen=True)
class Decision:
    """A condition that held for the example."""

    formula: Formula
    # The line of the model that led to it, as in "model.py:12".
    line: str


def _formula(node: SymNode) -> Formula:
    return getattr(node, "_pumice_formula", node.expr)


def _is_general_case(condition: Any) -> bool:
    """Whether it only rules out a special size, as `n != 1` and `n > 0` do."""
    if isinstance(condition, sympy.Ne):
        return True
    return hasattr(condition, "lts") and condition.lts.is_number and bool(condition.lts <= 2)


def _compare(kind: Any, compare: Any, *operands: Any) -> Any:
    result = compare(*operands)
    if isinstance(result, SymNode) and all(isinstance(x, SymNode) for x in operands):
        result._pumice_formula = (kind, *map(_formula, operands))  # type: ignore[attr-defined]
    return result


def _hooked(method: Any, hook: Callable[..., Any]) -> Callable[..., Any]:
    """`method`, which on this thread alone goes through `hook`."""
    thread = threading.get_ident()

    def hooked(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return method(*args, **kwargs)
        return hook(method, *args, **kwargs)

    return hooked


class Recorder(TorchFunctionMode):
    """Collects `decisions`. As a mode, it sees the model's calls and its reads of sizes."""

    def __init__(self) -> None:
        super().__init__()
        # Those that chose what the graph computes.
        self.decisions: list[Decision] = []
        self.shape_env: Any = None
        # By symbol, the range that `dynamic_shapes` gave it, before any guard narrowed it.
        self.declared_ranges: dict[Any, Any] = {}
        self.size_reads = SizeReads()
        self._decomposing = False
        # All that was decided during the model's current call of an operator.
        self._in_call: list[Formula] = []

    @contextmanager
    def tracing(self) -> Iterator[None]:
        with self._intercepting(), self:
            yield

    @contextmanager
    def decomposing(self) -> Iterator[None]:
        # Decompositions read sizes too, where a mode does not see it.
        self.size_reads.mark_all_read()
        self._decomposing = True
        with self._intercepting():
            yield

    @contextmanager
    def _intercepting(self) -> Iterator[None]:
        hooks: list[tuple[type, str, Callable[..., Any]]] = [
            (ShapeEnv, "evaluate_sym_node", self._decide),
            (SymNode, "sym_max", partial(self._pick_extreme, sympy.Ge)),
            (SymNode, "sym_min", partial(self._pick_extreme, sympy.Le)),
            *((SymNode, name, partial(_compare, kind)) for name, kind in _BOOLEAN_METHODS.items()),
        ]
        with ExitStack() as stack:
            for owner, name, hook in hooks:
                stack.enter_context(patch.object(owner, name, _hooked(getattr(owner, name), hook)))
            yield

    def _note_ranges(self, shape_env: Any) -> None:
        self.shape_env = shape_env
        for symbol in shape_env.var_to_sources.keys() - self.declared_ranges.keys():
            self.declared_ranges[symbol] = shape_env.var_to_range.get(symbol)

    def _note(self, shape_env: Any, formula: Formula, frame: FrameType) -> None:
        self._note_ranges(shape_env)
        self.decisions.append(Decision(formula, _stack.model_line(frame)))

    def _decide(self, evaluate: Any, shape_env: Any, node: Any, *args: Any, **kwargs: Any) -> Any:
        self._note_ranges(shape_env)
        expr, formula, guard_count = node.expr, _formula(node), len(shape_env.guards)
        answer = evaluate(shape_env, node, *args, **kwargs)
        if not isinstance(formula, tuple) and not sympy.sympify(expr).free_symbols:
            return answer
        frame, directly = _stack.asker()
        if not node.is_bool():
            # The number itself becomes part of the graph, whoever asked.
            if len(shape_env.guards) > guard_count or _stack.is_model(frame):
                self._note(shape_env, (sympy.Eq, expr, answer), frame)
            return answer
        outcome = expr if answer else sympy.Not(expr)
        is_new = len(shape_env.guards) > guard_count
        written = formula if answer else (sympy.Not, formula)
        self._in_call.append(written)
        if (notes := self._notes_for(outcome, is_new, frame, directly)) is not None:
            notes.append(Decision(written, _stack.model_line(frame)))
        return answer

    def _notes_for(
        self, outcome: Any, is_new: bool, frame: FrameType, directly: bool
    ) -> list[Decision] | None:
        """The list that a decision belongs in, or None if the graph does not rely on it."""
        if directly and _stack.is_model(frame) and not self._decomposing:
            is_shortcut = _is_general_case(outcome) and _stack.is_shortcut(frame)
            return None if is_shortcut else self.decisions
        if "slice" in frame.f_code.co_name and not self._decomposing:
            return self.size_reads.decisions
        # Operators mostly ask how strides lie, or whether a size is 0 or 1.
        about_strides = _stack.module_of(frame).startswith("torch._prims_common")
        if not is_new or about_strides or not outcome.is_Relational or _is_general_case(outcome):
            return None
        if self._is_traced(frame):
            return self.decisions
        return None if outcome.is_Equality else self.size_reads.decisions

    def _is_traced(self, frame: FrameType) -> bool:
        """Whether the code's calls enter the graph, as against its working out a result's shape."""
        callers = _stack.callers(frame)
        if not self._decomposing:
            return all(caller.f_code.co_name != "__torch_dispatch__" for caller in callers)
        is_decomposition = _stack.module_of(frame).startswith(("torch._decomp", "torch._refs"))
        return is_decomposition and FakeTensor.__module__ not in map(_stack.module_of, callers)

    def _pick_extreme(self, beats: Any, pick: Any, a: Any, b: Any) -> Any:
        """`max(n, 1)` is traced as plain `n`, which is a decision too.

        Operators take that maximum for the strides of their results, which decides nothing.
        """
        result = pick(a, b)
        is_decided = result.expr in (a.expr, b.expr) and not self._decomposing
        if is_decided and _stack.is_asked_in_python():
            frame = _stack.caller()
            if _stack.is_model(frame):
                loser = b.expr if result.expr == a.expr else a.expr
                self._note(a.shape_env, (beats, result.expr, loser), frame)
        return result

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(func, "__name__", "")
        subject = args[0] if args else kwargs.get("input")
        if not isinstance(subject, FakeTensor):
            return func(*args, **kwargs)
        if name.startswith("squeeze"):
            self._note_squeeze(subject, args[1:] or kwargs.get("dim"))
        if not name.startswith(("slice", "__getitem__")):
            return func(*args, **kwargs)
        # A repeated slice would take its shape from a cache, and so decide nothing.
        with patch.object(subject.fake_mode, "cache_enabled", False):
            return func(*args, **kwargs)

    def _note_squeeze(self, tensor: torch.Tensor, dims: Any) -> None:
        """The traced result keeps each dynamic dimension, which it should not where that is 1."""
        shape = tensor.shape
        every = dims is None or not shape
        for size in shape if every else [shape[dim] for dim in pytree.tree_leaves(dims)]:
            if isinstance(size, torch.SymInt) and size.node.hint != 1:
                self._note(size.node.shape_env, (sympy.Ne, size.node.expr, 1), _stack.caller())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        call = partial(self._call, func, args, kwargs or {})
        self._in_call.clear()
        try:
            return self.size_reads.follow(func, (args, kwargs), call)
        except Exception:
            # The model may catch this and go on, and has then branched on what the operator asked.
            line = _stack.model_line(_stack.caller())
            self.decisions += [Decision(formula, line) for formula in self._in_call]
            raise
