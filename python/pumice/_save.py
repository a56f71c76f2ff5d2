"""Writes an exported program as a .pt2 file."""

import collections
import copy
import dataclasses
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from pumice._core import Error, FormatError
from pumice._export import guards_of
from pumice._files import can_replace, draft_of, reporting_failure

# Among the archive's extra files. docs/formats.md describes it.
NOTES = "pumice.json"


def _can_save(spec: pytree.TreeSpec) -> bool:
    """Whether PyTorch has a name for the type at the root of `spec`."""
    kind = spec.context if spec.type is collections.namedtuple else spec.type
    entry = pytree.SUPPORTED_SERIALIZED_TYPES.get(kind)
    return entry is not None and entry.serialized_type_name != pytree.NO_SERIALIZED_TYPE_NAME_FOUND


def _plain(spec: pytree.TreeSpec, fields: set[str]) -> pytree.TreeSpec:
    """Replaces each named tuple that PyTorch cannot save by a dict, and notes its `fields`.

    Registering the type would make a file that opens only where it is registered too.
    """
    if spec.is_leaf():
        return spec
    children = [_plain(child, fields) for child in spec.children()]
    if _can_save(spec):
        return pytree.TreeSpec(spec.type, spec.context, children)
    kind = spec.context if spec.type is collections.namedtuple else spec.type
    names = list(getattr(kind, "__match_args__", ()))
    if len(names) != len(children):
        return pytree.TreeSpec(tuple, None, children)
    fields.update(names)
    return pytree.TreeSpec(dict, names, children)


def _with_plain_nesting(program: ExportedProgram) -> ExportedProgram:
    root, *others = program.module_call_graph
    assert root.signature is not None
    fields: set[str] = set()
    inputs, outputs = _plain(root.signature.in_spec, fields), _plain(root.signature.out_spec, set())
    signature = dataclasses.replace(root.signature, in_spec=inputs, out_spec=outputs)
    plain = copy.copy(program)
    plain._module_call_graph = [dataclasses.replace(root, signature=signature), *others]
    if inputs != root.signature.in_spec:
        plain._example_inputs = inputs.unflatten(pytree.tree_leaves(program.example_inputs))
        field = re.compile(rf"\.({'|'.join(fields)})\b(?!\()")
        plain._guards_code = [field.sub(r"['\1']", code) for code in program._guards_code]
    return plain


def notes_on(program: ExportedProgram) -> dict[str, Any]:
    guards = guards_of(program)
    if not guards:
        return {}
    return {"guards": [dataclasses.asdict(g) for g in (*guards.branches, *guards.operators)]}


def write(
    program: ExportedProgram,
    file: IO[bytes],
    extra_files: Mapping[str, str] | None = None,
    shared_state: Iterable[str] | None = None,
) -> None:
    notes = notes_on(program)
    if shared_state is not None:
        notes["shared_state"] = sorted(shared_state)
    if notes:
        extra_files = {**(extra_files or {}), NOTES: json.dumps(notes)}
    options: dict[str, Any] = {"extra_files": extra_files} if extra_files else {}
    torch.export.save(_with_plain_nesting(program), file, **options)


def save(program: ExportedProgram, path: str | os.PathLike[str]) -> None:
    place = draft_of(path) if can_replace(path) else nullcontext(Path(path))
    with reporting_failure(path), place as target, target.open("wb") as file:
        write(program, file)


@contextmanager
def saved(program: ExportedProgram, shared_state: Iterable[str] | None = None) -> Iterator[Path]:
    """A temporary file of `program`, to load a model from. Errors do not quote its path."""
    with ExitStack() as stack:
        try:
            folder = tempfile.TemporaryDirectory(prefix="pumice-", ignore_cleanup_errors=True)
            path = Path(stack.enter_context(folder)) / "model.pt2"
            with path.open("wb") as file:
                write(program, file, shared_state=shared_state)
        except OSError as error:
            raise FormatError(
                f"cannot write the model to a temporary file: {error.strerror}; "
                "TMPDIR names the folder for it"
            ) from None
        try:
            yield path
        except Error as error:
            # The library escapes the bytes of a path that are not UTF-8.
            name = os.fsencode(path).decode(errors="backslashreplace")
            message = str(error).replace(f"{name}: ", "").replace(f"'{name}'", "a temporary file")
            error.args = (message,)
            raise
