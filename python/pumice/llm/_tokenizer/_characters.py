"""What the tokenizers library does to each character, found by asking it.

Its parts each follow another version of Unicode, so no other table would be exact.
"""

import base64
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tokenizers
from tokenizers import normalizers, pre_tokenizers

_SURROGATES = range(0xD800, 0xE000)
# Hugging Face looks up no longer text in SentencePiece's table.
_LONGEST_KEY = 5


@functools.cache
def _everything() -> str:
    return "".join(
        map(chr, itertools.chain(range(_SURROGATES.start), range(_SURROGATES.stop, 0x110000)))
    )


@functools.cache
def _eventful() -> str:
    """All but the planes of plain ideographs, of private use and without characters."""
    everything, gap = _everything(), len(_SURROGATES)
    spans = (0x2F800, 0x2FA20), (0xE0000, 0xE0200)
    return everything[: 0x20000 - gap] + "".join(everything[a - gap : b - gap] for a, b in spans)


def _bounds(characters: Iterable[str]) -> list[int]:
    """Where each range of these characters starts, and the code point after it."""
    member = np.zeros(0x110001, np.int8)
    member[np.fromiter(map(ord, characters), np.int64)] = 1
    bounds: list[int] = np.flatnonzero(np.diff(member, prepend=0)).tolist()
    return bounds


def _character_class(characters: Iterable[str]) -> str:
    bounds = _bounds(characters)
    pairs = zip(bounds[::2], bounds[1::2], strict=True)
    ranges = "".join(rf"\x{{{first:x}}}-\x{{{end - 1:x}}}" for first, end in pairs)
    return f"[{ranges}]" if ranges else r"[^\s\S]"


@functools.cache
def matched_by(atom: str) -> str:
    """A class for PCRE2 of the characters that one atom of an Oniguruma pattern matches."""
    others = normalizers.Replace(tokenizers.Regex(f"(?:(?!{atom})(?m:.)){{1,4096}}"), "")
    return _character_class(others.normalize_str(_everything()))


@functools.cache
def delimiters(name: str) -> str:
    """The class of characters that the pre-tokenizer Digits or Punctuation splits off."""
    isolating = pre_tokenizers.Digits(True) if name == "Digits" else pre_tokenizers.Punctuation()
    parts = isolating.pre_tokenize_str("a".join(_eventful()))
    return _character_class(part for part, _ in parts if len(part) == 1 and part != "a")


def _changes(normalizer: Any, before: str = "", after: str = "") -> dict[str, str]:
    """What becomes of each character that changes, between these two texts."""
    # Of private use, so that no normaliser touches it.
    separator = "\U000f0000"
    probes = [before + character + after for character in _eventful()]
    results = normalizer.normalize_str(separator.join(probes)).split(separator)
    triples = zip(_eventful(), probes, results, strict=True)
    return {character: result for character, probe, result in triples if result != probe}


@functools.cache
def table_of(name: str) -> dict[str, str]:
    """For a normaliser without settings that takes each character by itself."""
    return _changes(getattr(normalizers, name)())


@functools.cache
def normal_form_bounds() -> list[int]:
    """The characters that decompose, combine or are part of a decomposition."""
    # Marks of the highest and the lowest combining class, which swap across any other mark.
    changes = _changes(normalizers.NFKD(), "\u0345", "\u0334")
    return _bounds(itertools.chain(changes, *changes.values()))


def _leaves(units: Any) -> Iterator[tuple[bytes, int]]:
    """The short keys of a double-array trie in the layout of Darts-clone, with their values."""
    offsets = (units >> 10) << ((units & 512) >> 6)
    labels = np.arange(1, 256)
    level = [(b"", int(offsets[0]))]
    for _ in range(_LONGEST_KEY):
        parents, level = level, []
        for key, base in parents:
            children = base ^ labels
            for child in children[units[children] & 0x800000FF == labels].tolist():
                longer, place = key + bytes([child ^ base]), child ^ int(offsets[child])
                level.append((longer, place))
                if units[child] & 256:
                    yield longer, int(units[place]) & 0x7FFFFFFF


def sentencepiece_table(charsmap: str) -> dict[str, str]:
    """From the size of a trie, the trie, and the replacements, each ended by a zero."""
    data = base64.b64decode(charsmap)
    size = int.from_bytes(data[:4], "little")
    if size == 0:
        return {}
    units, texts = np.frombuffer(data, "<u4", size // 4, 4).astype(np.int64), data[4 + size :]
    return {key.decode(): texts[at : texts.index(0, at)].decode() for key, at in _leaves(units)}
