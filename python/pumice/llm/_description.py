"""What a file says of itself, beside its graph. src/formats/language_model.cpp reads it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from pumice.llm._long_rope import LongRope

FORMAT_VERSION = 2
# Among the archive's extra files.
ENTRY = "pumice_llm.json"


@dataclass(frozen=True)
class Description:
    max_tokens: int
    vocab_size: int
    weights: str
    long_rope: LongRope
    special_ids: dict[str, list[int]] = field(default_factory=dict)
    scaled_beyond: int | None = None
    rewind: int | None = None
    longest_call: int | None = None
    encode: dict[str, Any] | None = None

    def to_json(self) -> str:
        """docs/llm-models.md describes the fields. Those that say nothing are left out."""
        fields = {"format_version": FORMAT_VERSION} | asdict(self) | self.special_ids
        del fields["special_ids"]
        if not self.long_rope.lengths:
            del fields["long_rope"]
        return json.dumps({key: value for key, value in fields.items() if value not in (None, [])})
