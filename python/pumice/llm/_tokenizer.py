"""A Hugging Face tokenizer as the extra files of an archive."""

from typing import Any

from pumice._core import UnsupportedError


def extra_files(tokenizer: Any) -> dict[str, str]:
    raise UnsupportedError(f"a {type(tokenizer).__name__} cannot be exported")
