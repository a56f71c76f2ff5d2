from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Settings:
    """What the command line chose, for all cases."""

    device: int
    device_name: str
    peers: list[str]
    cache: Path
    profile: bool
