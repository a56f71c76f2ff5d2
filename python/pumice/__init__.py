"""Runs PyTorch models on any Vulkan GPU.

`load`, `load_methods` and `tensor` need only NumPy. The others import torch when called.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

from pumice._core import (
    Call,
    CancelledError,
    DeviceError,
    Error,
    FormatError,
    InputError,
    Model,
    Tensor,
    UnsupportedError,
    tensor,
)
from pumice._core import load_methods as _load_methods
from pumice._core import version as _version

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from pumice._compare import Comparison

    ModelFile = str | os.PathLike[str] | Buffer | IO[bytes]

__all__ = [
    "Call",
    "CancelledError",
    "DeviceError",
    "Error",
    "FormatError",
    "InputError",
    "Model",
    "Tensor",
    "UnsupportedError",
    "compare",
    "compile",
    "export",
    "export_methods",
    "load",
    "load_methods",
    "tensor",
]
__version__ = _version()


def load(path: ModelFile, **options: Any) -> Model:
    """Loads a .pt2 or .pte file. Call the result with inputs by position or by name.

    `path` may also be the file's contents, as bytes or the like, or a file open for reading.

    Options, with the default first:
        device: the best one, an index, or part of a name
        precision: "model", "fp16", "fast"
        storage: "auto", "buffer", "texture"
        packing: "auto", "width", "height", "channels"
        tier: "auto", "baseline", "subgroup", "matrix", "matrix2"
        limits: "device", "minimum"
        fuse: True, False
        tune: False; True times the candidate kernels now, and keeps the fastest for later loads
        tune_seconds: 50; about how long that may take
        guards: "warn", "strict": what a failed guard of unknown origin does
        seed: fresh at each load; else an integer, for a model that draws random numbers
        method: "forward" or the only one; else which of the file's methods to load
        shaders: none; else a folder that `pumice shaders` wrote, to take the shaders from
        cache: the platform's folder; else a folder for compiled shaders and tunings, or "off"
        on_progress: none; else a function of (stage, done, total), which cancels by returning False
    """
    return Model(path, **options)


def load_methods(path: ModelFile, **options: Any) -> dict[str, Model]:
    """Loads every method of a .pt2 or .pte file. They share their weights and their state.

    The options are those of `load`, but for `method`.
    """
    return _load_methods(path, **options)


def export(
    module: Callable[..., Any],
    args: Sequence[Any],
    path: str | os.PathLike[str],
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
) -> None:
    """Saves `module` as a .pt2 file, decomposing only the operators that Pumice lacks.

    `module` may be a function too. `args`, `kwargs` and `dynamic_shapes` are those of
    `torch.export.export`.
    """
    from pumice._export import export_program
    from pumice._save import save

    save(export_program(module, args, kwargs, dynamic_shapes), path)


def export_methods(
    module: Any,
    methods: Mapping[str, Sequence[Any]],
    path: str | os.PathLike[str],
    dynamic_shapes: Mapping[str, Any] | None = None,
) -> None:
    """Saves several methods of a module as one .pt2 file, which holds each weight once.

    `methods` has the example inputs of each by its name, and `dynamic_shapes` may have its shapes.
    """
    from pumice._methods import export_methods

    export_methods(module, methods, path, dynamic_shapes)


def compile(
    module: Callable[..., Any],
    args: Sequence[Any],
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Model:
    """Exports and loads a module or function. The result takes and returns values nested alike.

    If the code branches on a dynamic size, a call that takes another branch exports it again.
    """
    from pumice._variants import compile_model

    return compile_model(module, args, kwargs, dynamic_shapes, options)


def compare(
    module: Callable[..., Any],
    args: Sequence[Any],
    *,
    kwargs: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    **options: Any,
) -> Comparison:
    """Finds the first node whose result departs from PyTorch's. Print what it returns.

    A node departs when its relative error exceeds `tolerance`: by default 1e-3, or 2e-2 where
    16-bit floats are involved. Integers and bools must be equal.
    """
    from pumice._compare import compare_program
    from pumice._export import export_program

    return compare_program(export_program(module, args, kwargs, None), tolerance, options)
