"""From a Hugging Face model to a file."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.export import ExportedProgram
from transformers.cache_utils import Cache, DynamicCache

from pumice._core import InputError, UnsupportedError
from pumice._files import draft_of
from pumice.llm import _archive, _checks, _long_rope, _tokenizer
from pumice.llm._cache import ModelCache
from pumice.llm._calibration import Calibration
from pumice.llm._convert import convert, copy_sharing_tensors
from pumice.llm._decoder import Decoder, Encoding, position_limit
from pumice.llm._description import Description
from pumice.llm._dynamic_rope import DynamicRope, is_dynamic
from pumice.llm._encoder import Encoder
from pumice.llm._images import Images, takes_media
from pumice.llm._sinks import fuse_sinks
from pumice.llm._source import Source, run
from pumice.llm._special_ids import special_ids
from pumice.llm._spill import spilling
from pumice.llm._tracing import trace_encode, trace_step

_KINDS = ("fp32", "fp16", "int8", "int4")
_DEFAULT_TOKENS = 2048


def _check_model(model: Any) -> None:
    head = getattr(model, "get_output_embeddings", lambda: None)()
    if not isinstance(model, torch.nn.Module) or head is None:
        raise InputError(
            f"a {type(model).__name__} predicts no tokens; load the model with a class that"
            " generates, such as transformers.AutoModelForCausalLM"
        )


def _capacity(model: Any, max_tokens: int | None) -> int:
    limit = position_limit(model)
    if max_tokens is None:
        return min(_DEFAULT_TOKENS, limit or _DEFAULT_TOKENS)
    max_tokens = _checks.integer("max_tokens", max_tokens, 2)
    if limit and max_tokens > limit and not is_dynamic(model):
        raise InputError(f"max_tokens is {max_tokens}, but the model has {limit} positions")
    return max_tokens


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def _explained(model: Any) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError, OSError):
        raise
    # The model's own code runs here, and may raise anything.
    except Exception as error:
        name = type(model).__name__
        raise UnsupportedError(f"{name} does not export: {_first_line(error)}") from error


@contextmanager
def _or_text_only(model: Any) -> Iterator[None]:
    """A model whose other inputs do not export is still of use, and its file refuses those."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        reason = _first_line(error)
        warnings.warn(f"{type(model).__name__} is exported for text only: {reason}", stacklevel=6)


def _observe(model: Any, max_tokens: int, dtype: torch.dtype) -> tuple[Cache, Source | None]:
    """Runs the model, to see what it keeps in its cache and what it takes beside tokens."""
    if model.config.is_encoder_decoder:
        encoder = Encoder(model, max_tokens, dtype)
        return encoder.observed, encoder
    cache = DynamicCache(config=model.config)
    run(model, cache, input_ids=torch.zeros(1, 2, dtype=torch.int64, device=model.device))
    if takes_media(model):
        with _or_text_only(model):
            return cache, Images(model, max_tokens, dtype)
    return cache, None


def _trace(decoder: Decoder) -> dict[str, ExportedProgram]:
    programs = {}
    if (source := decoder.source) is not None:
        with _or_text_only(decoder.model) if isinstance(source, Images) else nullcontext():
            encoding = Encoding(decoder.model, source, decoder.in_half)
            programs["encode"] = trace_encode(encoding, decoder.cache.max_tokens)
        if not programs:
            decoder.source = None
    return {"forward": trace_step(decoder), **programs}


def _describe(decoder: Decoder, kind: str) -> Description:
    model, cache, source = decoder.model, decoder.cache, decoder.source
    has_encoder = isinstance(source, Encoder)
    vocab_size = (
        (model.get_decoder() if has_encoder else model).get_input_embeddings().num_embeddings
    )
    return Description(
        cache.max_tokens,
        vocab_size,
        kind,
        _long_rope.of_model(model),
        special_ids(model, vocab_size, has_encoder),
        scaled_beyond=decoder.rope.scaled_beyond,
        rewind=cache.rewind,
        longest_call=cache.longest_call if cache.longest_call < cache.max_tokens else None,
        encode=None if source is None else source.describe(),
    )


def _decoder_of(
    original: Any, max_tokens: int, kind: str, calibration: Calibration | None
) -> Decoder:
    model = copy_sharing_tensors(original)
    # Flash and flex attention are kernels of their own, and not for every device.
    if model.config._attn_implementation not in ("sdpa", "eager"):
        model.set_attn_implementation("eager")
    dtype = torch.float32 if kind == "fp32" else torch.float16
    observed, source = _observe(model, max_tokens, dtype)
    convert(model, kind, calibration)
    if source is None:
        fuse_sinks(model, kind != "fp32")
    rope = DynamicRope(model, max_tokens)
    lengths = (*_long_rope.of_model(model).lengths, rope.scaled_beyond or max_tokens)
    cache = ModelCache(observed, max_tokens, dtype, whole_prompts=min(lengths) < max_tokens)
    return Decoder(model, cache, rope, source, kind != "fp32")


def export_model(
    original: Any,
    path: str | os.PathLike[str],
    max_tokens: int | None,
    kind: str,
    tokenizer: Any = None,
    texts: Any = None,
) -> None:
    if kind not in _KINDS:
        raise InputError(f"weights must be one of {', '.join(_KINDS)}, not {kind!r}")
    _check_model(original)
    max_tokens = _capacity(original, max_tokens)
    calibration = None if texts is None else Calibration(texts, tokenizer, kind)
    extra_files = {} if tokenizer is None else _tokenizer.extra_files(tokenizer)
    # First, so that a path that cannot be written is found before the long steps.
    with draft_of(path) as draft, spilling(draft.parent) as spill:
        with torch.no_grad(), _explained(original):
            decoder = _decoder_of(original, max_tokens, kind, calibration)
            programs = _trace(decoder)
            description = _describe(decoder, kind)
        _archive.write(programs, description, draft, extra_files, spill.release)
