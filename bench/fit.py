"""Fits the costs in src/kernels/matmul/gemm_cost.cpp to this device.

Every tiling of an algorithm is timed on the problems of bench/problems.py, and its costs are those
that best predict the times. Run it as `./dev exec python -m bench.fit`.
"""

import argparse
import json
import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from scipy.optimize import nnls

import pumice
from bench import problems
from bench.cases import FAST, FP16
from pumice import _core


@dataclass(frozen=True)
class Algorithm:
    options: dict[str, str]
    kinds: list[str]
    weights: str = "fp16"
    dtype: torch.dtype = torch.float16


MIXED = ["linear", "conv", "linear", "conv", "linear", "conv", "strided", "conv1d"]
ALGORITHMS = {
    "fp32_gemm": Algorithm({}, MIXED, "fp32", torch.float32),
    "fp16_gemm": Algorithm(FAST, MIXED),
    "int8_gemm": Algorithm(FAST, ["linear"], "int4"),
    "coopmat_gemm": Algorithm(FP16, MIXED),
    "coopmat_conv": Algorithm(FP16, ["conv"] * 5 + ["conv1d"]),
    "coopmat_int8_gemm": Algorithm({"precision": "fast"}, ["linear"], "int4"),
}


@dataclass(frozen=True)
class Timing:
    problem: str
    candidate: str
    work: list[float]
    nanoseconds: float


def profile(path: Path, options: dict[str, str], inputs: list[pumice.Tensor]) -> Iterator[Timing]:
    # An algorithm's own kernel comes after any that prepares for it.
    rows = {row["problem"]: row for row in _core.profile(pumice.load(path, **options), *inputs)}
    for problem, row in rows.items():
        yield Timing(problem, row["candidate"], row["work"], 1e3 * row["microseconds"])


def time_tilings(name: str, count: int) -> list[Timing]:
    algorithm = ALGORITHMS[name]
    drawn = problems.draw(algorithm.kinds, count)
    module, examples = problems.model_of(drawn, algorithm.weights, algorithm.dtype)
    inputs = [pumice.tensor(x) for x in examples]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "problems.pt2"
        pumice.export(module, examples, path)
        rows = _core.profile(pumice.load(path, **algorithm.options), *inputs)
        offered = {each for row in rows for each in row["candidates"]}
        timings = []
        for candidate in sorted(each for each in offered if each.startswith(f"{name}/")):
            with patch.dict(os.environ, PUMICE_KERNELS=candidate):
                timed = profile(path, algorithm.options, inputs)
                timings += [each for each in timed if each.candidate == candidate]
    return timings


def fit(timings: list[Timing]) -> list[float]:
    """The costs of least relative error, none negative."""
    work = np.array([each.work for each in timings])
    times = np.array([each.nanoseconds for each in timings])
    scale = work.max(0).clip(min=1)
    costs, _ = nnls(work / scale / times[:, None], np.ones(len(times)))
    return [float(cost) for cost in costs / scale]


def regrets(timings: list[Timing], costs: list[float]) -> list[float]:
    """For each problem, the time of the tiling that these costs pick over that of the fastest."""
    by_problem = defaultdict(list)
    for each in timings:
        by_problem[each.problem].append(each)
    return [
        min(rivals, key=lambda each: float(np.dot(each.work, costs))).nanoseconds
        / min(each.nanoseconds for each in rivals)
        for rivals in by_problem.values()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fit", description=__doc__)
    parser.add_argument("algorithms", nargs="*", help=f"of {', '.join(ALGORITHMS)}; by default all")
    parser.add_argument("--problems", type=int, default=64, help="how many for each")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the times here")
    arguments = parser.parse_args()
    if unknown := set(arguments.algorithms) - ALGORITHMS.keys():
        parser.error(f"no algorithm is called '{min(unknown)}'")
    everything: list[Timing] = []
    for name in arguments.algorithms or ALGORITHMS:
        timings = time_tilings(name, arguments.problems)
        if not timings:
            print(f"// This device has no {name}.")
            continue
        costs = fit(timings)
        lost = regrets(timings, costs)
        mean = statistics.geometric_mean(lost)
        print(
            f"// Its picks take {mean:.2f} of the fastest tiling's time; at worst {max(lost):.2f}."
        )
        print(f"const GemmCosts {name}_costs{{{', '.join(f'{cost:.3g}' for cost in costs)}}};")
        everything += timings
    if arguments.json:
        arguments.json.write_text(json.dumps(list(map(asdict, everything))))


if __name__ == "__main__":
    main()
