"""A copy of a model that computes in fp32, from matrices that are stored as asked."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers.pytorch_utils import Conv1D

from pumice._core import InputError
from pumice.llm._calibration import Calibration
from pumice.llm._experts import store_experts
from pumice.llm._half import overflows_half, through_half
from pumice.llm._matrices import stored


def copy_sharing_tensors(model: Any) -> Any:
    """Its modules are its own, so it can be rebuilt without touching the original."""
    tensors = list(itertools.chain(model.parameters(), model.buffers()))
    if any(tensor.is_meta for tensor in tensors):
        raise InputError(
            "some of the model's weights are not in memory; load it without offloading"
        )
    return copy.deepcopy(model, {id(tensor): tensor for tensor in tensors}).eval()


def _compute_weight(module: nn.Module, weight: Callable[[], Tensor]) -> None:
    """The layer's own code keeps running, whatever a subclass has added to it."""
    del module.weight
    cls = type(module)
    module.__class__ = type(cls.__name__, (cls,), {"weight": property(lambda _: weight())})


def _layers_with_matrices(model: nn.Module) -> dict[str, nn.Module]:
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | nn.Embedding | Conv1D)
        and isinstance(module.weight, nn.Parameter)
    }


def _store_matrices(model: Any, kind: str) -> None:
    layers = _layers_with_matrices(model)
    # By a view's identity, as tied weights need not be one Parameter. The first layer owns it.
    known: dict[object, nn.Module] = {}
    originals = [layer.weight for layer in layers.values()]
    progress = tqdm(layers.items(), f"Storing weights as {kind}", unit=" layers", disable=None)
    for (name, layer), original in zip(progress, originals, strict=True):
        assert isinstance(original, Tensor)
        if not original.is_floating_point() or original.ndim != 2:
            raise InputError(f"'{name}' is quantised already; load the model with float weights")
        # Rows run along what a product sums over.
        transposed = isinstance(layer, Conv1D)
        matrix = original.detach().t() if transposed else original.detach()
        key = matrix.device, matrix.data_ptr(), matrix.shape, matrix.stride()
        if key not in known:
            # A table of positions is small, and suffers most from rounding.
            positions = (
                isinstance(layer, nn.Embedding) and layer is not model.get_input_embeddings()
            )
            known[key] = stored(name, matrix, "fp16" if positions and kind != "fp32" else kind)
            layer.add_module("matrix", known[key])
        _compute_weight(layer, _transposing(known[key]) if transposed else known[key])
        if kind != "fp32" and not (isinstance(layer, nn.Embedding) or overflows_half(model, name)):
            layer.register_forward_pre_hook(lambda _, args: tuple(map(through_half, args)))


def _transposing(matrix: nn.Module) -> Callable[[], Tensor]:
    return lambda: matrix().t()


def _widen_the_rest(model: nn.Module) -> None:
    """Replaces tensors where `Module.to` would change them, as the original shares them."""
    done: dict[int, tuple[Tensor, Tensor]] = {}
    for name, module in model.named_modules():
        if name.endswith(".matrix"):
            continue
        own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        for key, tensor in own:
            if id(tensor) not in done:
                dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
                wide = tensor.detach().to("cpu", dtype)
                is_parameter = isinstance(tensor, nn.Parameter)
                done[id(tensor)] = tensor, nn.Parameter(wide, False) if is_parameter else wide
            setattr(module, key, done[id(tensor)][1])


def convert(model: Any, kind: str, calibration: Calibration | None = None) -> None:
    """Rebuilds a `copy_sharing_tensors`. Unless `kind` is fp32, products get fp16 operands."""
    _store_matrices(model, kind)
    store_experts(model, kind)
    _widen_the_rest(model)
