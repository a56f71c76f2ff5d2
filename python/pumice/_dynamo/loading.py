"""A segment as a Pumice model: how it is exported, and how its results become eager's."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.convert_frame import compile_lock
from torch.export import Dim
from torch.fx import GraphModule, Interpreter, Node
from torch.utils._python_dispatch import _disable_current_modes

import pumice
from pumice._dynamo.memory import dimension_order, is_dense

aten = torch.ops.aten


class RefusedError(Exception):
    """PyTorch cannot export the segment, or Pumice cannot run it."""


def is_refusal(error: Exception) -> bool:
    """A failing machine is none, and nor is a warning that the user has made an error."""
    return not isinstance(error, pumice.DeviceError | MemoryError | OSError | Warning)


class _Output:
    """The GPU writes an output in the order that eager has in memory: the host copies nothing."""

    def __init__(self, traced: torch.Tensor) -> None:
        self.dtype = traced.dtype
        self.order = dimension_order(traced)
        self.inverse = sorted(range(traced.dim()), key=self.order.__getitem__)
        # A permutation leaves open the stride of a dimension of size 1.
        is_static = all(isinstance(stride, int) for stride in traced.stride())
        self.strides = traced.stride() if is_static and is_dense(traced) else None
        self.is_permuted = self.order != sorted(self.order)

    def to_memory_order(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.permute(self.order) if self.is_permuted else tensor

    def restore(self, result: Any) -> torch.Tensor:
        # A model that takes no tensors gives NumPy arrays.
        tensor = torch.as_tensor(result, dtype=self.dtype, device="cpu")
        if self.is_permuted:
            tensor = tensor.permute(self.inverse).detach()
        if self.strides is not None and tensor.stride() != self.strides:
            tensor = tensor.as_strided(tensor.shape, self.strides).detach()
        return tensor


class _AnyStrides(Interpreter):
    """Runs a graph on inputs whose strides are not those that it was traced with."""

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target in (aten.view.default, aten._unsafe_view.default):
            target = aten.reshape.default
        return target(*args, **kwargs)


class _Frozen(torch.nn.Module):
    """A segment with all but its `inputs` filled in."""

    def __init__(
        self, graph: GraphModule, values: Sequence[Any], inputs: list[int], outputs: list[_Output]
    ) -> None:
        super().__init__()
        self.segment, self.inputs, self.outputs = graph, inputs, outputs
        self.numbers = [None if isinstance(x, torch.Tensor) else x for x in values]
        for index, value in enumerate(values):
            if index not in inputs and isinstance(value, torch.Tensor):
                self.register_buffer(f"weight{index}", _compact(value))

    def forward(self, *inputs: Any) -> list[torch.Tensor]:
        values = [getattr(self, f"weight{i}", number) for i, number in enumerate(self.numbers)]
        for index, value in zip(self.inputs, inputs, strict=True):
            values[index] = value
        results = _AnyStrides(self.segment).run(*values)
        return [x.to_memory_order(y) for x, y in zip(self.outputs, results, strict=True)]


def _compact(weight: torch.Tensor) -> torch.Tensor:
    """An export saves the whole storage of which a weight is a view."""
    is_whole = weight.is_contiguous() and weight.nbytes == weight.untyped_storage().nbytes()
    return weight.detach() if is_whole and not weight.is_neg() else _example(weight)


def _example(value: Any) -> Any:
    """A fresh copy, as the export would take one tensor in two places for a single input."""
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach().clone(memory_format=torch.contiguous_format)


def _dynamic_shape(placeholder: Node, value: Any) -> Any:
    traced = placeholder.meta["val"]
    if not isinstance(traced, torch.Tensor):
        # The export takes no negative integer as dynamic.
        return Dim.AUTO if isinstance(traced, torch.SymInt) and value >= 0 else None
    return {d: Dim.AUTO for d, size in enumerate(traced.shape) if isinstance(size, torch.SymInt)}


class LoadedSegment:
    """Takes all the arguments of the segment, and ignores those at the positions `weights`."""

    def __init__(
        self,
        graph: GraphModule,
        values: Sequence[Any],
        weights: Collection[int],
        options: Mapping[str, Any],
    ) -> None:
        placeholders = graph.graph.find_nodes(op="placeholder")
        (output,) = graph.graph.find_nodes(op="output")
        self._inputs = [i for i in range(len(values)) if i not in weights]
        self._outputs = [_Output(node.meta["val"]) for node in output.args[0]]
        shapes = tuple(_dynamic_shape(placeholders[i], values[i]) for i in self._inputs)
        try:
            # The caller's modes, and one that AOTAutograd adds to a first call, upset the export.
            # Some modes belong to the whole process, so no other thread may be tracing meanwhile.
            with (
                compile_lock,
                _disable_current_modes(),
                torch.inference_mode(False),
                torch.no_grad(),
            ):
                frozen = _Frozen(graph, values, self._inputs, self._outputs)
                examples = tuple(_example(values[i]) for i in self._inputs)
                self._model = pumice.compile(
                    frozen, examples, (shapes,) if shapes else None, **options
                )
        except Exception as error:
            if is_refusal(error):
                raise RefusedError(str(error)) from error
            raise

    def __call__(self, values: Sequence[Any]) -> list[torch.Tensor]:
        results = self._model(*[values[i] for i in self._inputs])
        return [x.restore(y) for x, y in zip(self._outputs, results, strict=True)]


def check_options(options: Mapping[str, Any]) -> None:
    """Raises if the options are why a segment does not load: then no model does."""
    if options:
        pumice.compile(torch.nn.ReLU(), (torch.zeros(1),), **options)
