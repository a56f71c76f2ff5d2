"""Tells from the call stack whether the model or one of PyTorch's operators is asking."""

import os
import sys
from collections.abc import Iterator
from types import FrameType

_HERE = (__name__, "pumice._guards._decisions", "pumice._guards._size_reads")
_SYM_NODE = "torch.fx.experimental.sym_node"
# The modules between `if n > 1` or `max(n, 1)` and the code that answers it.
_SYMBOLIC_MODULES = {
    "torch",
    "torch.fx.experimental.symbolic_shapes",
    "torch._export.non_strict_utils",
    _SYM_NODE,
}
# The parts of PyTorch that are models like any other, and not operators.
_MODEL_PACKAGES = (
    "torch.nn.",
    "torch.ao.nn.",
    "torch.distributions.",
    "torch.functional",
    "torch.fx.interpreter",
)
# These functions of transformers have a shortcut for one token or a batch of one. Their general
# branch gives the same result there.
_SHORTCUTS = {
    "_preprocess_mask_arguments",
    "create_causal_mask",
    "create_chunked_causal_mask",
    "create_sliding_window_causal_mask",
    "sdpa_attention_forward",
    "to_4d",
    "to_causal_4d",
}


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_model(frame: FrameType) -> bool:
    module = module_of(frame)
    if module in _HERE or frame.f_code.co_name == "__torch_function__":
        return False
    return module.partition(".")[0] != "torch" or module.startswith(_MODEL_PACKAGES)


def asker() -> tuple[FrameType, bool]:
    """The code that is asking about a size, and whether it is itself doing so.

    If not, it has called an operator written in C++, which goes straight to the SymNode.
    """
    entry = ""
    for frame in callers(sys._getframe()):
        module = module_of(frame)
        is_mode = frame.f_code.co_name == "__torch_function__"
        if is_mode or (module not in _HERE and module not in _SYMBOLIC_MODULES):
            break
        entry = module
    return frame, entry not in (*_HERE, _SYM_NODE) and not is_mode


def is_asked_in_python() -> bool:
    """Python's arithmetic reaches a SymNode through its module, and an operator's C++ directly."""
    modules = map(module_of, callers(sys._getframe()))
    return next(module for module in modules if module not in _HERE) == _SYM_NODE


def model_line(frame: FrameType) -> str:
    frame = next(filter(is_model, callers(frame)), frame)
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def is_shortcut(frame: FrameType) -> bool:
    if not module_of(frame).startswith("transformers.") or frame.f_code.co_name not in _SHORTCUTS:
        return False
    # Without a mask, one query attends to every key, but the general branch gives it the first.
    local = frame.f_locals
    causal = local.get("attention_mask") is None and local.get("is_causal") is True
    return not causal or str(local.get("q_length", "q")) == str(local.get("kv_length", "kv"))


def caller() -> FrameType:
    """The code that called the function of PyTorch at hand, which modes may have handed on."""
    between = {*_HERE, *_SYMBOLIC_MODULES, "torch.overrides"}
    return next(
        frame
        for frame in callers(sys._getframe())
        if frame.f_code.co_name != "__torch_function__" and module_of(frame) not in between
    )
