"""Pumice beside the peers that are present. Results are checked against PyTorch before timing.

"host" is a call from NumPy arrays to NumPy arrays, as ncnn and the CPU are timed. "resident" is a
call on tensors that stay on the GPU, as the CUDA peers are timed. Times are medians.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

import torch

from bench import peers, report, workers
from bench.cases import CASES, QUICK, Case, select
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
    add("--jobs", type=int, help="how many cases are prepared at once; by default one per core")
    add("--profile", action="store_true", help="print the GPU time of each kernel")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--chart", type=Path, metavar="FILE", help="draw the first group as an .svg or .png")
    cache = Path(__file__).parents[1] / "build" / "bench"
    add("--cache", type=Path, default=cache, metavar="DIR", help="where exported models are kept")
    return parser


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


def rows_in_order(
    cases: list[Case], settings: Settings, arguments: argparse.Namespace, device: dict[str, Any]
) -> Iterator[Row]:
    """The JSON file gets each row at once, so a run that is cut short keeps what it has."""
    done: dict[int, Row] = {}
    place = 0
    # Workers on a software device would only share its processor.
    jobs = arguments.jobs or (1 if device["kind"] == "software" else len(os.sched_getaffinity(0)))
    for finished in workers.measure_all(cases, settings, jobs):
        done |= finished
        if arguments.json:
            rows = [asdict(done[each]) for each in sorted(done)]
            results = {"device": device, "torch": torch.__version__, "rows": rows}
            arguments.json.write_text(json.dumps(results))
        while place in done:
            yield done[place]
            place += 1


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
        patterns = arguments.only.split(",") if arguments.only else default
        cases = select(patterns, arguments.options or [{}])
        chosen = choose_peers(arguments.peers, software)
    except ValueError as error:
        parser.error(str(error))
    settings = Settings(
        device["index"],
        device["name"],
        chosen,
        arguments.cache.resolve(),
        arguments.profile,
        patterns,
        arguments.options or [{}],
    )

    print(f"{device['name']}, {device['driver']}; PyTorch {torch.__version__}")
    if software and not arguments.only:
        print("This is a software device, so only a few cases run. --only picks others.")

    rows: list[Row] = []
    for _, group in groupby(rows_in_order(cases, settings, arguments, device), lambda x: x.group):
        first = len(rows)
        for row in group:
            rows.append(row)
            report.print_row(row, len(rows) == first + 1, settings.profile)
            sys.stdout.flush()
        report.print_means(rows[first:])
        if arguments.chart and first == 0:
            report.draw_chart(rows, device["name"], arguments.chart)
    return int(any("pumice" in row.failures for row in rows))


if __name__ == "__main__":
    sys.exit(main())
