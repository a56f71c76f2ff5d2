"""The ids with which a model's generation config starts, ends and restricts a generation."""

from typing import Any

from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from pumice._core import InputError


def _listed(config: Any, name: str) -> list[int]:
    ids = getattr(config, name, None)
    return [] if ids is None else list(ids) if isinstance(ids, list | tuple) else [ids]


def _language_id(config: Any, forced: int | None) -> int:
    language = getattr(config, "language", None)
    if language is None and forced is not None:
        return forced
    language = (language or "en").lower().strip("<|>")
    token = f"<|{TO_LANGUAGE_CODE.get(language, language)}|>"
    if token not in config.lang_to_id:
        raise InputError(f"the model does not know the language {language!r} of its config")
    return int(config.lang_to_id[token])


def _task_ids(config: Any) -> list[int]:
    """What follows the first token of a model that is told a language and a task."""
    forced = dict(getattr(config, "forced_decoder_ids", None) or ())
    ids = [forced[place] for place in sorted(forced) if forced[place] is not None]
    if getattr(config, "lang_to_id", None):
        ids = [_language_id(config, forced.get(1))]
        if tasks := getattr(config, "task_to_id", None):
            task = getattr(config, "task", None)
            ids.append(tasks[task] if task else forced.get(2, tasks["transcribe"]))
    return ids + [x for x in _listed(config, "no_timestamps_token_id") if x not in ids]


def _start_ids(config: Any, has_encoder: bool) -> list[int]:
    first = _listed(config, "bos_token_id")
    if not has_encoder:
        return first
    first = _listed(config, "decoder_start_token_id") or first
    return first and first + _listed(config, "forced_bos_token_id") + _task_ids(config)


def special_ids(model: Any, vocab_size: int, has_encoder: bool) -> dict[str, list[int]]:
    """By their names in a file's description."""
    config = getattr(model, "generation_config", None)
    lists = {
        "stop_ids": _listed(config, "eos_token_id"),
        "start_ids": _start_ids(config, has_encoder),
        "suppress_ids": _listed(config, "suppress_tokens"),
        "suppress_first_ids": _listed(config, "begin_suppress_tokens"),
    }
    # A configuration whose vocabulary was made smaller keeps the ids of the whole one.
    return {name: [int(x) for x in ids if 0 <= x < vocab_size] for name, ids in lists.items()}
