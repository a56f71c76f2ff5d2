"""What a file says of itself, beside its graph."""

import json
import os
import zipfile
from dataclasses import asdict, dataclass, field
from typing import Any

from pumice._core import FormatError
from pumice.llm import _long_rope
from pumice.llm._long_rope import LongRope

FORMAT_VERSION = 2
# Among the archive's extra files.
ENTRY = "pumice_llm.json"
_LONGEST = 1 << 16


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


def _read_entry(path: str | os.PathLike[str]) -> tuple[str, bytes] | None:
    """The folder that holds the archive's contents, and the description's text."""
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if f"/{name}".endswith(f"/extra/{ENTRY}") and not name.startswith("__MACOSX/"):
                    with archive.open(name) as entry:
                        return name.removesuffix(f"extra/{ENTRY}"), entry.read(_LONGEST)
    # A damaged archive raises many kinds of error, and loading the model will say what is wrong.
    except Exception:
        return None
    return None


def _read_long_rope(fields: Any, path: str | os.PathLike[str], root: str) -> LongRope:
    if "long_rope" in fields:
        stated = fields["long_rope"]
        return LongRope(tuple(stated["lengths"]), bool(stated["refills_cache"]))
    if fields["format_version"] > 1:
        return LongRope()
    try:
        with zipfile.ZipFile(path) as archive:
            return _long_rope.of_graph(archive, root)
    except Exception as error:
        raise FormatError(f"'{os.fspath(path)}': the graph is damaged") from error


def read_description(path: str | os.PathLike[str]) -> Description | None:
    """None unless `path` is an archive that has one."""
    entry = _read_entry(path)
    if entry is None:
        return None
    root, text = entry
    damaged = FormatError(f"'{os.fspath(path)}': its {ENTRY} is damaged")
    try:
        fields = json.loads(text)
        version = fields["format_version"]
        if version > FORMAT_VERSION:
            raise FormatError(
                f"'{os.fspath(path)}' has format version {version}, but this Pumice reads up to"
                f" {FORMAT_VERSION}; update Pumice"
            )
        sizes = fields["max_tokens"], fields["vocab_size"]
        long_rope = _read_long_rope(fields, path, root)
        if not all(type(n) is int and n > 0 for n in (version, *sizes, *long_rope.lengths)):
            raise damaged
        longest_call = fields.get("longest_call")
        return Description(*sizes, str(fields["weights"]), long_rope, longest_call=longest_call)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged from None
