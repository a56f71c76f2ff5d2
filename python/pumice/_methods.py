"""Exports several methods of one module into one .pt2 file, which holds each weight once."""

import copy
import inspect
import io
import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch.export import ExportedProgram

from pumice import _save
from pumice._core import InputError
from pumice._export import export_program
from pumice._files import draft_of

_ROOT = "methods/"
_SAMPLE_INPUTS = "data/sample_inputs/model.pt"


def _with_forward(module: torch.nn.Module, name: str) -> torch.nn.Module:
    """The module with this method as its `forward`, so that its weights keep their names."""
    method = getattr(module, name, None) if isinstance(name, str) else None
    if not callable(method):
        raise InputError(f"the module has no method {name!r}")
    if name == "forward":
        return module
    twin = copy.copy(module)
    # The method itself may call the module, and then means its own `forward`, hooks and all.
    own = {key: getattr(twin, key) for key in ("forward", "_forward_hooks", "_forward_pre_hooks")}

    def forward(*args: Any, **kwargs: Any) -> Any:
        with patch.multiple(twin, **own):
            return getattr(twin, name)(*args, **kwargs)

    function = method.forward if isinstance(method, torch.nn.Module) else method
    forward.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    vars(twin).update(forward=forward, _forward_hooks={}, _forward_pre_hooks={})
    return twin


class _Archive:
    """Joins the archives that PyTorch writes for single programs, whose name is always "model"."""

    def __init__(
        self,
        target: zipfile.ZipFile,
        compresses: Callable[[str], bool],
        on_stored: Callable[[int], object],
    ) -> None:
        self._target, self._compresses, self._on_stored = target, compresses, on_stored
        # The name of each storage that is in the target.
        self._storages: dict[tuple[Any, ...], str] = {}

    def add(self, name: str, program: ExportedProgram, source: zipfile.ZipFile) -> None:
        entries = {entry.filename.partition("/")[2]: entry for entry in source.infolist()}
        for folder, tensors in (("weights", program.state_dict), ("constants", program.constants)):
            config = json.loads(source.read(entries[f"data/{folder}/model_{folder}_config.json"]))
            for key, payload in config["config"].items():
                entry = entries[f"data/{folder}/{payload['path_name']}"]
                payload["path_name"] = self._add_storage(folder, key, tensors[key], source, entry)
            self.write(f"data/{folder}/{name}_{folder}_config.json", json.dumps(config))
        self.write(f"models/{name}.json", source.read(entries["models/model.json"]))
        self.write(f"data/sample_inputs/{name}.pt", source.read(entries[_SAMPLE_INPUTS]))
        for path, entry in entries.items():
            is_common = not path.startswith(("data/", "models/", "extra/"))
            if is_common and _ROOT + path not in self._target.NameToInfo:
                self._copy(source, entry, path, False)

    def write(self, path: str, contents: str | bytes) -> None:
        self._target.writestr(zipfile.ZipInfo(_ROOT + path), contents, zipfile.ZIP_DEFLATED)

    def _add_storage(
        self, folder: str, name: str, value: Any, source: zipfile.ZipFile, entry: zipfile.ZipInfo
    ) -> str:
        # Equal contents are not enough, as two empty caches must stay apart.
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
        identity = value.untyped_storage().data_ptr() if is_plain else id(value)
        key = folder, identity, entry.file_size, entry.CRC
        if key not in self._storages:
            stem = entry.filename.rpartition("/")[2].rstrip("0123456789")
            path = self._storages[key] = f"{stem}{len(self._storages)}"
            self._copy(source, entry, f"data/{folder}/{path}", self._compresses(name))
            self._on_stored(entry.file_size)
        return self._storages[key]

    def _copy(
        self, source: zipfile.ZipFile, entry: zipfile.ZipInfo, path: str, compressed: bool
    ) -> None:
        twin = zipfile.ZipInfo(_ROOT + path)
        twin.file_size = entry.file_size
        twin.compress_type = zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED
        with source.open(entry) as reader, self._target.open(twin, "w") as writer:
            shutil.copyfileobj(reader, writer, 1 << 22)


class _Reporting(io.BufferedRandom):
    def __init__(self, raw: Any, on_written: Callable[[], object]) -> None:
        super().__init__(raw)
        self._on_written = on_written

    def write(self, data: Any, /) -> int:
        self._on_written()
        return super().write(data)


def write_methods(
    programs: Mapping[str, ExportedProgram],
    draft: Path,
    extra_files: Mapping[str, str] | None = None,
    compresses: Callable[[str], bool] = lambda name: False,
    on_stored: Callable[[int], object] = lambda size: None,
    on_written: Callable[[], object] = lambda: None,
) -> None:
    """`compresses` picks tensors by their names. `on_stored` is told each one's size in bytes.

    `on_written` is called between the tensors that PyTorch saves.
    """
    notes = {"methods": {name: _save.notes_on(program) for name, program in programs.items()}}
    # A lone `forward` is saved as PyTorch would, so that `torch.export.load` opens it.
    if programs.keys() == {"forward"}:
        programs, notes = {"model": programs["forward"]}, notes["methods"]["forward"]
    with zipfile.ZipFile(draft, "w") as target:
        archive = _Archive(target, compresses, on_stored)
        for name, program in programs.items():
            raw = tempfile.TemporaryFile(dir=draft.parent, buffering=0)  # noqa: SIM115
            with _Reporting(raw, on_written) as single:
                _save.write(program, single)
                with zipfile.ZipFile(single) as source:
                    archive.add(name, program, source)
        for name, text in {**(extra_files or {}), _save.NOTES: json.dumps(notes)}.items():
            archive.write(f"extra/{name}", text)


def export_methods(
    module: torch.nn.Module,
    methods: Mapping[str, Sequence[Any]],
    path: str | os.PathLike[str],
    dynamic_shapes: Mapping[str, Any] | None,
) -> None:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not a {type(module).__name__}")
    if not isinstance(methods, Mapping) or not methods:
        raise InputError('the methods must be a dict of example inputs, as in {"encode": (x,)}')
    shapes = {} if dynamic_shapes is None else dynamic_shapes
    if not isinstance(shapes, Mapping) or not shapes.keys() <= methods.keys():
        raise InputError(f"dynamic_shapes must be a dict by method: {', '.join(map(str, methods))}")
    twins = {name: _with_forward(module, name) for name in methods}
    programs = {
        name: export_program(twins[name], args, None, shapes.get(name))
        for name, args in methods.items()
    }
    with draft_of(path) as draft:
        write_methods(programs, draft)
