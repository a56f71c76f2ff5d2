"""Guards: the conditions on its inputs' sizes under which an exported graph is right."""

from pumice._guards._conditions import Guard, Guards, Size, collect
from pumice._guards._decisions import Recorder

__all__ = ["Guard", "Guards", "Recorder", "Size", "collect"]
