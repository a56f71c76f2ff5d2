"""Measures the cases that are one operator, by GPU time."""

import statistics
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

import pumice
from bench.cases import KernelCase
from bench.measure import Row, median_ms, require_close, tolerance_for
from bench.reference import DEVICE, relative_error
from bench.settings import Settings

COPY = KernelCase("copy", "copy", torch.clone, [(64, 1024, 1024)])


class _Operator(torch.nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


def _inputs(case: KernelCase) -> list[torch.Tensor]:
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=case.dtype, device=DEVICE) for shape in case.shapes]


def _load(case: KernelCase, device: int) -> pumice.Model:
    examples = tuple(torch.empty(shape, dtype=case.dtype) for shape in case.shapes)
    program = torch.export.export(_Operator(case.function), examples)
    program.example_inputs = None  # would be saved with it, at full size
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "operator.pt2"
        torch.export.save(program, path)
        return pumice.load(path, device=device, **case.options)


def _time_pumice(row: Row, case: KernelCase, inputs: list[torch.Tensor], device: int) -> float:
    model = _load(case, device)
    resident = [pumice.tensor(x.cpu(), device) for x in inputs]
    expected = case.function(*(x.float() for x in inputs))
    error = row.details["error"] = relative_error(model(*resident).numpy(), expected)
    require_close(error, tolerance_for(case.options, case.tolerance))
    # This also brings the GPU's clocks up for the profile.
    row.details["call_ms"] = median_ms(lambda: model(*resident))
    kernels = row.details["kernels"] = pumice._core.profile(model, *resident)
    # A forced storage adds kernels that convert on entry and exit, which come from no operator.
    own = [kernel for kernel in kernels if kernel["operators"]] or kernels
    return sum(kernel["microseconds"] for kernel in own) / 1e3


def _time_cuda(case: KernelCase, inputs: list[torch.Tensor]) -> float:
    """Calls queue up behind one another, so the time between two events is the GPU's alone."""
    times = []
    for _ in range(5):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for index in range(12):
            if index == 2:
                start.record()
            result = case.function(*inputs)
            if result._is_view():
                result.clone(memory_format=torch.contiguous_format)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 10)
    return float(statistics.median(times))


def _bytes_moved(case: KernelCase, inputs: list[torch.Tensor]) -> float:
    output = case.function(*(x.to("meta") for x in inputs))
    return case.read * sum(x.nbytes for x in inputs) + output.nbytes


@cache
def copy_speed(device: int, with_cuda: bool) -> float:
    """Bytes read plus written per millisecond, in the faster of Pumice's plain copy and CUDA's."""
    inputs = _inputs(COPY)
    times = [_time_pumice(Row(COPY.group, COPY.name), COPY, inputs, device)]
    if with_cuda:
        times.append(_time_cuda(COPY, inputs))
    return _bytes_moved(COPY, inputs) / min(times)


def gpu_time(row: Row, case: KernelCase, settings: Settings) -> None:
    rates = ["TFLOP/s", "cuda TFLOP/s"] if case.flops else ["floor ms", "% of floor", "GB/s"]
    values = row.values = dict.fromkeys(["pumice ms", "cuda ms", *rates])
    inputs = _inputs(case)
    with_cuda = bool({"eager", "graph", "compiled"} & set(settings.peers))
    if with_cuda:
        with row.attempt("cuda"):
            time = values["cuda ms"] = _time_cuda(case, inputs)
            if case.flops:
                values["cuda TFLOP/s"] = case.flops / time / 1e9

    time = values["pumice ms"] = _time_pumice(row, case, inputs, settings.device)
    if case.flops:
        values["TFLOP/s"] = case.flops / time / 1e9
        return
    moved = _bytes_moved(case, inputs)
    values["GB/s"] = moved / time / 1e6
    floor = values["floor ms"] = moved / copy_speed(settings.device, with_cuda)
    values["% of floor"] = 100 * floor / time
