"""Compares the library's tokenizer with the original, on texts that tell tokenizers apart."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

from pumice import _core
from pumice._core import InputError, UnsupportedError
from pumice.llm._tokenizer._template import Template

PROSE = "It 's a tale , is n't it ? They 've said so . I 'm sure you 're right ! A ' b"
AWKWARD = (
    PROSE,
    "",
    " ",
    "Hello, world! I'LL say it's 1234567.89 (or 3/4).",
    "  two  spaces,\ta tab\r\nand\n\n\nlines \n",
    "def f(x):\n        return x**2  # __init__ camelCaseHTTPServer",
    "caf\u00e9 cafe\u0301 \u212b \u1e9b\u0323 q\u0307\u0323 \u0130 \u039f\u0394\u039f\u03a3",
    "\ufb01 \uff21\uff11 \u00bd \u00b2 \u2163 \u32ff \u2122 \u0663\u0664 \u2026",
    "\u65e5\u672c\u8a9e\u3001\uff76\uff9e \ud55c\uad6d \u1112\u1161\u11ab \u0e2a\u0e33",
    "\u041f\u0440\u0438\u0432\u0435\u0442 \u0645\u064e\u0631\u062d\u0628\u0627 \u0915\u094d\u0937",
    "\U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001f1e9\U0001f1ea \u2764\ufe0f \U0010ffff",
    "\x00\x01\x1c\x7f\x85\xa0\xad\u180e\u2003\u200b\u2028\u3000\ufeff\ufffd \u2581a \u2581",
)


def _compare(ours: Sequence[Any], theirs: Sequence[Any], what: str) -> None:
    if ours != theirs:
        at = next(i for i in itertools.count() if ours[i : i + 1] != theirs[i : i + 1])
        found, expected = ours[at : at + 8], theirs[at : at + 8]
        raise UnsupportedError(f"{what[:200]} gives {found!r} in place of {expected!r}")


def _texts(tokenizer: Any, draw: random.Random) -> Iterator[str]:
    yield from AWKWARD
    added = list(map(str, tokenizer.added_tokens_decoder.values()))
    # transformers rewrites a text that holds this one, as a task of filling in the middle.
    added = [token for token in added if token != getattr(tokenizer, "fill_token", None)]
    for _ in range(100):
        parts = []
        for text in draw.choices(AWKWARD, k=4):
            start = draw.randrange(len(text) + 1)
            parts += [text[start : start + draw.randrange(12)], draw.choice(["", " ", "\n"])]
            parts += draw.sample(added, 1) if added and draw.random() < 0.3 else []
        yield "".join(parts)


def _check_decoding(ours: _core.Tokenizer, tokenizer: Any, ids: list[int]) -> None:
    for skip in (False, True):
        expected = tokenizer.decode(ids, skip_special_tokens=skip)
        _compare(ours.decode(ids, skip), expected, f"decoding {ids}")


def check_tokenizer(ours: _core.Tokenizer, tokenizer: Any) -> None:
    draw, size = random.Random(0), len(tokenizer)
    for index, text in enumerate(_texts(tokenizer, draw)):
        try:
            ids = ours.encode(text, index % 2 == 0)
        # Without a token for the unknown, the original fails too.
        except InputError:
            continue
        expected = tokenizer.encode(text, add_special_tokens=index % 2 == 0, verbose=False)
        _compare(ids, expected, f"encoding {text!a}")
        _check_decoding(ours, tokenizer, ids)
        _check_decoding(ours, tokenizer, [*ids[:1], *draw.choices(range(size), k=8)])


def check_chat(ours: _core.Tokenizer, template: Template) -> None:
    """The format's text has been checked; this is for its ids."""
    roles = ["system", "user", "assistant", "user"]
    turns = tuple(zip(roles, ["Be brief.", " Hello!\n", "Hi", "And 2 + 2?"], strict=True))
    for conversation in (turns, turns[:2], turns[1:], turns[1:2]):
        text = template.render(conversation)
        try:
            ids = ours.encode_chat(conversation)
        except InputError:
            continue
        expected = template.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        _compare(ids, expected, f"encoding {text!a}")
