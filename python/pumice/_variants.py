"""`pumice.compile`, which exports a model again when a call's sizes take another branch."""

import operator
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.utils import _pytree as pytree
from typing_extensions import Self

from pumice import _dynamic_shapes
from pumice._compile import CompiledModel, is_fixed
from pumice._core import InputError, Model, Stats, Tensor, UnsupportedError, copy_state, state_names
from pumice._export import export_program, guards_of
from pumice._function import as_module
from pumice._guards import Guards, Size
from pumice._module_copy import copy_module

# Each holds the weights on the device.
_MOST_VARIANTS = 8


@dataclass(eq=False)
class _Variant:
    # None for the first, which is the BranchingModel itself.
    model: CompiledModel | None
    guards: Guards
    # The sizes that are constants in the graph, as those are that were 0 or 1 in its example.
    fixed: dict[Size, int]

    @staticmethod
    def of(
        model: CompiledModel | None, program: ExportedProgram, example: Mapping[Size, int]
    ) -> "_Variant":
        # The inputs follow the weights.
        count = program.call_spec.in_spec.num_leaves
        inputs = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")[-count:]]
        fixed = {
            Size(index, dim): value
            for (index, dim), value in example.items()
            if is_concrete_int(inputs[index] if dim is None else inputs[index].shape[dim])
        }
        return _Variant(model, guards_of(program) or Guards(), fixed)

    def serves(self, sizes: Mapping[Size, int]) -> bool:
        return self.fixed.items() <= sizes.items() and self.guards.hold(sizes)


def _sizes_of(leaves: Mapping[int, Any]) -> dict[Size, int]:
    sizes = {}
    for index, leaf in leaves.items():
        shape = getattr(leaf, "shape", ())
        sizes.update({Size(index, dim): size for dim, size in enumerate(shape)})
    return sizes


def _integer(value: Any) -> int:
    return operator.index(np.asarray(value) if isinstance(value, Tensor) else value)


class _Exporter:
    """Exports a module, as it is now, for whichever sizes come later."""

    def __init__(self, module: torch.nn.Module, example: Any, dims: Mapping[Size, Any]) -> None:
        self.module = copy_module(module)
        self.dims = dims
        leaves, self._nesting = pytree.tree_flatten(example)
        self._devices = [getattr(leaf, "device", None) for leaf in leaves]
        self._leaves = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().to("meta"), leaves)
        self._grad = torch.is_grad_enabled()
        self._autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")
        self.example_sizes = self.sizes(dict(enumerate(leaves)))

    def sizes(self, leaves: Mapping[int, Any]) -> dict[Size, int]:
        integers = {size: _integer(leaves[size.input]) for size in self.dims if size.dim is None}
        return _sizes_of(leaves) | integers

    def allows(self, sizes: Mapping[Size, int]) -> bool:
        example = self.example_sizes
        return (
            sizes.keys() == example.keys()
            and all(size in self.dims or value == example[size] for size, value in sizes.items())
            and _dynamic_shapes.allow(self.dims, sizes)
        )

    def export(self, sizes: Mapping[Size, int]) -> ExportedProgram:
        # PyTorch fixes a size of 0 or 1 in any case, and would log that.
        dynamic = [size for size in self.dims if size.dim is None or sizes[size] >= 2]
        shapes = _dynamic_shapes.automatic(self.module, self._nesting, dynamic)
        with self._first_modes():
            leaves = [self._example(index, sizes) for index in range(len(self._leaves))]
            args, kwargs = self._nesting.unflatten(leaves)
            return export_program(self.module, args, kwargs, shapes)

    @contextmanager
    def _first_modes(self) -> Iterator[None]:
        """The modes of the calling thread must not change what is traced."""
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(self._grad),
            torch.autocast("cpu", *self._autocast),
        ):
            yield

    def _example(self, index: int, sizes: Mapping[Size, int]) -> Any:
        leaf = self._leaves[index]
        if not isinstance(leaf, torch.Tensor):
            return sizes.get(Size(index), leaf)
        shape = [sizes[Size(index, dim)] for dim in range(leaf.ndim)]
        like: dict[str, Any] = {"dtype": leaf.dtype, "device": self._devices[index]}
        return torch.empty_permuted(shape, leaf.dim_order(), **like).zero_()


class BranchingModel(CompiledModel):
    """Runs each call on a variant whose guards hold. The variants hand their state on."""

    def __init__(
        self, program: ExportedProgram, exporter: _Exporter, options: Mapping[str, Any]
    ) -> None:
        super().__init__(program, exporter.module, options, shared_state=())
        self._exporter, self._options = exporter, dict(options)
        self._input_indices = [i for i, x in enumerate(self._input_leaves) if not is_fixed(x)]
        self._state_names = set(state_names(self))
        self._lock = threading.Lock()
        self._has_warned = False
        # It holds the state, and served the last call.
        self._current = _Variant.of(None, program, exporter.example_sizes)
        self._current_sizes: dict[Size, int] | None = None
        # The most recently used first.
        self._variants = [self._current]

    @property
    def stats(self) -> Stats:
        model = self._current.model
        return super().stats if model is None else model.stats

    def describe(self) -> dict[str, Any]:
        return Model.describe(self._model(self._current))

    def reset(self) -> None:
        with self._lock:
            Model.reset(self._model(self._current))

    def state(self) -> dict[str, Any]:
        with self._lock:
            return Model.state(self._model(self._current))

    def set_state(self, state: Mapping[str, Any]) -> None:
        with self._lock:
            Model.set_state(self._model(self._current), state)

    def clone(self) -> Self:
        with self._lock:
            twin = super().clone()
            twins = {
                variant: replace(variant, model=variant.model and variant.model.clone())
                for variant in {self._current, *self._variants}
            }
            twin._variants = [twins[variant] for variant in self._variants]
            twin._current = twins[self._current]
        twin._lock = threading.Lock()
        return twin

    def _model(self, variant: _Variant) -> CompiledModel:
        return self if variant.model is None else variant.model

    def _run(self, inputs: Sequence[Any], waits: bool = True) -> Any:
        sizes = self._read_sizes(inputs)
        with self._lock:
            if sizes is None or sizes != self._current_sizes:
                if sizes is None or not self._exporter.allows(sizes):
                    return self._run_unusual(inputs, waits)
                self._switch_to(self._variant_for(sizes))
                self._current_sizes = sizes
            return CompiledModel._run(self._model(self._current), inputs, waits)

    def _read_sizes(self, inputs: Sequence[Any]) -> dict[Size, int] | None:
        try:
            return self._exporter.sizes(dict(zip(self._input_indices, inputs, strict=True)))
        except (TypeError, ValueError):
            return None

    def _run_unusual(self, inputs: Sequence[Any], waits: bool) -> Any:
        """The first variant says what is wrong with inputs that `dynamic_shapes` rules out."""
        first = next((variant for variant in self._variants if variant.model is None), None)
        if first is None:
            raise InputError("the inputs' sizes are not among those that dynamic_shapes allows")
        self._switch_to(first)
        return CompiledModel._run(self, inputs, waits)

    def _switch_to(self, variant: _Variant) -> None:
        if variant is self._current:
            return
        self._current_sizes = None
        copy_state(self._model(self._current), self._model(variant))
        self._current = variant
        self._variants = [variant, *(other for other in self._variants if other is not variant)]

    def _variant_for(self, sizes: Mapping[Size, int]) -> _Variant:
        for variant in self._variants:
            if variant.serves(sizes):
                return variant
        variant = self._export(sizes)
        names = set(state_names(self._model(variant)))
        # PyTorch numbers such tensors as it meets them, so a name may be another's in each variant.
        if any(name.startswith("lifted_tensor") for name in names):
            raise UnsupportedError(
                "the model branches on sizes and writes to a tensor that belongs to no module; "
                "make that a buffer"
            )
        if not names <= self._state_names:
            # The other variants took these buffers for constants.
            self._state_names = names
            self._variants.clear()
        if len(self._variants) == _MOST_VARIANTS:
            self._drop_oldest()
        return variant

    def _export(self, sizes: Mapping[Size, int]) -> _Variant:
        try:
            program = self._exporter.export(sizes)
        except MemoryError:
            raise
        # The model's own code runs here, and may raise anything.
        except Exception as error:
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError(f"the model does not export for these sizes: {reason}") from error
        model = CompiledModel(program, self._exporter.module, self._options, self._state_names)
        return _Variant.of(model, program, sizes)

    def _drop_oldest(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"the model's code tells more than {_MOST_VARIANTS} kinds of sizes apart, so calls "
                "may keep exporting it; len(x), int(n) and range(n) each fix a size",
                stacklevel=5,
            )
        self._variants.remove(next(v for v in reversed(self._variants) if v.model is not None))


def compile_model(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    options: Mapping[str, Any],
) -> CompiledModel:
    module = as_module(model, args, kwargs)
    program = export_program(module, args, kwargs, dynamic_shapes)
    guards = guards_of(program)
    if guards is not None and (guards.branches or guards.ranges):
        example = tuple(args), dict(kwargs or {})
        dims = _dynamic_shapes.dynamic_dims(module, *example, dynamic_shapes)
        if guards.branches or _dynamic_shapes.are_narrowed(dims, guards.ranges):
            return BranchingModel(program, _Exporter(module, example, dims), options)
    return CompiledModel(program, module, options)
