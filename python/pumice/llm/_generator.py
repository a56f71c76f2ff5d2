"""The loop that turns a prompt into tokens."""

import os
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pumice._core import DeviceError, Error, FormatError, InputError, Model
from pumice.llm import _checks
from pumice.llm._description import read_description
from pumice.llm._sampling import Sampler

# A longer prompt is prefilled in chunks, which bounds the memory for activations.
_PREFILL_CHUNK = 512


class Generator:
    """Generates tokens from a file of `pumice.llm.export`. The options are `pumice.load`'s."""

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        description = read_description(path)
        self._model = Model(path, **options)
        if description is None:
            raise FormatError(f"'{os.fspath(path)}' is a model, but not from pumice.llm.export")
        self._description = description
        self._lock = threading.Lock()
        # Whose tokens the cache holds.
        self._owner: object = None
        self._failed = False

    @property
    def max_tokens(self) -> int:
        """The capacity of the cache."""
        return self._description.max_tokens

    @property
    def model(self) -> Model:
        """The loaded model, for its `stats` and `describe()`."""
        return self._model

    def generate(
        self,
        token_ids: Iterable[int],
        max_new_tokens: int | None = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_ids: int | Iterable[int] | None = None,
    ) -> Iterator[int]:
        """Yields the tokens that follow `token_ids`, each as soon as it is known.

        It ends after `max_new_tokens`, when the cache is full, or at one of `stop_ids`, which is
        not yielded. Temperature 0 takes the likeliest token. Above that, tokens are drawn from
        the `top_k` likeliest, and of those from the fewest that make up `top_p` of the probability.
        """
        prompt = _checks.prompt(token_ids, self.max_tokens, self._description.vocab_size)
        # The last token needs no place in the cache.
        count = self.max_tokens - prompt.size + 1
        if max_new_tokens is not None:
            count = min(count, _checks.integer("max_new_tokens", max_new_tokens, 0))
        sampler = Sampler(
            _checks.real("temperature", temperature),
            0 if top_k is None else _checks.integer("top_k", top_k, 0),
            1.0 if top_p is None else _checks.real("top_p", top_p, 1),
            np.random.default_rng(None if seed is None else _checks.integer("seed", seed, 0)),
        )
        stops = set() if stop_ids is None else set(_checks.id_list("stop_ids", stop_ids))
        return self._continue(prompt, count, sampler, stops)

    def _continue(
        self, prompt: NDArray[np.int64], count: int, sampler: Sampler, stops: set[int]
    ) -> Iterator[int]:
        caller = object()
        sequence = np.pad(prompt, ((0, 0), (0, count)))
        # The cache holds the sequence up to here.
        position = 0
        for end in range(prompt.size, prompt.size + count):
            with self._lock:
                if end == prompt.size:
                    self._take_over(caller)
                elif self._owner is not caller:
                    raise InputError("a later generate() has taken over this Generator's cache")
                try:
                    token = self._next(sequence[:, :end], position, sampler)
                except DeviceError:
                    self._failed = True
                    raise
            if token in stops:
                return
            yield token
            sequence[0, end] = token
            position = 0 if self._description.long_rope.invalidates(end) else end

    def _take_over(self, caller: object) -> None:
        self._owner = caller
        # Nothing past the position is read, so only a device's failure calls for clearing.
        if self._failed:
            self._model.reset()
            self._failed = False

    def _next(self, sequence: NDArray[np.int64], position: int, sampler: Sampler) -> int:
        # Without logits to return, only the likeliest token leaves the GPU.
        draws = sampler.temperature > 0
        least = self._description.long_rope.least_first_call(sequence.size)
        longest = self._description.longest_call or _PREFILL_CHUNK
        while position < sequence.size:
            chunk = sequence[:, position : max(position + longest, least)]
            likeliest, logits = self._model(chunk, position, int(draws))
            position += chunk.size
        if likeliest < 0:
            raise Error('the logits are not finite; try an export with weights="fp32"')
        return sampler.draw(logits[0]) if draws else int(likeliest)
