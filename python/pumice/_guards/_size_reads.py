"""Follows an operator's decision about a size, to see whether the model ever reads that size.

Whether `x[:8]` is cut short is such a decision. Pumice works out the slice's length anew at each
call, but `x[:8].shape[0]` is traced as the number 8.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from pumice._guards import _stack


def _reads_sizes(function: Any) -> bool:
    names = {"shape", "size", "numel", "nelement", "sym_size", "sym_numel"}
    if code := getattr(function, "__code__", None):
        return not names.isdisjoint(code.co_names)
    # A property arrives as its descriptor's `__get__`.
    named = function.__self__ if function.__name__ == "__get__" else function
    return named.__name__.partition(".")[0] in names


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class SizeReads:
    def __init__(self) -> None:
        # The caller appends to it, during `follow`.
        self.decisions: list[Any] = []
        # By tensor, the indices of the decisions that its sizes may depend on.
        self._depends_on: Any = WeakIdKeyDictionary()
        self._read: set[int] = set()

    def follow(self, function: Any, arguments: Any, call: Callable[[], Any]) -> Any:
        """Makes the model's `call` of `function`, whose results depend on all that went in."""
        first = len(self.decisions)
        result = call()
        if not self.decisions:
            return result
        inherited = {i for x in _tensors(arguments) for i in self._depends_on.get(x, ())}
        if inherited and _reads_sizes(function) and _stack.is_model(_stack.caller()):
            self._read |= inherited
        if unread := (inherited | set(range(first, len(self.decisions)))) - self._read:
            for tensor in _tensors(result):
                self._depends_on[tensor] = unread
        return result

    def mark_all_read(self) -> None:
        self._read = set(range(len(self.decisions)))

    def read_decisions(self) -> list[Any]:
        return [self.decisions[index] for index in sorted(self._read)]
