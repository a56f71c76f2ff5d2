"""Files that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pumice._core import FormatError


@contextmanager
def reporting_failure(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FormatError(f"cannot write '{os.fspath(path)}': {error.strerror}") from error


def can_replace(path: str | os.PathLike[str]) -> bool:
    """Renaming must not replace a folder, a pipe or a device such as /dev/null."""
    return os.path.isfile(path) or not os.path.exists(path)


@contextmanager
def draft_of(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file in a folder of its own, which takes the place of `path` if all goes well."""
    if not can_replace(path):
        raise FormatError(f"cannot write '{os.fspath(path)}': it is not a file")
    target = Path(path).resolve()
    with (
        reporting_failure(path),
        tempfile.TemporaryDirectory(prefix=".pumice-", dir=target.parent) as folder,
    ):
        draft = Path(folder) / "draft.pt2"
        yield draft
        draft.replace(target)
