"""Keeps sizes free that PyTorch would fix or bound for no reason while it exports a model."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch._library.fake_impl import FakeImplCtx

aten = torch.ops.aten

_LAYERS = (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input)


def _shapes_only(
    steps: Callable[..., Any], x: torch.Tensor, hidden: Any, *settings: Any
) -> tuple[torch.Tensor, ...]:
    """PyTorch finds the shapes of a recurrent layer's results by taking its steps one by one, which
    fixes their number. The graph holds the layer as one operator all the same.
    """
    *_, bidirectional, batch_first = settings
    length, batch = (x.size(1), x.size(0)) if batch_first else (x.size(0), x.size(1))
    if isinstance(length, int):
        return tuple(steps(x, hidden, *settings))
    states: Sequence[torch.Tensor] = [hidden] if isinstance(hidden, torch.Tensor) else hidden
    output = x.new_empty(length, batch, states[0].size(2) * (2 if bidirectional else 1))
    finals = (state.new_empty(state.shape) for state in states)
    return output.transpose(0, 1) if batch_first else output, *finals


def _forget_kernels() -> None:
    for layer in _LAYERS:
        layer._dispatch_cache.clear()


@contextmanager
def _free_lengths() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_forget_kernels)
        for layer in _LAYERS:
            keys = layer.py_kernels.keys() & {
                DispatchKey.CompositeImplicitAutograd,
                DispatchKey.Autograd,
            }
            kernels = {key: partial(_shapes_only, layer.py_kernels[key]) for key in keys}
            stack.enter_context(patch.dict(layer.py_kernels, kernels))
        # Fake tensors look here for an operator that a decomposition keeps whole.
        table: dict[Any, Any] = decomposition_table
        rules = {layer: table[layer] for layer in _LAYERS if layer in table}
        stack.callback(lambda: table.update(rules))
        table.update({layer: partial(_shapes_only, rule) for layer, rule in rules.items()})
        _forget_kernels()
        yield


def _batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """Moves each class's boxes apart from the others', as torchvision does on a GPU."""
    coordinates = torch.cat([boxes.flatten(), boxes.new_full([1], -torch.inf)])
    offsets = idxs.to(boxes) * (coordinates.max() + 1)
    return torch.ops.torchvision.nms(boxes + offsets[:, None], scores, iou_threshold)


@contextmanager
def _any_number_of_boxes() -> Iterator[None]:
    """torchvision's `batched_nms` branches on that number, which mostly comes from the data.

    Its code is replaced and not its name, which the model may have imported already.
    """
    with ExitStack() as stack:
        if boxes := sys.modules.get("torchvision.ops.boxes"):
            stack.callback(setattr, boxes.batched_nms, "__code__", boxes.batched_nms.__code__)
            boxes.batched_nms.__code__ = _batched_nms.__code__
        yield


@contextmanager
def free_sizes() -> Iterator[None]:
    # torchvision's `nms` calls the older of these, which promises a size of 2 or more.
    any_count = patch.object(
        FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size, create=True
    )
    with _free_lengths(), _any_number_of_boxes(), any_count:
        yield
