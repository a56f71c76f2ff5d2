"""Timing, and the row of results that each case gives. Imports neither torch nor Pumice."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from bench.turns import alone

WARM_UP_SECONDS = 0.1
TIMED_SECONDS = 0.25


class WrongResultError(Exception):
    pass


def require_close(error: float, tolerance: float) -> None:
    # Written so that NaN fails.
    if not error <= tolerance:
        raise WrongResultError(f"relative error {error:.2g}, allowed {tolerance:.2g}")


def tolerance_for(options: Mapping[str, str], usual: float) -> float:
    return 2 * usual if options.get("precision") == "fast" else usual


def once_ms(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def median_ms(call: Callable[[], object]) -> float:
    """`call` must return only when its work is complete."""

    def repeat(seconds: float, at_least: int) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < at_least or time.perf_counter() < end:
            times.append(once_ms(call))
        return times

    with alone():
        repeat(WARM_UP_SECONDS, 1)
        return statistics.median(repeat(TIMED_SECONDS, 3))


@dataclass
class Row:
    group: str
    name: str
    # By column, in order. None where nothing was measured.
    values: dict[str, float | None] = field(default_factory=dict)
    # By who failed: "pumice" or a peer.
    failures: dict[str, str] = field(default_factory=dict)
    # For the JSON report only.
    details: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def attempt(self, who: str) -> Iterator[None]:
        """Notes a failure in the row, so that the run goes on."""
        try:
            yield
        except Exception as error:
            self.failures[who] = f"{type(error).__name__}: {error}".strip()[:600]
