"""Measures the cases that are whole models."""

import json
import math
import os
import statistics
import tempfile
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch

import pumice
from bench import peers
from bench.artifacts import Artifacts
from bench.cases import ModelCase, PteCase
from bench.measure import Row, median_ms, once_ms, require_close, tolerance_for
from bench.models import Workload
from bench.reference import Reference, relative_error
from bench.settings import Settings
from bench.turns import alone


@dataclass
class _Checked:
    model: pumice.Model
    arrays: list[Any]
    error: float


def _load_checked(case: ModelCase, settings: Settings, reference: Reference) -> _Checked:
    artifacts = Artifacts(settings.cache, case.workload)
    path = artifacts.pte() if isinstance(case, PteCase) else artifacts.exported()
    model = pumice.load(path, device=settings.device, **case.options)
    arrays = [x.numpy() for x in case.workload.inputs()]
    error = relative_error(model(*arrays), reference.output)
    require_close(error, tolerance_for(case.options, reference.tolerance))
    return _Checked(model, arrays, error)


@cache
def _reference(artifacts: Artifacts, workload: Workload, half: bool) -> Reference:
    reference = Reference(artifacts.module(), workload.inputs(), workload.inputs(seed=2), half)
    # The other workers need the GPU's memory too.
    torch.cuda.empty_cache()
    return reference


def live_peak(model: pumice.Model) -> int:
    """The most bytes of activations that are live while the kernels run one after another."""
    kernels = model.describe()["kernels"]
    spans: dict[int, tuple[int, int, int]] = {}
    for step, kernel in enumerate(kernels):
        for tensor in kernel["inputs"] + kernel["outputs"]:
            if tensor["role"] in ("activation", "scratch"):
                size = math.prod(tensor["shape"]) * getattr(torch, tensor["dtype"]).itemsize
                spans[tensor["id"]] = (spans.get(tensor["id"], (step,))[0], step, size)
    return max(
        sum(size for first, last, size in spans.values() if first <= step <= last)
        for step in range(len(kernels))
    )


def _time_pumice(row: Row, case: ModelCase, settings: Settings, reference: Reference) -> None:
    checked = _load_checked(case, settings, reference)
    model, arrays = checked.model, checked.arrays
    resident = [pumice.tensor(x, settings.device) for x in arrays]
    error = relative_error(model(*resident).numpy(), reference.output)
    require_close(error, tolerance_for(case.options, reference.tolerance))
    row.values["host"] = median_ms(partial(model, *arrays))
    row.values["resident"] = median_ms(partial(model, *resident))
    stats = model.stats
    row.values |= {"dispatches": stats.dispatches, "error": checked.error}
    row.values["arena MiB"] = stats.arena_bytes >> 20
    row.values["arena/live"] = stats.arena_bytes / live_peak(model)
    row.details |= {"arena_bytes": stats.arena_bytes, "pipelines": stats.pipelines}
    if settings.profile:
        row.details["kernels"] = alone()(pumice._core.profile)(model, *resident)


def latency(row: Row, case: ModelCase, settings: Settings) -> None:
    columns = [peer for peer in settings.peers if peer in peers.FOR_MODELS]
    row.values = dict.fromkeys(["host", "resident", *columns, "dispatches", "error"])
    artifacts = Artifacts(settings.cache, case.workload)
    module, inputs = artifacts.module(), case.workload.inputs()
    reference = _reference(artifacts, case.workload, case.half)
    row.details |= {"tolerance": reference.tolerance, "signal": reference.signal}
    with row.attempt("pumice"):
        _time_pumice(row, case, settings, reference)

    def check(peer: str, output: torch.Tensor) -> None:
        # Peers sum in fp16 or TF32, so they are held only to computing the same function.
        error = row.details[f"{peer}_error"] = relative_error(output, reference.output)
        require_close(error, reference.signal / 2)

    for peer in peers.applicable(case, settings.peers):
        with row.attempt(peer):
            if peer == "ncnn":
                output, time = peers.ncnn(artifacts.ncnn(), inputs, case.half, settings.device_name)
                check(peer, output)
                row.values[peer] = time
            else:
                call = peers.PYTORCH[peer](module, inputs, case.half)
                check(peer, call())
                row.values[peer] = median_ms(call)


def load_time(row: Row, case: ModelCase, settings: Settings) -> None:
    artifacts = Artifacts(settings.cache, case.workload)
    _load_checked(case, settings, _reference(artifacts, case.workload, case.half))
    path = artifacts.exported()
    options = json.dumps({"device": settings.device, **case.options})
    with tempfile.TemporaryDirectory() as empty, alone():
        # The drivers keep caches of their own, which must start empty too.
        caches = ["PUMICE_CACHE_DIR", "MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH"]
        environment = {**os.environ, **dict.fromkeys(caches, empty)}
        cold = peers.run_probe("load_probe", path, options, environment=environment)
        warm = peers.run_probe("load_probe", path, options, environment=environment)
    row.values = {
        "cold s": cold["seconds"],
        "warm s": warm["seconds"],
        "file MB": path.stat().st_size / 1e6,
        "cold peak MB": cold["peak_bytes"] / 1e6,
        "warm peak MB": warm["peak_bytes"] / 1e6,
    }


def new_length(row: Row, case: ModelCase, settings: Settings) -> None:
    # Checked at another length than the one it was exported with.
    artifacts = Artifacts(settings.cache, case.workload)
    other = replace(case, workload=replace(case.workload, tokens=77))
    reference = _reference(artifacts, other.workload, case.half)
    model = pumice.load(artifacts.exported(), device=settings.device, **case.options)
    error = relative_error(model(*other.workload.inputs()), reference.output)
    require_close(error, tolerance_for(case.options, reference.tolerance))

    def call_with(tokens: int) -> Any:
        return partial(model, *(x[:, :tokens].numpy() for x in case.workload.inputs()))

    # Even lengths compile every shape class in the range; odd ones are then new.
    for tokens in range(80, 130, 2):
        call_with(tokens)()
    new, repeated = [], []
    with alone():
        for tokens in range(81, 128, 2):
            call = call_with(tokens)
            new.append(once_ms(call))
            repeated.append(statistics.median(once_ms(call) for _ in range(3)))
    row.values = {
        "new ms": statistics.median(new),
        "repeated ms": statistics.median(repeated),
        "extra ms": statistics.median(a - b for a, b in zip(new, repeated, strict=True)),
    }
