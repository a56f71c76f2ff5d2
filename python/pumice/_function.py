"""Makes a module of a plain function, since `torch.export` takes only modules."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pumice._core import InputError


def global_names(code: CodeType) -> Iterator[str]:
    """The names that `code` may look up among its globals, in nested functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from global_names(constant)


def closure_values(function: FunctionType) -> dict[str, Any]:
    """By name, the variables of enclosing functions that are set."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def _captured(function: Any) -> Iterator[tuple[str, Any]]:
    """The values that a function brings along, each with a name for it."""
    if isinstance(function, torch.nn.Module):
        yield "module", function
    elif isinstance(function, functools.partial):
        yield from _captured(function.func)
        yield from (("argument", value) for value in function.args)
        yield from function.keywords.items()
    elif inspect.ismethod(function):
        yield "module", function.__self__
        yield from _captured(function.__func__)
    elif isinstance(function, FunctionType):
        yield from closure_values(function).items()
        known = function.__globals__
        yield from (
            (name, known[name]) for name in global_names(function.__code__) if name in known
        )
        if hasattr(function, "__wrapped__"):
            yield from _captured(function.__wrapped__)


def _signature(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> inspect.Signature:
    try:
        if not isinstance(function, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
            return inspect.signature(function)
    except ValueError:
        pass
    # A built-in such as torch.relu has none, so it takes what the example gives.
    names = ["input"] if len(args) == 1 else [f"input_{i}" for i in range(len(args))]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind) for name in (*names, *kwargs)])


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any], signature: inspect.Signature) -> None:
        super().__init__()

        def forward(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        # It gives the inputs their names, in the file and in `dynamic_shapes`.
        forward.__signature__ = signature  # type: ignore[attr-defined]
        self.forward = forward
        # As submodules, their weights have names and their buffers are state.
        for name, value in _captured(function):
            for leaf in pytree.tree_leaves(value):
                if isinstance(leaf, torch.nn.Module) and leaf not in self.modules():
                    self.add_module(self._free_name(name), leaf)

    def _free_name(self, name: str) -> str:
        names = itertools.chain([name], (f"{name}_{i}" for i in itertools.count(1)))
        return next(name for name in names if not hasattr(self, name))


def as_module(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> torch.nn.Module:
    """Checks the model and its example, which come from the caller."""
    if not callable(model) or isinstance(model, type):
        raise InputError(
            f"the model must be a torch.nn.Module or a function, not a {type(model).__name__}"
        )
    if not isinstance(args, tuple | list):
        raise InputError("the example inputs must be a tuple, as in (x,)")
    if isinstance(model, torch.nn.Module):
        return model
    return _Function(model, _signature(model, args, kwargs or {}))
