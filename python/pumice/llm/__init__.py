"""Text generation with Hugging Face decoders.

`Generator` needs only NumPy. `export` imports torch and transformers when called.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from pumice.llm._generator import Generator

if TYPE_CHECKING:
    import torch

__all__ = ["Generator", "export"]


def export(
    hf_model: torch.nn.Module,
    path: str | os.PathLike[str],
    max_tokens: int | None = None,
    weights: str = "fp16",
    *,
    tokenizer: Any = None,
    calibration: str | Iterable[str] | None = None,
) -> None:
    """Saves a causal language model, with its key-value cache, as a .pt2 file.

    `max_tokens` is the cache's capacity, for the prompt and the answer together: by default 2048,
    or the model's own limit if that is lower. `weights` is "fp32", "fp16", "int8" or "int4".
    The model is left as it is.

    `tokenizer` is transformers', and goes into the file with its chat format. `calibration` rounds
    quantised weights so as to keep the model's predictions on some text: "self" for text that the
    model samples, or a list of texts, which needs `tokenizer`.
    """
    from pumice.llm._export import export_model

    export_model(hf_model, path, max_tokens, weights, tokenizer, calibration)
