"""Runs a function or module through Pumice and compares the result with PyTorch's."""

import itertools
import tempfile
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

import pumice
from bench.reference import relative_error as relative_error

# (rtol, atol) by the dtype that the values were stored in. float64 is computed in fp32.
TOLERANCES = {
    torch.float64: (1e-4, 1e-5),
    torch.float32: (1e-4, 1e-5),
    torch.float16: (4e-3, 4e-3),
    torch.bfloat16: (3e-2, 3e-2),
    torch.complex128: (1e-4, 1e-5),
    torch.complex64: (1e-4, 1e-5),
}
BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Where Debian's and Ubuntu's package mesa-vulkan-drivers puts it.
SYSTEM_LAVAPIPE = next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"), None)

_folder = tempfile.TemporaryDirectory(prefix="pumice-tests-")
_file_numbers = itertools.count()


class _Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def _copies(inputs):
    """Copies that a model which writes to its inputs may spoil."""
    return pytree.tree_map_only(torch.Tensor, torch.clone, tuple(inputs))


def export_file(fn, *inputs, dynamic_shapes=None):
    """Saves a plain export of `fn` and returns its path.

    `dynamic_shapes` has one entry per input; for a module it may also be a dict by name. The inputs
    of a function are named inputs_0, inputs_1 and so on.
    """
    if not isinstance(fn, torch.nn.Module):
        fn = _Function(fn)
        if dynamic_shapes is not None:
            dynamic_shapes = (tuple(dynamic_shapes),)
    program = torch.export.export(fn, _copies(inputs), dynamic_shapes=dynamic_shapes)
    path = Path(_folder.name) / f"model{next(_file_numbers)}.pt2"
    torch.export.save(program, path)
    return path


def assert_same(out, ref, *, rtol=None, atol=None, exact=False, half=False, label="output"):
    """Compares one output. `half` says that floats were stored in fp16 on the way."""
    if not isinstance(ref, torch.Tensor):
        out = out.item() if hasattr(out, "item") else out
        assert type(out) is type(ref), f"{label}: {out!r} is not {ref!r}"
        out, ref = torch.tensor(out), torch.tensor(ref)
    out = torch.as_tensor(out)
    assert out.dtype == ref.dtype, f"{label}: dtype {out.dtype}, expected {ref.dtype}"
    assert out.shape == ref.shape, f"{label}: shape {out.shape}, expected {ref.shape}"
    if exact:
        out, ref = (x.view(BITS[x.element_size()]) for x in (out, ref))
    if ref.dtype in TOLERANCES:
        default = max(TOLERANCES[ref.dtype], TOLERANCES[torch.float16] if half else (0, 0))
        rtol = default[0] if rtol is None else rtol
        atol = default[1] if atol is None else atol
    else:
        rtol = atol = 0
    torch.testing.assert_close(
        out, ref, rtol=rtol, atol=atol, equal_nan=True, msg=lambda text: f"{label}: {text}"
    )


def assert_matches(model, fn, inputs, **tolerance):
    """Calls `model` and `fn` on `inputs` and compares all outputs, as `assert_same` does."""
    with torch.no_grad():
        expected = [x for x in pytree.tree_leaves(fn(*_copies(inputs))) if x is not None]
    # The export fixes floats, strings and None, which are then no inputs.
    leaves = pytree.tree_leaves(_copies(inputs))
    result = model(*(x for x in leaves if isinstance(x, torch.Tensor | int)))
    outputs = result if isinstance(result, tuple) else (result,)
    assert len(outputs) == len(expected)
    shapes = [list(x.shape) if isinstance(x, torch.Tensor) else x for x in inputs]
    for index, (out, ref) in enumerate(zip(outputs, expected, strict=True)):
        assert_same(out, ref, label=f"output {index} for inputs {shapes}", **tolerance)


def check(fn, *inputs, dynamic_shapes=None, more=(), rtol=None, atol=None, exact=False, **options):
    """Exports and loads `fn`, compares it on `inputs` and each tuple in `more`, and returns it."""
    model = pumice.load(export_file(fn, *inputs, dynamic_shapes=dynamic_shapes), **options)
    half = options.get("precision") in ("fp16", "fast")
    for case in (inputs, *more):
        assert_matches(model, fn, case, rtol=rtol, atol=atol, exact=exact, half=half)
    return model
