"""Cases are prepared side by side, and each is timed while the others are paused.

A worker leads a process group, which holds its compilers and probes too. Imports neither torch nor
Pumice.
"""

import fcntl
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Names a folder with the lock, and a file for each worker.
_FOLDER = "PUMICE_BENCH_TURNS"
# For the work that the others have left on the GPU.
_DRAIN_SECONDS = 0.03


def _signal_others(folder: Path, number: signal.Signals) -> None:
    for group in {int(path.stem) for path in folder.glob("*.worker")} - {os.getpgrp()}:
        with suppress(ProcessLookupError):
            os.killpg(group, number)


@contextmanager
def shared_machine() -> Iterator[None]:
    """Workers that start inside this can `join`. None outlives it."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ[_FOLDER] = folder
        try:
            yield
        finally:
            del os.environ[_FOLDER]
            _signal_others(Path(folder), signal.SIGKILL)


def join() -> None:
    os.setpgid(0, 0)
    (Path(os.environ[_FOLDER]) / f"{os.getpid()}.worker").touch()


@contextmanager
def alone() -> Iterator[None]:
    """Pauses the other workers, if there are any. Code and processes inside are alone already."""
    if (name := os.environ.pop(_FOLDER, None)) is None:
        yield
        return
    folder = Path(name)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            _signal_others(folder, signal.SIGSTOP)
            time.sleep(_DRAIN_SECONDS)
            yield
        finally:
            _signal_others(folder, signal.SIGCONT)
            os.environ[_FOLDER] = name
