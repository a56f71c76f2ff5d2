"""Prints rows as they finish, and draws the chart."""

import statistics
from pathlib import Path
from typing import Any

from bench.measure import Row

NAME_WIDTH = 34

# Each peer, and the column of Pumice's that is timed the same way.
LIKE_FOR_LIKE = {
    "eager": "resident",
    "graph": "resident",
    "compiled": "resident",
    "ncnn": "host",
    "cpu": "host",
}
LABELS = {
    "resident": "Pumice",
    "host": "Pumice, host to host",
    "eager": "CUDA eager",
    "graph": "CUDA graph",
    "compiled": "CUDA compiled",
    "ncnn": "ncnn, host to host",
    "cpu": "PyTorch on the CPU",
}


def _cell(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:.0f}"
    return f"{value:.3f}" if abs(value) >= 0.01 else f"{value:.1e}"


def _line(name: str, cells: dict[str, str]) -> str:
    return name.ljust(NAME_WIDTH) + "".join(
        text.rjust(max(len(column), 7) + 2) for column, text in cells.items()
    )


def _print_kernels(kernels: list[dict[str, Any]]) -> None:
    print(f"    {'us':>8} {'level':>5} {'groups':>7} {'GB/s':>7} {'TFLOP/s':>7}  kernel")
    for kernel in kernels:
        time = max(kernel["microseconds"], 1e-3)
        operators = " ".join(op.split(".")[1] for op in kernel["operators"][:5])
        print(
            f"    {time:8.1f} {kernel['level']:5} {kernel['groups']:7}"
            f" {kernel['bytes'] / time / 1e3:7.0f} {kernel['flops'] / time / 1e6:7.2f}"
            f"  {kernel['name']} ({kernel['tier']}) {kernel['module']}: {operators}"
        )
    print(f"    {sum(kernel['microseconds'] for kernel in kernels):8.1f} in all")


def print_row(row: Row, first_of_group: bool, with_kernels: bool) -> None:
    if first_of_group:
        unit = " (ms)" if "resident" in row.values else ""
        print("\n" + _line(row.group + unit, {column: column for column in row.values}))
    print(_line(f"  {row.name}", {column: _cell(value) for column, value in row.values.items()}))
    for who, reason in row.failures.items():
        print(f"    {who} failed: {' '.join(reason.split())}")
    if with_kernels and "kernels" in row.details:
        _print_kernels(row.details["kernels"])


def print_means(rows: list[Row]) -> None:
    means = []
    for peer, own in LIKE_FOR_LIKE.items():
        pairs = [(row.values.get(own), row.values.get(peer)) for row in rows]
        if ratios := [ours / theirs for ours, theirs in pairs if ours and theirs]:
            means.append(f"{own}/{peer} {statistics.geometric_mean(ratios):.2f} of {len(ratios)}")
    if means:
        print(f"  geometric means: {', '.join(means)}")


def draw_chart(rows: list[Row], title: str, path: Path) -> None:
    """Bars for the latencies in `rows`."""
    from matplotlib.figure import Figure

    rows = [row for row in rows if "resident" in row.values]
    columns = [column for column in LABELS if any(row.values.get(column) for row in rows)]
    figure = Figure(figsize=(2 + 1.4 * len(rows), 4), layout="constrained")
    axes = figure.subplots()
    for place, column in enumerate(columns):
        width = 0.85 / len(columns)
        centres = [i - 0.425 + (place + 0.5) * width for i in range(len(rows))]
        heights = [row.values.get(column) or float("nan") for row in rows]
        bars = axes.bar(centres, heights, width, label=LABELS[column])
        axes.bar_label(bars, fmt="%.2f", fontsize=7, rotation=90, padding=2)
    axes.set_xticks(range(len(rows)), [row.name for row in rows])
    axes.set(title=title, ylabel="ms per call (lower is better)", ymargin=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path)
