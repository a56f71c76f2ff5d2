"""The module that is exported: one step of a language model, over a cache of its own."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers.cache_utils import Cache, DynamicLayer

from pumice._core import UnsupportedError
from pumice.llm._convert import through_half


def _run(model: Any, tokens: Tensor, cache: Any) -> Tensor:
    # transformers has renamed this argument.
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    logits: Tensor = model(
        input_ids=tokens, use_cache=True, return_dict=True, **{name: cache}
    ).logits
    return logits


def find_cache_shapes(model: Any) -> list[tuple[torch.Size, torch.Size]]:
    """By layer, the heads and size of one token's keys and of its values."""
    cache = Cache(layer_class_to_replicate=DynamicLayer)
    _run(model, torch.zeros(1, 2, dtype=torch.int64, device=model.device), cache)
    if not cache.layers or any(layer.keys is None for layer in cache.layers):
        raise UnsupportedError("not every layer keeps keys and values, as recurrent ones do not")
    return [(layer.keys[0, :, 0].shape, layer.values[0, :, 0].shape) for layer in cache.layers]


class LayerCache(nn.Module):
    """Tokens come first, so the filled part is contiguous however long it is."""

    def __init__(
        self, keys: torch.Size, values: torch.Size, tokens: int, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.keys = nn.Buffer(torch.zeros(tokens, *keys, dtype=dtype))
        self.values = nn.Buffer(torch.zeros(tokens, *values, dtype=dtype))


class _Layer(DynamicLayer):  # type: ignore[misc]
    """Shows transformers the first `position` tokens of a LayerCache as a cache that grows."""

    def __init__(self, cache: LayerCache, position: int) -> None:
        super().__init__()
        self.cache, self.length, self.is_initialized = cache, position, True

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        start, count = self.length, keys.shape[-2]
        self.length = start + count
        filled = []
        for buffer, new in ((self.cache.keys, keys), (self.cache.values, values)):
            buffer.narrow(0, start, count).copy_(new[0].transpose(0, 1))
            filled.append(buffer.narrow(0, 0, self.length).transpose(0, 1)[None].float())
        self.keys, self.values = filled
        return tuple(filled)

    def get_seq_length(self) -> int:
        return self.length


class _HalfQueries(TorchFunctionMode):
    """Rounds attention's queries as its cached keys are, so that it can multiply halves."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.scaled_dot_product_attention and args:
            args = (through_half(args[0]), *args[1:])
        return func(*args, **(kwargs or {}))


class Decoder(nn.Module):
    def __init__(
        self, model: Any, shapes: list[tuple[torch.Size, torch.Size]], max_tokens: int, half: bool
    ) -> None:
        super().__init__()
        self.model, self.max_tokens, self.in_half = model, max_tokens, half
        dtype = torch.float16 if half else torch.float32
        self.cache = nn.ModuleList(LayerCache(*pair, max_tokens, dtype) for pair in shapes)

    def forward(self, tokens: Tensor, position: Tensor, logit_count: Tensor) -> dict[str, Tensor]:
        """Takes `tokens` [1, count] after the first `position` of the cache.

        Gives the likeliest next token, and the logits after each of the last `logit_count` tokens.
        The token is -1 if the model has overflowed.
        """
        # As values of tensors, tracing knows nothing of these, and so cannot assume anything.
        start: Any = position.item()
        wanted: Any = logit_count.item()
        torch._check(start >= 0)
        torch._check(start < self.max_tokens)
        torch._check(start + tokens.shape[1] <= self.max_tokens)
        torch._check(wanted >= 0)
        torch._check(wanted <= tokens.shape[1])
        rows = torch.sym_max(wanted, 1)
        logits = self._last_logits(tokens, start, rows)
        last = logits[-1]
        token = torch.where(last.amax().isfinite(), last.argmax(), -1)
        return {"token": token, "logits": logits.narrow(0, 0, wanted)}

    def _last_logits(self, tokens: Tensor, position: int, rows: int) -> Tensor:
        def last_rows(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
            return args[0].narrow(1, tokens.shape[1] - rows, rows)

        layers = [_Layer(cache, position) for cache in self.cache if isinstance(cache, LayerCache)]
        head = self.model.get_output_embeddings()
        with (
            head.register_forward_pre_hook(last_rows),
            _HalfQueries() if self.in_half else nullcontext(),
        ):
            return _run(self.model, tokens, Cache(layers=layers))[0]
