"""Python's side of the library's Generator: it takes Python's kinds of argument."""

from __future__ import annotations

import collections.abc
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from pumice import _core
from pumice.llm import _checks

if TYPE_CHECKING:
    from pumice import ModelFile

_Item = TypeVar("_Item")


class Generation(collections.abc.Generator[_Item, None, None]):
    """Yields an answer as it is computed."""

    def __init__(self, source: _core.Generation, read: Callable[[], _Item | None]) -> None:
        self._source, self._read = source, read

    @property
    def stop_reason(self) -> str | None:
        """Why it ended: "stop_id", "stop_string", "length" or "cancelled". None until then."""
        return self._source.stop_reason

    def cancel(self) -> None:
        """Ends it. Any thread may call this."""
        self._source.cancel()

    def send(self, value: None) -> _Item:
        item = self._read()
        if item is None:
            raise StopIteration
        return item

    def throw(self, typ: Any, val: Any = None, tb: Any = None) -> _Item:
        self.cancel()
        self._read = lambda: None
        return super().throw(typ, val, tb)


class Generator:
    """Generates from a file of `pumice.llm.export`. The options are `pumice.load`'s.

    Unless `precision` is given, a quantised file of format 2 or later runs with "fast".
    """

    def __init__(self, path: ModelFile, **options: Any) -> None:
        self._core = _core.Generator(path, **options)
        self._model = self._core.model

    @property
    def max_tokens(self) -> int:
        """The capacity of the cache."""
        return self._core.max_tokens

    @property
    def model(self) -> _core.Model:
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
        *,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        stop_strings: str | Iterable[str] | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> Generation[int]:
        """Yields the tokens that follow `token_ids`, each as soon as it is known.

        It ends after `max_new_tokens`, when the cache is full, at one of `stop_ids`, which is not
        yielded, or with the token that completes one of `stop_strings`. Without `stop_ids`, the
        model's own apply. Temperature 0 takes the likeliest token. Above that, tokens are drawn
        from the `top_k` likeliest, of those from the fewest that make up `top_p` of the
        probability, and of those from the ones with at least `min_p` of the likeliest's.

        `inputs` are for the model's encoder, or its images, by transformers' names.
        """
        prompt = _checks.id_list("token_ids", token_ids)
        settings = _checks.settings(
            max_new_tokens, temperature, top_k, top_p, min_p, repetition_penalty, seed
        )
        stops = _checks.stops(stop_ids, stop_strings)
        source = self._core.generate(prompt, settings, *stops, _checks.named_inputs(inputs))
        return Generation(source, source.next_token)

    def chat(
        self,
        messages: Iterable[Mapping[str, Any]],
        max_new_tokens: int | None = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_ids: int | Iterable[int] | None = None,
        *,
        min_p: float | None = None,
        repetition_penalty: float | None = None,
        stop_strings: str | Iterable[str] | None = None,
    ) -> Generation[str]:
        """Yields the assistant's answer as pieces of text, which ends before a stop string.

        Each message has a "role" and a "content". The other arguments are those of `generate`.
        """
        turns = _checks.turns(messages)
        settings = _checks.settings(
            max_new_tokens, temperature, top_k, top_p, min_p, repetition_penalty, seed
        )
        source = self._core.chat(turns, settings, *_checks.stops(stop_ids, stop_strings))
        return Generation(source, source.next_text)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """The ids that the model's tokenizer gives."""
        return self._core.encode(_checks.utf8("text", text), bool(add_special_tokens))

    def decode(self, token_ids: int | Iterable[int], skip_special_tokens: bool = False) -> str:
        """The text that the model's tokenizer gives."""
        return self._core.decode(_checks.id_list("token_ids", token_ids), bool(skip_special_tokens))
