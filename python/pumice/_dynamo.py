"""The backend of `torch.compile(module, backend="pumice")`, for inference."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim
from torch.fx import GraphModule, Node

import pumice


def _is_weight(node: Node, example: Any) -> bool:
    # Dynamo marks the parameters and buffers of modules as static.
    marked = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return isinstance(example, torch.nn.Parameter) or bool(marked)


def _is_float(node: Node, example: Any) -> bool:
    """Dynamo passes a Python float as a tensor, which the graph at once turns back."""
    boxed = isinstance(example, torch.Tensor) and example.dtype == torch.float64
    return boxed and all(user.target == "item" for user in node.users)


def _version(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version


class _Arguments:
    """Sorts the arguments of a Dynamo graph, by index, into what Pumice makes of them."""

    def __init__(self, graph: GraphModule, examples: Sequence[Any]) -> None:
        self.weights: list[int] = []
        self.floats: list[int] = []
        # What each call passes on, with its entry of `dynamic_shapes`.
        self.inputs: dict[int, Any] = {}
        # Integers that are a size of an input: which input, and which dimension.
        self.sizes: dict[int, tuple[int, int]] = {}

        nodes = graph.graph.find_nodes(op="placeholder")
        places: dict[str, tuple[int, int]] = {}
        for index, (node, example) in enumerate(zip(nodes, examples, strict=True)):
            if not isinstance(example, torch.Tensor):
                continue
            if _is_float(node, example):
                self.floats.append(index)
            elif _is_weight(node, example):
                self.weights.append(index)
            else:
                shape = node.meta["example_value"].shape
                dynamic = [d for d, size in enumerate(shape) if isinstance(size, torch.SymInt)]
                self.inputs[index] = dict.fromkeys(dynamic, Dim.AUTO)
                places |= {str(shape[d]): (index, d) for d in dynamic}
        for index, node in enumerate(nodes):
            value = node.meta.get("example_value")
            if not isinstance(value, torch.SymInt) or not node.users:
                continue
            if str(value) in places:
                self.sizes[index] = places[str(value)]
            else:
                self.inputs[index] = Dim.AUTO


class _Unboxed(float):
    def item(self) -> float:
        return float(self)


class _Frozen(torch.nn.Module):
    """A Dynamo graph with its weights and floats filled in."""

    def __init__(self, graph: GraphModule, arguments: _Arguments, values: Sequence[Any]) -> None:
        super().__init__()
        self.traced = graph
        self.arguments = arguments
        self.numbers = [None if isinstance(x, torch.Tensor) else x for x in values]
        for index in arguments.floats:
            self.numbers[index] = _Unboxed(values[index].item())
        for index in arguments.weights:
            self.register_buffer(f"weight{index}", values[index].detach())

    def forward(self, *inputs: Any) -> Any:
        values = list(self.numbers)
        for index in self.arguments.weights:
            values[index] = getattr(self, f"weight{index}")
        for index, value in zip(self.arguments.inputs, inputs, strict=True):
            values[index] = value
        for index, (owner, dimension) in self.arguments.sizes.items():
            values[index] = values[owner].shape[dimension]  # type: ignore[union-attr]
        return self.traced(*values)


class _Runner:
    """Runs one Dynamo graph, which serves every instance of a module, whatever its weights."""

    def __init__(self, graph: GraphModule, examples: Sequence[Any], options: Mapping[str, Any]):
        self.traced = graph
        self.arguments = _Arguments(graph, examples)
        self.options = options
        # By the identity of the weights: their state when loaded, and the model.
        self.models: dict[tuple[int, ...], tuple[object, pumice.Model]] = {}

    def __call__(self, *values: Any) -> list[Any]:
        weights = [values[i] for i in self.arguments.weights]
        inputs = tuple(values[i] for i in self.arguments.inputs)
        key = tuple(map(id, weights))
        state = [*map(_version, weights), *(values[i].item() for i in self.arguments.floats)]
        loaded = self.models.get(key)
        if loaded is None:
            for weight in weights:
                weakref.finalize(weight, self.models.pop, key, None)
        if loaded is None or loaded[0] != state:
            loaded = self.models[key] = state, self._load(values, inputs)
        try:
            outputs = loaded[1](*inputs)
        except pumice.InputError as error:
            # The export may have assumed more of the sizes than Dynamo did.
            if "the export holds only where" not in str(error):
                raise
            loaded = self.models[key] = state, self._load(values, inputs)
            outputs = loaded[1](*inputs)
        # A graph without tensor inputs gives NumPy arrays.
        return [torch.as_tensor(x) if hasattr(x, "shape") else x for x in outputs]

    def _load(self, values: Sequence[Any], inputs: tuple[Any, ...]) -> pumice.Model:
        module = _Frozen(self.traced, self.arguments, values)
        shapes = (tuple(self.arguments.inputs.values()),) if inputs else None
        return pumice.compile(module, inputs, shapes, **self.options)


def backend(
    graph: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are those of `pumice.load`."""
    return _Runner(graph, examples, options or {})
