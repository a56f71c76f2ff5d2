from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """What the command line chose, for all cases."""

    device: int
    device_name: str
    peers: list[str]
    cache: Path
    profile: bool
    # What `cases.select` takes.
    patterns: list[str] = field(default_factory=list)
    option_sets: list[dict[str, str]] = field(default_factory=list)
