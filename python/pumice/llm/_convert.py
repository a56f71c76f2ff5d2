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
from pumice.llm._calibration import Calibration, probe_inputs
from pumice.llm._experts import store_experts
from pumice.llm._half import overflows_half, through_half
from pumice.llm._matrices import INT8_ROWS, stored
from pumice.llm._rounding import Statistics
from pumice.llm._statistics import observe

# transformers' names for attention's values and for routers. Where these layers are narrow, more
# bits for them cost little and gain much.
_SENSITIVE = ("v_proj", "v", "value", "router", "gate")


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


def _matrix_of(name: str, layer: Any) -> Tensor:
    """Its rows run along what a product sums over."""
    weight: Tensor = layer.weight.detach()
    if not weight.is_floating_point() or weight.ndim != 2:
        raise InputError(f"'{name}' is quantised already; load the model with float weights")
    return weight.t() if isinstance(layer, Conv1D) else weight


def _identity(matrix: Tensor) -> object:
    """That of a view, as tied weights need not be one Parameter."""
    return matrix.device, matrix.data_ptr(), matrix.shape, matrix.stride()


def _kind_of(model: Any, name: str, matrix: Tensor, kind: str) -> str:
    layer = model.get_submodule(name)
    is_output = _identity(matrix) == _identity(model.get_output_embeddings().weight)
    # A table of positions is small, and suffers most from rounding.
    is_tokens = is_output or layer.weight is model.get_input_embeddings().weight
    if isinstance(layer, nn.Embedding) and not is_tokens and kind != "fp32":
        return "fp16"
    is_narrow = 2 * len(matrix) <= matrix.shape[1]
    is_sensitive = is_output or (is_narrow and name.rpartition(".")[2] in _SENSITIVE)
    return INT8_ROWS if kind == "int4" and is_sensitive else kind


def _is_inner(model: Any, name: str) -> bool:
    layer = model.get_submodule(name)
    return not isinstance(layer, nn.Embedding) and layer is not model.get_output_embeddings()


def _stored_matrices(
    model: Any, matrices: dict[str, Tensor], kind: str, calibration: Calibration | None
) -> dict[str, nn.Module]:
    kinds = {name: _kind_of(model, name, matrix, kind) for name, matrix in matrices.items()}
    results: dict[str, nn.Module] = {}
    # A run may change a model's modules, as it does those of rotary scaling.
    twin = copy_sharing_tensors(model) if calibration or kind == "int4" else None
    inputs = twin and (calibration.inputs(twin) if calibration else probe_inputs(twin))
    title = f"{'Calibrating' if calibration else 'Storing'} weights as {kind}"
    with tqdm(desc=title, total=len(matrices), unit=" layers", disable=None) as progress:

        def store(name: str, statistics: Statistics | None) -> None:
            results[name] = stored(name, matrices[name], kinds[name], statistics)
            progress.update()

        if inputs:
            names = [name for name in matrices if kinds[name] == kind and _is_inner(model, name)]
            observe(twin, inputs, names, calibration is not None, store)
        for name in matrices:
            if name not in results:
                store(name, None)
    return results


def _store_matrices(model: Any, kind: str, calibration: Calibration | None) -> None:
    layers = _layers_with_matrices(model)
    matrices = {name: _matrix_of(name, layer) for name, layer in layers.items()}
    # Of layers with tied weights, the first owns them.
    first: dict[object, str] = {}
    owners = {name: first.setdefault(_identity(matrix), name) for name, matrix in matrices.items()}
    owned = {name: matrices[name] for name in first.values()}
    results = _stored_matrices(model, owned, kind, calibration)
    for name, layer in layers.items():
        matrix = results[owners[name]]
        if name in owned:
            layer.add_module("matrix", matrix)
        _compute_weight(layer, _transposing(matrix) if isinstance(layer, Conv1D) else matrix)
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
    _store_matrices(model, kind, calibration)
    store_experts(model, kind)
    _widen_the_rest(model)
