"""Measures the cases in several processes, which take turns to time them."""

import gc
import multiprocessing
import os
from collections.abc import Hashable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import cache

import numpy as np
import torch

import pumice
from bench import language, operators, stream, turns, whole_models
from bench.cases import (
    Case,
    HostStepCase,
    KernelCase,
    LanguageCase,
    LoadCase,
    ModelCase,
    NewLengthCase,
    OperatorCase,
    StreamCase,
    select,
)
from bench.measure import Row
from bench.settings import Settings


@cache
def _keep_open(device: int) -> pumice.Tensor:
    return pumice.tensor(np.zeros(1, np.float32), device)


def measure(case: Case, settings: Settings) -> Row:
    row = Row(case.group, case.name)
    with row.attempt("pumice"):
        _keep_open(settings.device)
        match case:
            case KernelCase():
                operators.gpu_time(row, case, settings)
            case HostStepCase():
                operators.host_step(row, case, settings)
            case OperatorCase():
                operators.latency(row, case, settings)
            case StreamCase():
                stream.rate(row, case, settings)
            case LanguageCase():
                language.speed(row, case, settings)
            case LoadCase():
                whole_models.load_time(row, case, settings)
            case NewLengthCase():
                whole_models.new_length(row, case, settings)
            case ModelCase():
                whole_models.latency(row, case, settings)
    gc.collect()
    with row.attempt("cuda"):
        torch.cuda.empty_cache()
    return row


def _preparation(case: Case, settings: Settings) -> Hashable:
    """Cases with the same one go to one worker, which makes it once."""
    match case:
        case ModelCase():
            return case.workload
        case LanguageCase():
            return language.folder_of(settings.cache, case)
        case KernelCase(flops=0):
            return case.group
    return case.name


def _measure_some(places: list[int], settings: Settings) -> dict[int, Row]:
    # Cases hold lambdas, and so cannot be sent.
    cases = select(settings.patterns, settings.option_sets)
    return {place: measure(cases[place], settings) for place in places}


def _start_worker(threads: int) -> None:
    turns.join()
    torch.set_num_threads(threads)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(threads))


def measure_all(cases: list[Case], settings: Settings, jobs: int) -> Iterator[dict[int, Row]]:
    """Rows by the places of their cases, as they finish."""
    shares: dict[Hashable, list[int]] = {}
    # Language models take longest to prepare, so they start first.
    for place, case in sorted(enumerate(cases), key=lambda x: not isinstance(x[1], LanguageCase)):
        shares.setdefault(_preparation(case, settings), []).append(place)
    if (workers := min(jobs, len(shares))) == 1:
        yield from ({place: measure(case, settings)} for place, case in enumerate(cases))
        return
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, _start_worker, (max(2, jobs // workers),))
    with turns.shared_machine():
        futures = [pool.submit(_measure_some, places, settings) for places in shares.values()]
        yield from (future.result() for future in as_completed(futures))
        pool.shutdown()
