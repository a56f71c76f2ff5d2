"""The tokens on which a model's activations are measured."""

from collections.abc import Iterable
from typing import Any

import torch
import transformers
from torch import Tensor
from tqdm.auto import tqdm

from pumice._core import InputError
from pumice.llm._decoder import position_limit
from pumice.llm._source import cache_argument
from pumice.llm._tokenizer import unwrapped

# Rows, and tokens in each: without calibration, for "self", and at most for a list of texts.
_PROBE = 2, 64
_SAMPLED = 64, 144
_GIVEN = 64, 256


def _reads_text(model: Any) -> bool:
    return not model.config.is_encoder_decoder or model.main_input_name == "input_ids"


def _vocab_size(model: Any) -> int:
    tables = model.get_input_embeddings(), model.get_output_embeddings()
    return min(len(table.weight) for table in tables)


def _within_positions(model: Any, length: int) -> int:
    limit = position_limit(model)
    return min(length, limit) if limit and limit > 0 else length


def _random_tokens(model: Any, rows: int, length: int) -> Tensor:
    """Each row starts as a text does, since models treat their first token apart."""
    size = _vocab_size(model)
    ids = torch.randint(size, (rows, length), generator=torch.Generator().manual_seed(0))
    first = getattr(model.config.get_text_config(decoder=True), "bos_token_id", None)
    if isinstance(first, int) and 0 <= first < size:
        ids[:, 0] = first
    return ids


def _as_inputs(model: Any, ids: Tensor) -> dict[str, Tensor]:
    ids = ids.to(model.device)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    return inputs | {"decoder_input_ids": ids} if model.config.is_encoder_decoder else inputs


def probe_inputs(model: Any) -> dict[str, Tensor] | None:
    """A few random tokens, which are enough to show the channels that are always large."""
    if not _reads_text(model):
        return None
    rows, length = _PROBE
    return _as_inputs(model, _random_tokens(model, rows, _within_positions(model, length)))


class _Drawing(transformers.LogitsProcessor):  # type: ignore[misc]
    """Makes greedy search a draw at temperature 1, which leaves PyTorch's own generator alone."""

    def __init__(self, progress: Any) -> None:
        self._progress, self._generator = progress, torch.Generator().manual_seed(0)

    def __call__(self, ids: Tensor, scores: Tensor) -> Tensor:
        self._progress.update(len(ids))
        totals = scores.float().softmax(-1).cumsum(-1)
        shares = torch.rand(len(ids), 1, generator=self._generator).to(totals.device)
        # The first of the tokens that reach the share is the greatest.
        return (totals >= shares * totals[:, -1:]).to(scores.dtype)


def _sample(model: Any) -> Tensor:
    """Text from random starts. It goes on past the ends of answers, and has no penalties."""
    rows, length = _SAMPLED[0], _within_positions(model, _SAMPLED[1])
    start = model.generation_config.decoder_start_token_id
    model.generation_config = transformers.GenerationConfig(decoder_start_token_id=start)
    has_encoder = model.config.is_encoder_decoder
    prompts = _random_tokens(model, rows, length if has_encoder else min(2, length - 1))
    prompts = prompts.to(model.device)
    count = length - (1 if has_encoder else prompts.shape[1])
    # transformers would size this cache by the encoder's layers, which may be fewer.
    halves = transformers.DynamicCache(), transformers.DynamicCache()
    cache = (
        {cache_argument(model): transformers.EncoderDecoderCache(*halves)} if has_encoder else {}
    )
    with tqdm(desc="Sampling", total=rows * count, unit=" tokens", disable=None) as progress:
        ids: Tensor = model.generate(
            input_ids=prompts,
            attention_mask=torch.ones_like(prompts),
            max_new_tokens=count,
            logits_processor=[_Drawing(progress)],
            **cache,
        )
    return ids


class Calibration:
    """Checks `export`'s arguments at once; sampling waits until its text is needed."""

    def __init__(self, source: Any, tokenizer: Any, kind: str) -> None:
        if not kind.startswith("int"):
            raise InputError(f'calibration is for weights="int4" or "int8", not "{kind}"')
        self._ids: list[int] | None = None
        # What the tokenizer puts before a text.
        self._start: list[int] = []
        if not (isinstance(source, str) and source == "self"):
            self._read(source, tokenizer)

    def _read(self, source: Any, tokenizer: Any) -> None:
        is_list = isinstance(source, Iterable) and not isinstance(source, str | bytes)
        texts = list(source) if is_list else [None]
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f'calibration must be "self" or a list of texts, not {source!r:.60}')
        if tokenizer is None:
            raise InputError("calibration on texts needs tokenizer=")
        tokenizer = unwrapped(tokenizer)
        encoded = (tokenizer.encode(t, add_special_tokens=False, verbose=False) for t in texts)
        self._ids = [index for ids in encoded for index in ids]
        if not self._ids:
            raise InputError("the texts for calibration are empty")
        self._start = [
            index for index in tokenizer.encode("")[:1] if index == tokenizer.bos_token_id
        ]

    def _rows(self, model: Any, ids: list[int]) -> Tensor:
        """The texts end to end, cut into equal rows. Of too many, evenly spaced ones are taken."""
        if (largest := max(ids + self._start)) >= (size := _vocab_size(model)):
            raise InputError(f"the tokenizer gives the id {largest}, but the model has only {size}")
        count = -(-len(ids) // (_within_positions(model, _GIVEN[1]) - len(self._start)))
        length, taken = len(ids) // count, min(count, _GIVEN[0])
        starts = [row * count // taken * length for row in range(taken)]
        return torch.tensor([self._start + ids[at : at + length] for at in starts])

    def inputs(self, model: Any) -> dict[str, Tensor]:
        """It may change the model's settings."""
        if not _reads_text(model):
            name = type(model).__name__
            raise InputError(f"calibration is on text, and a {name} reads {model.main_input_name}")
        ids = _sample(model) if self._ids is None else self._rows(model, self._ids)
        return _as_inputs(model, ids)
