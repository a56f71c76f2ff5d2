"""LongRoPE, which rotates every token by other frequencies once a sequence is long.

The graph picks the frequencies by the last position of each call. For the cache to agree with
transformers, the generator must therefore choose where its calls end.
"""

from dataclasses import dataclass
from typing import Any

# Their `generate` computes the whole cache anew when the sequence becomes long.
_REFILLING_FAMILIES = ("phi3", "phi4_multimodal", "phimoe")


@dataclass(frozen=True)
class LongRope:
    # A sequence is long beyond this many tokens. Kinds of layer may each have their own.
    lengths: tuple[int, ...] = ()
    refills_cache: bool = False


def of_model(model: Any) -> LongRope:
    parameters = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    kinds = [parameters, *(value for value in parameters.values() if isinstance(value, dict))]
    long = [kind for kind in kinds if kind.get("rope_type") == "longrope"]
    lengths = sorted({int(kind["original_max_position_embeddings"]) for kind in long})
    modules = [cls.__module__ for cls in type(model).__mro__]
    refills = any(f".{family}." in module for module in modules for family in _REFILLING_FAMILIES)
    return LongRope(tuple(lengths), bool(lengths) and refills)
