"""Seeded random programs against PyTorch: views, writes, state, strides, extreme scales, special
values, dynamic sizes and every load option. A failure prints the program as Python.

For other seeds, from FIRST up to LAST:

    PYTHONPATH=.:tests/python ./dev exec python tests/python/ops/test_random_programs.py FIRST LAST
"""

import copy
import re
import sys
import tempfile
import warnings
from pathlib import Path

import pytest
import torch
from torch.export import Dim

import pumice
from bounds import Bounds
from harness import assert_same
from programs import MISFITS, Program

QUICK = range(20)
LONG = range(20, 600)
# The refusals that docs/operators.md states, for programs that PyTorch runs.
STATED_REFUSALS = "PyTorch's strides|may overlap|cannot squeeze"


class WrongResultError(AssertionError):
    pass


class Module(torch.nn.Module):
    def __init__(self, program):
        super().__init__()
        self.program = program
        for name, x in (program.weights | program.state).items():
            self.register_buffer(name, x.clone())

    def forward(self, x0, x1):
        names = self.program.weights | self.program.state
        return self.program.run((x0, x1), {name: getattr(self, name) for name in names})


class Oracle:
    """PyTorch's results from call to call: tensors for an exact program, and else `Bounds`."""

    def __init__(self, program):
        self.program = program
        self.constants = {k: self._track(x) for k, x in (program.weights | program.state).items()}

    def _track(self, x):
        fp16 = self.program.options["precision"] == "fp16"
        return x.clone() if self.program.exact else Bounds.around(x.clone(), fp16)

    def preview(self, contents):
        """The outputs, and the constants as the call would leave them."""
        constants = {name: x.clone() for name, x in self.constants.items()}
        inputs = self.program.laid_out(map(self._track, contents))
        return self.program.run(inputs, constants), constants


def judge(name, out, expected):
    if isinstance(expected, torch.Tensor):
        try:
            return assert_same(out, expected.contiguous(), exact=True, label=name)
        except AssertionError as error:
            raise WrongResultError(error) from None
    assert expected.admits(expected.value).all(), f"the bounds of {name} exclude PyTorch's result"
    if (out.shape, out.dtype) != (expected.shape, expected.value.dtype):
        raise WrongResultError(f"{name} is {out.dtype} {out.shape}, not {expected.shape}")
    if len(wrong := (~expected.admits(out)).nonzero()):
        at = tuple(wrong[0].tolist())
        raise WrongResultError(
            f"{len(wrong)} of {out.numel()} elements are wrong: {name}{list(at)} is {out[at]}, "
            f"outside [{expected.low[at]}, {expected.high[at]}]; PyTorch gives {expected.value[at]}"
        )


def export(program):
    """None where PyTorch cannot. No code of Pumice runs here."""
    inputs = program.laid_out(program.example)
    for dims in (program.dynamic, []):
        shapes = [dict.fromkeys(dims, Dim.AUTO)] * 2
        try:
            return torch.export.export(Module(program), inputs, dynamic_shapes=shapes)
        except Exception as error:
            print(f"PyTorch does not export it with dynamic {dims}: {str(error)[:200]}")
    return None


def later_calls(program, model):
    """New contents, half of whose dynamic sizes are tiny."""
    rng = program.rng
    extents = list(zip(*(port.shape for port in model.inputs), strict=True))
    is_dynamic = [not any(isinstance(size, int) for size in pair) for pair in extents]
    for _ in range(8 if any(is_dynamic) else 2):
        shape = list(program.shape)
        for dim, (extent, _) in enumerate(extents):
            if is_dynamic[dim]:
                size = rng.choice([0, 1, 1, 1, 2, 3, shape[dim], *rng.sample(range(2, 10), 4)])
                shape[dim] = min(max(extent.min, size), extent.max or size)
        yield program.contents(shape)


def assert_refusal_is_due(error, exported, inputs):
    """Tracing may tie sizes together or build one in, and then PyTorch refuses the export too."""
    if re.search(STATED_REFUSALS, str(error)):
        return
    by_operator = re.match(r"aten\.(?!_assert_scalar)", str(error))
    try:
        copy.deepcopy(exported.module(check_guards=not by_operator))(*inputs)
    # PyTorch's guards may divide by a size of 0.
    except (*MISFITS, ZeroDivisionError):
        return
    raise AssertionError(f"refused where PyTorch works: {error}")


def check(program, folder, spoil=lambda program: program):
    """Returns how many calls it compared. `spoil` plants a fault in what Pumice is given."""
    print(program)
    exported = export(spoil(program))
    if exported is None:
        return 0
    torch.export.save(exported, folder / "program.pt2")
    try:
        model = pumice.load(folder / "program.pt2", **program.options)
    except pumice.UnsupportedError as error:
        if not re.search(STATED_REFUSALS, str(error)):
            raise
        print(error)
        return 0

    oracle, compared = Oracle(program), 0
    for contents in (program.example, *later_calls(program, model)):
        print("called with", list(contents[0].shape))
        try:
            expected, constants = oracle.preview(contents)
        except MISFITS:
            if contents[0].shape == program.example[0].shape:
                raise
            continue
        try:
            outputs = model(*program.laid_out(contents))
        except pumice.InputError as error:
            assert_refusal_is_due(error, exported, program.laid_out(contents))
            continue
        oracle.constants = constants
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        for results in zip(program.outputs, outputs, expected, strict=True):
            judge(*results)
        compared += 1
    return compared


@pytest.mark.parametrize("seed", QUICK)
def test_a_random_program(seed, tmp_path):
    assert check(Program(seed), tmp_path) > 0


@pytest.mark.slow
@pytest.mark.parametrize("first", LONG[::20])
def test_many_random_programs(first, tmp_path):
    compared = [check(Program(seed), tmp_path) for seed in range(first, first + 20)]
    assert compared.count(0) <= 4, "too many programs are refused or do not export"


def test_the_bounds_are_tight():
    shares = []
    for program in map(Program, QUICK):
        if not program.exact:
            outputs, _ = Oracle(program).preview(program.example)
            shares += [x.is_tight().double().mean() for x in outputs if x.value.numel()]
    assert torch.stack(shares).mean() > 0.8


def ignore_strides(program):
    """As if every input were contiguous."""
    spoilt = copy.copy(program)
    spoilt.layouts = ["y", "y"]
    return spoilt


def cancel_terms(program):
    """As if (a + b) - b were a."""
    spoilt = copy.copy(program)
    spoilt.lines = [re.sub(r"\((\w+) \+ (\S+)\) - \2$", r"\1 * 1", line) for line in program.lines]
    return spoilt


@pytest.mark.parametrize("spoil", [ignore_strides, cancel_terms])
def test_a_planted_fault_is_found(spoil, tmp_path):
    def shows(program):
        """Spares the export of programs whose example the fault does not change."""
        right, wrong = (Module(p)(*p.laid_out(p.example)) for p in (program, spoil(program)))
        return not all(map(lambda a, b: a.isclose(b, equal_nan=True).all(), right, wrong))

    with pytest.raises(WrongResultError):
        for program in filter(shows, map(Program, QUICK)):
            check(program, tmp_path, spoil)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(*map(int, sys.argv[1:])):
            print(f"seed {seed}")
            try:
                print(f"seed {seed}: {check(Program(seed), Path(scratch))} calls compared")
            except (AssertionError, pumice.Error) as failure:
                print(f"seed {seed} FAILS: {type(failure).__name__}: {failure}", flush=True)
