"""Arguments that come from the caller."""

import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from pumice._core import InputError

_LARGEST = 2**63 - 1


def integer(name: str, value: Any, least: int) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise InputError(f"{name} must be an integer of at least {least}, not {value!r}")


def _real(name: str, value: Any) -> float:
    if isinstance(value, numbers.Real) and abs(float(value)) < float("inf"):
        return float(value)
    raise InputError(f"{name} must be a finite number, not {value!r}")


def id_list(name: str, value: Any) -> list[int]:
    """One id, or a sequence, array or tensor of them, which may be a batch of one."""
    if isinstance(value, str | bytes):
        raise InputError(f"{name} must be token ids, not text; use the model's tokenizer")
    items = value.tolist() if hasattr(value, "tolist") else value
    try:
        items = [items] if isinstance(items, int) else list(items)
        if len(items) == 1 and isinstance(items[0], list | tuple):
            items = items[0]
        ids = [operator.index(item) for item in items]
    except TypeError:
        raise InputError(f"{name} must be one sequence of integers") from None
    # An id beyond 64 bits is as far outside any vocabulary as the largest one within.
    return [max(-_LARGEST, min(token, _LARGEST)) for token in ids]


def utf8(name: str, value: Any) -> bytes:
    if not isinstance(value, str):
        raise InputError(f"{name} must be a str, not a {type(value).__name__}")
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} has a lone surrogate at index {error.start}") from None


def settings(
    max_new_tokens: Any,
    temperature: Any,
    top_k: Any,
    top_p: Any,
    min_p: Any,
    repetition_penalty: Any,
    seed: Any,
) -> list[tuple[str, str]]:
    """As text for the library, which checks their ranges."""
    counts = {"max_new_tokens": max_new_tokens, "top_k": top_k}
    reals = {"top_p": top_p, "min_p": min_p, "repetition_penalty": repetition_penalty}
    given: dict[str, float] = {"temperature": _real("temperature", temperature)}
    given |= {k: min(integer(k, v, 0), _LARGEST) for k, v in counts.items() if v is not None}
    given |= {k: _real(k, v) for k, v in reals.items() if v is not None}
    if seed is not None:
        # A prime, so that all the bits of a longer seed count.
        given["seed"] = integer("seed", seed, 0) % (2**64 - 59)
    return [(name, repr(value)) for name, value in given.items()]


def stops(ids: Any, strings: Any) -> tuple[list[int] | None, list[bytes]]:
    if strings is None:
        strings = []
    elif isinstance(strings, str | bytes) or not isinstance(strings, Iterable):
        strings = [strings]
    texts = [utf8("each of stop_strings", string) for string in strings]
    return None if ids is None else id_list("stop_ids", ids), texts


def named_inputs(inputs: Any) -> dict[str, Any]:
    if inputs is not None and not isinstance(inputs, Mapping):
        raise InputError(f"inputs must be a dict of arrays, not a {type(inputs).__name__}")
    return {name: value for name, value in (inputs or {}).items() if value is not None}


def _content(place: str, content: Any) -> bytes:
    """Text, which may come as a list of parts."""
    if not isinstance(content, list):
        return utf8(f"{place}'s content", content)
    if not all(isinstance(part, Mapping) and part.get("type") == "text" for part in content):
        raise InputError(f"{place} has more than text; use generate with the processor's result")
    return b"".join(utf8(f"{place}'s text", part.get("text")) for part in content)


def turns(messages: Any) -> list[tuple[bytes, bytes]]:
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise InputError('messages must be a list, as in [{"role": "user", "content": "Hello"}]')
    pairs = []
    for index, message in enumerate(messages):
        place = f"message {index}"
        if not isinstance(message, Mapping) or not {"role", "content"} <= set(message):
            raise InputError(f'{place} must be a dict with a "role" and a "content"')
        if message.get("tool_calls"):
            raise InputError(f"{place} has tool calls, which the chat format does not keep")
        pairs.append(
            (utf8(f"{place}'s role", message["role"]), _content(place, message["content"]))
        )
    return pairs
