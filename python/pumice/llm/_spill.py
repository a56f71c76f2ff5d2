"""Keeps converted weights in a file until they are saved, so that they need no host memory."""

import math
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO

import torch
from torch import Tensor

# Smaller tensors stay in memory.
_LEAST_BYTES = 1 << 18


class Spill:
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        # Each holds a descriptor, so they double in size.
        self._maps: list[mmap.mmap] = []
        self._used = self._size = 0

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> tuple[Tensor, int]:
        """A tensor that shows the file from the returned offset on."""
        count = math.prod(shape)
        pages = -(-count * dtype.itemsize // mmap.ALLOCATIONGRANULARITY)
        size = pages * mmap.ALLOCATIONGRANULARITY
        if self._used + size > self._size:
            self._used, self._size = self._size, self._size + max(size, self._size)
            self.file.truncate(self._size)
            length = self._size - self._used
            self._maps.append(mmap.mmap(self.file.fileno(), length, offset=self._used))
        offset, self._used = self._used, self._used + size
        within = offset - (self._size - len(self._maps[-1]))
        flat = torch.frombuffer(self._maps[-1], dtype=dtype, count=count, offset=within)
        return flat.view(shape), offset

    def release(self) -> None:
        """Gives back the pages that have been read. The contents stay in the file."""
        for each in self._maps if hasattr(mmap, "MADV_DONTNEED") else ():
            each.madvise(mmap.MADV_DONTNEED)


_current: ContextVar[Spill | None] = ContextVar("spill", default=None)


@contextmanager
def spilling(folder: Path) -> Iterator[Spill]:
    """The file has no name, and goes with the last of its tensors."""
    with tempfile.TemporaryFile(dir=folder) as file:
        token = _current.set(spill := Spill(file))
        try:
            yield spill
        finally:
            _current.reset(token)


class RowWriter:
    """Fills a new matrix on the host from top to bottom: in the file, while `spilling`."""

    def __init__(self, rows: int, columns: int, dtype: torch.dtype) -> None:
        self._spill = _current.get() if rows * columns * dtype.itemsize >= _LEAST_BYTES else None
        self._offset = self._done = 0
        if self._spill:
            self.matrix, self._offset = self._spill.allocate((rows, columns), dtype)
        else:
            self.matrix = torch.empty(rows, columns, dtype=dtype)

    def append(self, rows: Tensor) -> None:
        rows = rows.to("cpu", self.matrix.dtype).contiguous()
        if self._spill:
            # Through the map, a full disk would end the process.
            self._spill.file.seek(self._offset + self.matrix[: self._done].nbytes)
            self._spill.file.write(rows.numpy().data)
            self._spill.file.flush()
        else:
            self.matrix[self._done : self._done + len(rows)] = rows
        self._done += len(rows)
