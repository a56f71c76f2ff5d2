"""Warnings about what does not run on the GPU, each given once for a call of torch.compile."""

import warnings
import weakref
from collections.abc import Iterable

from torch._dynamo.symbolic_convert import InstructionTranslator


class Notices:
    def __init__(self) -> None:
        self._said: set[str] = set()
        self._operators: set[str] = set()
        self._waiting: set[str] = set()

    def warn(self, text: str, detail: str = "") -> None:
        if text not in self._said:
            self._said.add(text)
            warnings.warn(f"{text}, {detail}" if detail else text, stacklevel=2)

    def stayed_behind(self, operators: Iterable[str]) -> None:
        """Collects names for `flush`, so that one warning lists all that a call finds."""
        self._waiting.update(name for name in operators if name not in self._operators)

    def flush(self) -> None:
        if self._waiting:
            names, self._waiting = self._waiting, set()
            self._operators |= names
            self.warn(f"Pumice leaves these operators to PyTorch: {', '.join(sorted(names))}")


_by_compiler: weakref.WeakKeyDictionary[object, Notices] = weakref.WeakKeyDictionary()


def current_notices() -> Notices:
    """Those of the function being compiled, shared across its graph breaks and recompilations."""
    # torch.compile wraps the backend anew each time it is called.
    compiler = InstructionTranslator.current_tx().output.compiler_fn
    return _by_compiler.setdefault(compiler, Notices())
