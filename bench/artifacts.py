"""The files that the cases need, made in parallel before any timing and kept between runs."""

import hashlib
import inspect
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from bench import heavy, models, peers
from bench.cases import ModelCase, PteCase

Job = Callable[[], object]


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


def _make(artifacts: Artifacts, wanted: set[tuple[str, bool]]) -> None:
    artifacts.exported()
    for peer, half in wanted:
        if peer == "pte":
            artifacts.pte()
        if peer == "ncnn":
            artifacts.ncnn()
        if peer == "compiled":
            # Fills the compiler's disk cache, which the timed run then hits.
            peers.cuda_compiled(artifacts.module(), artifacts.workload.inputs(), half)


def jobs_for(cache: Path, cases: Iterable[ModelCase], chosen: list[str]) -> list[Job]:
    jobs: dict[Artifacts, set[tuple[str, bool]]] = {}
    for case in cases:
        artifacts = Artifacts(cache, case.workload)
        wanted = {
            (peer, case.half)
            for peer in peers.applicable(case, chosen)
            if peer == "compiled" or (peer == "ncnn" and not (artifacts.folder / "ncnn").exists())
        }
        if isinstance(case, PteCase) and not (artifacts.folder / "model.pte").exists():
            wanted.add(("pte", case.half))
        if wanted or not (artifacts.folder / "model.pt2").exists():
            jobs.setdefault(artifacts, set()).update(wanted)
    return [partial(_make, artifacts, wanted) for artifacts, wanted in jobs.items()]


def run_in_parallel(jobs: list[Job]) -> None:
    """A failure here is left for the case itself to meet and report."""
    cores = len(os.sched_getaffinity(0))
    workers = min(len(jobs), cores)
    if workers < 2:
        return
    print(f"Preparing {len(jobs)} models", file=sys.stderr, flush=True)
    threads = cores // workers
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(threads))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, torch.set_num_threads, (threads,)) as pool:
        for job in jobs:
            pool.submit(job)
