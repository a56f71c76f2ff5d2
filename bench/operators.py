"""Measures the cases that are one operator."""

import statistics
import tempfile
from collections.abc import Callable, Mapping
from functools import cache, partial, reduce
from pathlib import Path

import torch

import pumice
from bench import cliffs, peers
from bench.cases import HostStepCase, KernelCase, OperatorCase
from bench.measure import Row, median_ms, require_close, tolerance_for
from bench.reference import DEVICE, full_precision, relative_error
from bench.settings import Settings
from bench.turns import alone

COPY = KernelCase("copy", "copy", torch.clone, [(64, 1024, 1024)])


# Relative errors, by the dtype of the inputs.
TOLERANCES = {torch.float16: 2e-3, torch.float32: 1e-4}


class _Operator(torch.nn.Module):
    """`constants` take their places among the arguments, and the inputs fill the others."""

    def __init__(
        self, function: Callable[..., torch.Tensor], constants: dict[int, torch.Tensor]
    ) -> None:
        super().__init__()
        self.function, self.places = function, sorted(constants)
        self.constants = torch.nn.ParameterList(constants[place] for place in self.places)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        arguments = list(inputs)
        for place, constant in zip(self.places, self.constants, strict=True):
            arguments.insert(place, constant)
        return self.function(*arguments)


def _inputs(case: KernelCase) -> list[torch.Tensor]:
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=case.dtype, device=DEVICE) for shape in case.shapes]


def _load(
    module: torch.nn.Module, inputs: list[torch.Tensor], options: Mapping[str, str], device: int
) -> pumice.Model:
    examples = tuple(torch.empty_like(x, device="cpu") for x in inputs)
    program = torch.export.export(module, examples)
    program.example_inputs = None  # would be saved with it, at full size
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "operator.pt2"
        torch.export.save(program, path)
        return pumice.load(path, device=device, **options)


def _time_pumice(row: Row, case: KernelCase, inputs: list[torch.Tensor], device: int) -> float:
    model = _load(_Operator(case.function, {}), inputs, case.options, device)
    resident = [pumice.tensor(x.cpu(), device) for x in inputs]
    expected = case.function(*(x.float() for x in inputs))
    error = row.details["error"] = relative_error(model(*resident).numpy(), expected)
    require_close(error, tolerance_for(case.options, case.tolerance))
    with alone():
        # This also brings the GPU's clocks up for the profile.
        row.details["call_ms"] = median_ms(lambda: model(*resident))
        kernels = row.details["kernels"] = pumice._core.profile(model, *resident)
    # A forced storage adds kernels that convert on entry and exit, which come from no operator.
    own = [kernel for kernel in kernels if kernel["operators"]] or kernels
    return sum(kernel["microseconds"] for kernel in own) / 1e3


@alone()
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


def _drawn(argument: cliffs.Argument, dtype: torch.dtype) -> torch.Tensor:
    match argument:
        case cliffs.Positions(shape, limit):
            return torch.randint(limit, shape, device=DEVICE)
        case cliffs.Weight(shape):
            weight = torch.randn(shape, dtype=dtype, device=DEVICE)
            return weight.div_(weight[0].numel() ** 0.5)
    return torch.randn(argument, dtype=dtype, device=DEVICE)


def latency(row: Row, case: OperatorCase, settings: Settings) -> None:
    values = row.values = dict.fromkeys(["resident", "graph", "ratio", "dispatches"])
    torch.manual_seed(0)
    drawn = [_drawn(argument, case.dtype) for argument in case.arguments]
    constants = {
        place: drawn[place].cpu()
        for place, argument in enumerate(case.arguments)
        if isinstance(argument, cliffs.Weight)
    }
    inputs = [x for place, x in enumerate(drawn) if place not in constants]
    module = _Operator(case.function, constants)
    model = _load(module, inputs, case.options, settings.device)
    resident = [pumice.tensor(x.cpu(), settings.device) for x in inputs]
    with full_precision():
        expected = case.function(*(x.float() if x.is_floating_point() else x for x in drawn))
    error = row.details["error"] = relative_error(model(*resident).numpy(), expected)
    require_close(error, tolerance_for(case.options, TOLERANCES[case.dtype]))
    ours = values["resident"] = median_ms(partial(model, *resident))
    values["dispatches"] = model.stats.dispatches
    if settings.profile:
        row.details["kernels"] = alone()(pumice._core.profile)(model, *resident)
    if "graph" in settings.peers:
        with row.attempt("graph"):
            theirs = values["graph"] = median_ms(peers.Replay(case.function, tuple(drawn)))
            values["ratio"] = ours / theirs


def host_step(row: Row, case: HostStepCase, settings: Settings) -> None:
    """From two chains of different lengths, so that what every call costs drops out."""
    torch.manual_seed(0)
    x = torch.randn(1024)
    resident = pumice.tensor(x, settings.device)

    def chain_ms(length: int) -> float:
        def chain(x: torch.Tensor) -> torch.Tensor:
            return reduce(lambda y, _: case.function(y), range(length), x)

        model = _load(_Operator(chain, {}), [x], case.options, settings.device)
        require_close(relative_error(model(resident).numpy(), chain(x)), TOLERANCES[x.dtype])
        return median_ms(partial(model, resident))

    one, nine = chain_ms(1), chain_ms(9)
    row.values = {"resident": one, "us per step": (nine - one) / 8 * 1e3}
