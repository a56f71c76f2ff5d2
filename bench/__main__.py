"""Pumice beside the peers that are present. Results are checked against PyTorch before timing.

"host" is a call from NumPy arrays to NumPy arrays, as ncnn and the CPU are timed. "resident" is a
call on tensors that stay on the GPU, as the CUDA peers are timed. Times are medians.
"""

import argparse
import gc
import json
import subprocess
import sys
from dataclasses import asdict, replace
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pumice
from bench import artifacts, language, operators, peers, report, stream, whole_models
from bench.cases import (
    CASES,
    QUICK,
    Case,
    HostStepCase,
    KernelCase,
    LanguageCase,
    LoadCase,
    ModelCase,
    NewLengthCase,
    OperatorCase,
    StreamCase,
)
from bench.measure import Row
from bench.settings import Settings


def parse_options(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split(",") if pair)


def make_parser() -> argparse.ArgumentParser:
    groups = ", ".join(dict.fromkeys(case.group for case in CASES))
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="Example: ./dev bench --only 'models,slice-*' --peers graph,ncnn",
    )
    add = parser.add_argument
    add("--only", help=f"cases or groups, with commas and wildcards; the groups are {groups}")
    add("--peers", help=f"none, or some of {','.join(peers.ALL)}; by default all that are present")
    add(
        "--options",
        action="append",
        type=parse_options,
        metavar="NAME=VALUE,...",
        help="of pumice.load, over each case's own; given again, each case runs with each set",
    )
    add("--list", action="store_true", help="name the cases and stop")
    add("--device", help="an index or part of a name; by default the best")
    add("--profile", action="store_true", help="print the GPU time of each kernel")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--chart", type=Path, metavar="FILE", help="draw the first group as an .svg or .png")
    cache = Path(__file__).parents[1] / "build" / "bench"
    add("--cache", type=Path, default=cache, metavar="DIR", help="where exported models are kept")
    return parser


def choose_cases(patterns: list[str]) -> list[Case]:
    def matches(case: Case, pattern: str) -> bool:
        return fnmatch(case.name, pattern) or fnmatch(case.group, pattern)

    for pattern in patterns:
        if not any(matches(case, pattern) for case in CASES):
            raise ValueError(f"no case or group matches '{pattern}'; see --list")
    return [case for case in CASES if any(matches(case, pattern) for pattern in patterns)]


def with_options(cases: list[Case], sets: list[dict[str, str]]) -> list[Case]:
    return [
        replace(case, name=" ".join([case.name, *each.values()]), options={**case.options, **each})
        for case in cases
        for each in sets
    ]


def choose_peers(text: str | None, software: bool) -> list[str]:
    if text is None:
        return peers.present(software)
    chosen = [] if text == "none" else text.split(",")
    if unknown := set(chosen) - set(peers.ALL):
        raise ValueError(f"no peer is called '{min(unknown)}'; there are {', '.join(peers.ALL)}")
    return chosen


def choose_device(which: str | None) -> dict[str, Any]:
    listing = subprocess.run(["pumice", "devices", "--json"], stdout=subprocess.PIPE)
    if listing.returncode != 0:
        sys.exit(listing.returncode)
    devices: list[dict[str, Any]] = json.loads(listing.stdout)
    for device in devices:
        if which is None:
            found = device["default"]
        elif which.isdigit():
            found = device["index"] == int(which)
        else:
            found = which.lower() in device["name"].lower()
        if found:
            return device
    raise ValueError(f"no device matches '{which}'; see pumice devices")


def measure(case: Case, settings: Settings) -> Row:
    row = Row(case.group, case.name)
    with row.attempt("pumice"):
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


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    if arguments.list:
        print("\n".join(f"{case.group:11} {case.name}" for case in CASES))
        return 0
    try:
        device = choose_device(arguments.device)
        software = device["kind"] == "software"
        default = QUICK if software else ["*"]
        cases = choose_cases(arguments.only.split(",") if arguments.only else default)
        cases = with_options(cases, arguments.options or [{}])
        chosen = choose_peers(arguments.peers, software)
    except ValueError as error:
        parser.error(str(error))
    cache = arguments.cache.resolve()
    settings = Settings(device["index"], device["name"], chosen, cache, arguments.profile)

    print(f"{device['name']}, {device['driver']}; PyTorch {torch.__version__}")
    if software and not arguments.only:
        print("This is a software device, so only a few cases run. --only picks others.")
    artifacts.run_in_parallel(
        language.jobs_for(cache, [c for c in cases if isinstance(c, LanguageCase)], chosen)
        + artifacts.jobs_for(cache, [c for c in cases if isinstance(c, ModelCase)], chosen)
    )
    # Keeps the device open from one case to the next.
    opener = pumice.tensor(np.zeros(1, np.float32), settings.device)

    rows: list[Row] = []
    for _, group in groupby(cases, lambda case: case.group):
        first = len(rows)
        for case in group:
            rows.append(measure(case, settings))
            report.print_row(rows[-1], len(rows) == first + 1, settings.profile)
            sys.stdout.flush()
            if arguments.json:
                results = {"device": device, "torch": torch.__version__}
                arguments.json.write_text(json.dumps(results | {"rows": list(map(asdict, rows))}))
        report.print_means(rows[first:])
        if arguments.chart and first == 0:
            report.draw_chart(rows, device["name"], arguments.chart)
    del opener
    return int(any("pumice" in row.failures for row in rows))


if __name__ == "__main__":
    sys.exit(main())
