"""Writes an exported program with its empty cache compressed."""

import json
import shutil
import zipfile
from pathlib import Path

from torch.export import ExportedProgram
from tqdm.auto import tqdm

from pumice import _save
from pumice.llm._description import ENTRY, Description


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


def write(
    program: ExportedProgram, description: Description, draft: Path, extra_files: dict[str, str]
) -> None:
    plain = draft.with_name("model.pt2")
    with plain.open("wb") as file:
        _save.write(program, file, {ENTRY: description.to_json(), **extra_files})
    _repack(plain, draft)
