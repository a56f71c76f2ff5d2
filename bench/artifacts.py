"""The files that the cases need, which are kept between runs."""

import hashlib
import inspect
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import torch

from bench import heavy, models


@contextmanager
def whole_or_absent(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        yield draft
        draft.rename(path)


@dataclass(frozen=True)
class Artifacts:
    cache: Path
    workload: models.Workload

    @property
    def folder(self) -> Path:
        sources = "".join(inspect.getsource(module) for module in (models, heavy))
        recipe = sources + version("torch") + version("transformers")
        return self.cache / hashlib.sha256(recipe.encode()).hexdigest()[:12] / self.workload.name

    def module(self) -> torch.nn.Module:
        path = self.folder / "module.pt"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with whole_or_absent(path) as draft:
                torch.save(self.workload.build(), draft)
        module: torch.nn.Module = torch.load(path, weights_only=False, mmap=True)
        return module

    def exported(self) -> Path:
        """A plain export, with no decomposition."""
        path = self.folder / "model.pt2"
        if not path.exists():
            shapes = self.workload.dynamic_shapes()
            program = torch.export.export(
                self.module(), self.workload.inputs(), dynamic_shapes=shapes
            )
            with whole_or_absent(path) as draft:
                torch.export.save(program, draft)
        return path

    def pte(self) -> Path:
        path = self.folder / "model.pte"
        if not path.exists():
            from bench import pte

            module = self.module()
            with whole_or_absent(path) as draft:
                pte.export(module, self.workload.inputs(), draft, force_fp16=True)
        return path

    def ncnn(self) -> Path:
        """A folder with model.ncnn.param and model.ncnn.bin."""
        path = self.folder / "ncnn"
        if not path.exists():
            import pnnx

            module, (x,) = self.module(), self.workload.for_tracing().inputs()
            with whole_or_absent(path) as draft:
                draft.mkdir()
                torch.jit.trace(module, (x,), check_trace=False).save(draft / "model.pt")
                shape = ",".join(map(str, x.shape))
                command = [pnnx.EXEC_PATH, "model.pt", f"inputshape=[{shape}]", "fp16=0"]
                subprocess.run(command, cwd=draft, check=True, capture_output=True)
        return path
