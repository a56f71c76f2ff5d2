"""A Hugging Face tokenizer as the extra files of an archive; see docs/tokenizers.md."""

import json
from typing import Any

import tokenizers
import transformers

from pumice import _core
from pumice._core import FormatError, InputError, UnsupportedError
from pumice.llm._tokenizer import _chat, _check, _pipeline
from pumice.llm._tokenizer._template import Template

TOKENIZER_ENTRY = "pumice_tokenizer.json"
CHAT_ENTRY = "pumice_chat.json"


def unwrapped(given: Any) -> Any:
    """transformers' tokenizer, from itself, a processor, or one of the tokenizers library."""
    if isinstance(given, tokenizers.Tokenizer):
        return transformers.PreTrainedTokenizerFast(tokenizer_object=given)
    tokenizer = given.tokenizer if _is_processor(given) else given
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise InputError(
            f"tokenizer is a {type(given).__name__}; load one with transformers.AutoTokenizer"
        )
    return tokenizer


def _is_processor(given: Any) -> bool:
    return hasattr(given, "tokenizer") and not hasattr(given, "encode")


def _chat_source(given: Any, tokenizer: Any) -> str | None:
    source = getattr(given, "chat_template", None) or tokenizer.chat_template
    return source.get("default") if isinstance(source, dict) else source or None


def _compact(description: dict[str, Any]) -> str:
    return json.dumps(description, ensure_ascii=False, separators=(",", ":"))


def _tokenizer_file(tokenizer: Any) -> str:
    try:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise UnsupportedError("it is not built on the tokenizers library")
        text = _compact(_pipeline.describe(tokenizer))
        _check.check_tokenizer(_core.Tokenizer(text, ""), tokenizer)
    except (FormatError, UnsupportedError) as error:
        raise UnsupportedError(
            f"the {type(tokenizer).__name__} cannot be reproduced: {error}. Export without"
            " tokenizer=, and pass token ids"
        ) from None
    return text


def _chat_file(template: Template, tokenizer_file: str) -> str:
    try:
        text = _compact(_chat.describe(template))
        _check.check_chat(_core.Tokenizer(tokenizer_file, text), template)
    except (FormatError, UnsupportedError) as error:
        raise UnsupportedError(
            f"the chat template cannot be reproduced: {error}. Set the tokenizer's chat_template to"
            " a simpler one, or to None"
        ) from None
    return text


def extra_files(given: Any) -> dict[str, str]:
    """Raises UnsupportedError unless the library gives the tokenizer's own results with them."""
    tokenizer = unwrapped(given)
    files = {TOKENIZER_ENTRY: _tokenizer_file(tokenizer)}
    if source := _chat_source(given, tokenizer):
        files[CHAT_ENTRY] = _chat_file(Template(tokenizer, source), files[TOKENIZER_ENTRY])
    return files
