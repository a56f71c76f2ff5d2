"""Mixtures of experts, as products with the matrices that each token picks from a stack.

Pumice reads such matrices where they lie, and groups a prompt's rows by them.
"""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers.modeling_layers import GradientCheckpointingLayer

from pumice._core import InputError
from pumice.llm._half import through_half
from pumice.llm._matrices import stored

Rounding = Callable[[Tensor], Tensor]


class _Stack(nn.Module):
    """Matrices [experts, outputs, inputs], stored as one with a row per output of each expert."""

    def __init__(self, name: str, matrices: Tensor, kind: str) -> None:
        super().__init__()
        if not matrices.is_floating_point() or matrices.element_size() < 2:
            raise InputError(f"'{name}' is quantised already; load the model with float weights")
        self.count = len(matrices)
        self.matrix = stored(name, matrices.detach().flatten(0, 1), kind)

    def forward(self, ids: Tensor) -> Tensor:
        """The experts `ids`, each as [inputs, outputs]."""
        picked: Tensor = self.matrix().unflatten(0, (self.count, -1))[ids]
        return picked.mT


def _project(experts: Any, name: str, rows: Tensor, ids: Tensor) -> Tensor:
    """From `rows` [tokens, picks or 1, inputs] to [tokens * picks, outputs]."""
    parts = [(rows.unsqueeze(2) @ stack(ids)).squeeze(2) for stack in experts.stacks[name]]
    result = torch.cat(parts, -1) if experts.is_concatenated else torch.stack(parts, -1).flatten(-2)
    if experts.has_bias:
        result = result + getattr(experts, f"{name}_bias")[ids]
    return result.flatten(0, 1)


def _routed(
    experts: Any,
    rounded: Rounding,
    hidden_states: Tensor,
    top_k_index: Tensor,
    top_k_weights: Tensor,
) -> Tensor:
    # An index that needed a check would keep the cache from being written until the last layer.
    ids = top_k_index.clamp(0, experts.num_experts - 1)
    rows = rounded(hidden_states).unsqueeze(1)
    if experts.has_gate:
        rows = experts._apply_gate(_project(experts, "gate_up_proj", rows, ids))
    else:
        rows = experts.act_fn(_project(experts, "up_proj", rows, ids))
    rows = _project(experts, "down_proj", rounded(rows).unflatten(0, ids.shape), ids)
    if getattr(experts, "has_post_expert_norm", False):
        rows = experts._apply_post_expert_norm(rows, ids.flatten())
    return torch.sum(rows.unflatten(0, ids.shape) * top_k_weights.unsqueeze(-1), 1)


def _store_routed(name: str, experts: Any, kind: str, rounded: Rounding) -> None:
    """For experts of transformers' common interface, which are told each token's picks."""
    experts.stacks = nn.ModuleDict()
    for key in ("gate_up_proj" if experts.has_gate else "up_proj", "down_proj"):
        matrices = getattr(experts, key).mT if experts.is_transposed else getattr(experts, key)
        parts = [matrices]
        # Apart, one kernel computes both halves of a gated product and multiplies them.
        if key == "gate_up_proj" and experts.is_concatenated:
            parts = matrices.chunk(2, 1)
        elif key == "gate_up_proj":
            parts = [matrices[:, 0::2], matrices[:, 1::2]]
        experts.stacks[key] = nn.ModuleList(_Stack(f"{name}.{key}", x, kind) for x in parts)
        delattr(experts, key)
    experts.forward = partial(_routed, experts, rounded)


def _picked_rows(experts: Any, top_k: int, rounded: Rounding, hidden_states: Tensor) -> Tensor:
    """Runs the experts' own code as if each row that is not zero had an expert to itself."""
    count = next(iter(experts.stacks.values())).count
    rows = hidden_states.unflatten(0, (count, -1))
    ids = rows.abs().amax(-1).topk(top_k, 0).indices
    picked = rows.gather(0, ids.unsqueeze(-1).expand(-1, -1, rows.shape[-1]))
    with ExitStack() as stack:
        for key, matrices in experts.stacks.items():
            stack.enter_context(patch.object(experts, key, matrices(ids.flatten()), create=True))
        results: Tensor = type(experts).forward(experts, rounded(picked).flatten(0, 1))
    is_own = torch.arange(count).view(-1, 1, 1) == ids
    return torch.where(is_own.unsqueeze(-1), results.view(picked.shape), 0).sum(1).flatten(0, 1)


def _store_masked(name: str, experts: Any, top_k: int, kind: str, rounded: Rounding) -> None:
    matrices = dict(experts.named_parameters())
    experts.stacks = nn.ModuleDict(
        {key: _Stack(f"{name}.{key}", value.mT, kind) for key, value in matrices.items()}
    )
    for key in matrices:
        delattr(experts, key)
    experts.forward = partial(_picked_rows, experts, top_k, rounded)


def _is_routed(module: nn.Module) -> bool:
    return all(hasattr(module, key) for key in ("has_gate", "is_transposed", "down_proj"))


def _is_masked(module: nn.Module, parent: nn.Module) -> bool:
    """Whether all experts get every token, as zeros if it picked others, as Llama 4's do."""
    ranks = {parameter.ndim for parameter in module.parameters(recurse=False)}
    takes_only_rows = type(module).forward.__code__.co_argcount == 2
    return ranks == {3} and takes_only_rows and hasattr(parent, "top_k")


def _other_stacks(model: nn.Module) -> list[str]:
    return [
        f"{name}.{key}"
        for name, module in model.named_modules()
        for key, parameter in module.named_parameters(recurse=False)
        if parameter.ndim == 3 and min(parameter.shape) > 1 and not isinstance(module, nn.Conv1d)
    ]


def store_experts(model: nn.Module, kind: str) -> None:
    rounded: Rounding = (lambda x: x) if kind == "fp32" else through_half
    jobs: list[Callable[[str, Rounding], None]] = []
    for name, module in model.named_modules():
        parent: Any = model.get_submodule(name.rpartition(".")[0])
        if _is_routed(module):
            jobs.append(partial(_store_routed, name, module))
        elif name.endswith(".experts") and _is_masked(module, parent):
            jobs.append(partial(_store_masked, name, module, parent.top_k))
        else:
            continue
        # If the router reads the same rounded row as the experts, their kernels compute its norm.
        # A whole layer's input is the residual stream, which stays in fp32.
        if not isinstance(parent, GradientCheckpointingLayer):
            parent.register_forward_pre_hook(lambda _, args: (*map(rounded, args[:1]), *args[1:]))
    for job in tqdm(jobs, "Storing experts", unit=" layers", disable=None if jobs else True):
        job(kind, rounded)
    if kind != "fp32" and (left := _other_stacks(model)):
        message = f"'{left[0]}' and its like stay in fp32, as the model's own code picks from them"
        warnings.warn(message, stacklevel=6)
