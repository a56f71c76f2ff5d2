"""The text on which a model's activations are measured."""

from typing import Any

from pumice._core import UnsupportedError


class Calibration:
    """Checks `export`'s arguments at once; the text is made when it is needed."""

    def __init__(self, source: Any, tokenizer: Any, kind: str) -> None:
        raise UnsupportedError(f"{kind} weights cannot be calibrated")
