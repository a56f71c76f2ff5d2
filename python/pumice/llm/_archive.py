"""Writes an exported program whole or not at all, with its empty cache compressed."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.export import ExportedProgram
from tqdm.auto import tqdm

from pumice._core import FormatError
from pumice.llm._description import ENTRY, Description


@contextmanager
def draft_of(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file in a folder of its own, which takes the place of `path` if all goes well."""
    target = Path(path).resolve()
    try:
        if target.exists() and not target.is_file():
            raise FormatError(f"cannot write '{os.fspath(path)}': it is not a file")
        with tempfile.TemporaryDirectory(prefix=".pumice-", dir=target.parent) as folder:
            draft = Path(folder) / "draft.pt2"
            yield draft
            draft.replace(target)
    except OSError as error:
        raise FormatError(f"cannot write '{os.fspath(path)}': {error.strerror}") from error


def _compressible(archive: zipfile.ZipFile) -> set[str]:
    """The graph and the cache. Weights stay as they are, to be read straight from the file."""
    config = next(name for name in archive.namelist() if name.endswith("_weights_config.json"))
    folder = config.rpartition("/")[0]
    weights = json.loads(archive.read(config))["config"]
    caches = (entry for name, entry in weights.items() if name.startswith("cache."))
    texts = (name for name in archive.namelist() if name.endswith(".json"))
    return {*texts, *(f"{folder}/{entry['path_name']}" for entry in caches)}


def _repack(plain: Path, packed: Path) -> None:
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(packed, "w") as target:
        compressible = _compressible(source)
        total = sum(entry.file_size for entry in source.infolist())
        with tqdm(desc="Writing", total=total, unit="B", unit_scale=True, disable=None) as progress:
            for entry in source.infolist():
                copy = zipfile.ZipInfo(entry.filename)
                copy.file_size = entry.file_size
                if entry.filename in compressible:
                    copy.compress_type = zipfile.ZIP_DEFLATED
                with source.open(entry) as reader, target.open(copy, "w") as writer:
                    shutil.copyfileobj(reader, writer, 1 << 22)
                progress.update(entry.file_size)


def write(program: ExportedProgram, description: Description, draft: Path) -> None:
    plain = draft.with_name("model.pt2")
    with plain.open("wb") as file:
        torch.export.save(program, file, extra_files={ENTRY: description.to_json()})
    _repack(plain, draft)
