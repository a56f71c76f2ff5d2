"""What a model is given beside its tokens: the input of an encoder, or images."""

import inspect
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor, nn
from transformers.cache_utils import Cache


def parameters_of(module: nn.Module) -> set[str]:
    return set(inspect.signature(module.forward).parameters)


def cache_argument(model: Any) -> str:
    """transformers has renamed it."""
    own = sorted(parameters_of(model) & {"cache", "cache_params"})
    return own[0] if own else "past_key_values"


def run(model: Any, cache: Cache, **inputs: Any) -> Tensor:
    """The model's logits."""
    name = cache_argument(model)
    logits: Tensor = model(use_cache=True, return_dict=True, **inputs, **{name: cache}).logits
    return logits


def on_device_of(model: Any, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: x.to(model.device, model.dtype if x.is_floating_point() else x.dtype)
        for name, x in inputs.items()
    }


class Source(nn.Module):
    """The method `encode` of a file, and the buffers in which it leaves its result for the step."""

    # As in the file's description.
    role: str
    # Example inputs of `encode`, and their dynamic dimensions.
    examples: dict[str, Tensor]
    dynamic_shapes: dict[str, dict[int, Any]]
    # By mask: the input that it covers, and which dimensions of that it has.
    masks: dict[str, tuple[str, list[int]]]
    # What it means if the last size that `encode` reads from data fails its check.
    mismatch: str | None = None

    def encode(self, model: Any, inputs: dict[str, Tensor]) -> None:
        raise NotImplementedError

    def step_inputs(
        self, model: Any, tokens: Tensor, position: int, cache: Cache
    ) -> AbstractContextManager[dict[str, Any]]:
        """The arguments of `run` for one step, which must be taken within the context."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        masks = {name: {"like": like, "dims": dims} for name, (like, dims) in self.masks.items()}
        return {"role": self.role, "masks": masks}
