"""The `mode` and `options` of torch.compile."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch._inductor import list_mode_options

from pumice._core import InputError


@dataclass(frozen=True)
class Settings:
    compare_all_weights: bool
    load_options: Mapping[str, Any]

    @staticmethod
    def parse(mode: str | None, options: Mapping[str, Any]) -> "Settings":
        # The modes trade compile time against launch overhead, and Pumice has no such choice:
        # it always replays recorded commands.
        if mode is not None and mode not in (modes := list_mode_options()):
            raise InputError(f"mode must be one of {', '.join(modes)}, not {mode!r}")
        load_options = dict(options)
        check = load_options.pop("check_weights", None)
        if check not in (None, "sample", "all"):
            raise InputError(f"check_weights must be sample or all, not {check!r}")
        return Settings(check == "all", load_options)
