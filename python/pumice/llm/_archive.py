"""Writes a language model's programs as one file, with its empty cache compressed."""

from collections.abc import Callable, Mapping
from pathlib import Path

from torch.export import ExportedProgram
from tqdm.auto import tqdm

from pumice._methods import write_methods
from pumice.llm._description import ENTRY, Description


def _is_state(name: str) -> bool:
    """Weights stay as they are, to be read straight from the file."""
    return name.startswith(("cache.", "source."))


def write(
    programs: Mapping[str, ExportedProgram],
    description: Description,
    draft: Path,
    extra_files: Mapping[str, str],
    on_written: Callable[[], object],
) -> None:
    tensors = programs["forward"].state_dict.values()
    total = sum({x.data_ptr(): x.nbytes for x in tensors}.values())
    with tqdm(desc="Writing", total=total, unit="B", unit_scale=True, disable=None) as progress:
        extra_files = {ENTRY: description.to_json(), **extra_files}
        write_methods(programs, draft, extra_files, _is_state, progress.update, on_written)
        progress.total = progress.n
