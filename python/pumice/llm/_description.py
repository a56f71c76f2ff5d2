"""What a file says of itself, beside its graph."""

import json
import os
import zipfile
from dataclasses import asdict, dataclass

from pumice._core import FormatError

FORMAT_VERSION = 1
# Among the archive's extra files.
ENTRY = "pumice_llm.json"
_LONGEST = 1 << 16


@dataclass(frozen=True)
class Description:
    max_tokens: int
    vocab_size: int
    weights: str

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION} | asdict(self))


def _read_entry(path: str | os.PathLike[str]) -> bytes | None:
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if f"/{name}".endswith(f"/extra/{ENTRY}") and not name.startswith("__MACOSX/"):
                    with archive.open(name) as entry:
                        return entry.read(_LONGEST)
    # A damaged archive raises many kinds of error, and loading the model will say what is wrong.
    except Exception:
        return None
    return None


def read_description(path: str | os.PathLike[str]) -> Description | None:
    """None unless `path` is an archive that has one."""
    text = _read_entry(path)
    if text is None:
        return None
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
        if not all(type(number) is int and number > 0 for number in (version, *sizes)):
            raise damaged
        return Description(*sizes, str(fields["weights"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged from None
