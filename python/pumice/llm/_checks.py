"""Arguments that come from the caller."""

import math
import numbers
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pumice._core import InputError


def integer(name: str, value: Any, least: int) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise InputError(f"{name} must be an integer of at least {least}, not {value!r}")


def real(name: str, value: Any, most: float = math.inf) -> float:
    if isinstance(value, numbers.Real) and 0 <= float(value) <= most and math.isfinite(value):
        return float(value)
    bounds = f"from 0 to {most}" if math.isfinite(most) else "of at least 0"
    raise InputError(f"{name} must be a number {bounds}, not {value!r}")


def id_list(name: str, value: Any) -> list[int]:
    """One id, or a sequence, array or tensor of them, which may be a batch of one."""
    if isinstance(value, str | bytes):
        raise InputError(f"{name} must be token ids, not text; use the model's tokenizer")
    items = value.tolist() if hasattr(value, "tolist") else value
    try:
        items = [items] if isinstance(items, int) else list(items)
        if len(items) == 1 and isinstance(items[0], list | tuple):
            items = items[0]
        return [operator.index(item) for item in items]
    except TypeError:
        raise InputError(f"{name} must be one sequence of integers") from None


def prompt(value: Any, max_tokens: int, vocab_size: int) -> NDArray[np.int64]:
    ids = id_list("token_ids", value)
    if not ids:
        raise InputError("the prompt is empty; give at least the model's start token")
    if len(ids) > max_tokens:
        raise InputError(
            f"the prompt has {len(ids)} tokens, but the model was exported with"
            f" max_tokens={max_tokens}"
        )
    for token in (min(ids), max(ids)):
        if not 0 <= token < vocab_size:
            raise InputError(f"token id {token} is outside the vocabulary of {vocab_size}")
    return np.array([ids], np.int64)
