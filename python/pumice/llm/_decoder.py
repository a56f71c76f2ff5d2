"""The modules that are exported: a language model's step over a cache of its own, and `encode`."""

import inspect
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from pumice.llm._cache import ModelCache
from pumice.llm._dynamic_rope import DynamicRope
from pumice.llm._half import HalfAttention
from pumice.llm._source import Source, parameters_of, run


def position_limit(model: Any) -> int | None:
    config = model.config.get_text_config(decoder=True)
    limit = getattr(config, "max_target_positions", None)
    return limit or getattr(config, "max_position_embeddings", None)


class Decoder(nn.Module):
    def __init__(
        self, model: Any, cache: ModelCache, rope: DynamicRope, source: Source | None, half: bool
    ) -> None:
        super().__init__()
        self.model, self.cache, self.rope, self.source = model, cache, rope, source
        self.in_half = half
        # A model may compare the length with that of its table of positions, which can have a
        # spare row. Tracing does not infer one bound on a sum from another.
        limit = max(position_limit(model) or 0, cache.max_tokens)
        self.bounds = sorted({cache.max_tokens, limit, limit + 1})

    def forward(self, tokens: Tensor, position: Tensor, logit_count: Tensor) -> dict[str, Tensor]:
        """Takes `tokens` [1, count] after the first `position` of the cache.

        Gives the likeliest next token, and the logits after each of the last `logit_count` tokens.
        The token is -1 if the model has overflowed.
        """
        # As values of tensors, tracing knows nothing of these, and so cannot assume anything.
        start: Any = position.item()
        wanted: Any = logit_count.item()
        torch._check(start >= 0)
        torch._check(start < self.cache.max_tokens)
        for bound in self.bounds:
            torch._check(start + tokens.shape[1] <= bound)
        torch._check(wanted >= 0)
        torch._check(wanted <= tokens.shape[1])
        rows = torch.sym_max(wanted, 1) if self.cache.longest_call > 1 else 1
        logits = self._last_logits(self.cache.checked(tokens, start), start, rows)
        last = logits[-1]
        token = torch.where(last.amax().isfinite(), last.argmax(), -1)
        return {"token": token, "logits": logits.narrow(0, 0, wanted)}

    def _last_logits(self, tokens: Tensor, position: int, rows: int) -> Tensor:
        def last_rows(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
            return args[0].narrow(1, tokens.shape[1] - rows, rows)

        with ExitStack() as stack:
            within = stack.enter_context
            cache = within(self.cache.at(position))
            inputs = {"input_ids": tokens, "cache": cache}
            if self.source is not None:
                inputs = within(self.source.step_inputs(self.model, tokens, position, cache))
            # Some hybrids leave it to `generate` to count the tokens before a call.
            if self.cache.has_states and "position_ids" in parameters_of(self.model):
                inputs["position_ids"] = torch.arange(tokens.shape[1])[None] + position
            within(self.rope.at_length(position + tokens.shape[1]))
            within(self.model.get_output_embeddings().register_forward_pre_hook(last_rows))
            within(HalfAttention(1) if self.in_half else nullcontext())
            return run(self.model, **inputs)[0]


class Encoding(nn.Module):
    """The method `encode`. Weights and buffers have the names that they have in the Decoder."""

    def __init__(self, model: Any, source: Source, half: bool) -> None:
        super().__init__()
        self.model, self.source = model, source

        def forward(*args: Tensor) -> None:
            with HalfAttention(3) if half else nullcontext():
                source.encode(model, dict(zip(source.examples, args, strict=True)))

        # The file's inputs take their names from this.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature([inspect.Parameter(name, kind) for name in source.examples])
        forward.__signature__ = signature  # type: ignore[attr-defined]
        self.forward = forward
