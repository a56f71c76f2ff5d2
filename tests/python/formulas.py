"""Checks many one-line formulas with one export, and names each one that fails."""

import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.utils import _pytree as pytree

import pumice
from harness import BITS, assert_same, export_file

DTYPES = [
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
    torch.bool,
]
LAYOUTS = [
    {"storage": storage, "packing": packing}
    for storage in ("buffer", "texture")
    for packing in ("width", "height", "channels")
]
NAMES = {"torch": torch, "F": F, "aten": torch.ops.aten, "INT64_MAX": 2**63 - 1}


def label(value):
    """A test id for a dtype or a set of options."""
    if isinstance(value, dict):
        return "-".join(map(str, value.values())) or "auto"
    return str(value).removeprefix("torch.")


def noise(*shape, dtype=torch.float32):
    """Any bit pattern of the type, so subnormals and NaNs too. Pure movement keeps them all."""
    generator = torch.Generator().manual_seed(sum(shape))
    if dtype == torch.bool:
        return torch.rand(shape, generator=generator) < 0.5
    bits = torch.randint(-(2**63), 2**63 - 1, shape, generator=generator)
    return bits.to(BITS[dtype.itemsize]).view(dtype)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


class Formulas:
    """`text` has one Python expression per line, over the named inputs.

    `dynamic` maps an input's name to its dynamic dimensions, or to True for a plain integer.
    """

    def __init__(self, text, dynamic=None, **inputs):
        self.lines = [line.strip() for line in text.strip().splitlines()]
        self.inputs = inputs
        shapes = None
        if dynamic:
            shapes = [self._marks(dynamic.get(name)) for name in inputs]
        self.path = export_file(self._all, *inputs.values(), dynamic_shapes=shapes)

    @staticmethod
    def _marks(dims):
        return Dim.DYNAMIC if dims is True else dims and dict.fromkeys(dims, Dim.AUTO)

    def _each(self, values):
        scope = NAMES | dict(zip(self.inputs, values, strict=True))
        for line in self.lines:
            result = eval(line, scope)
            for tensor in pytree.tree_leaves(result):
                yield line, tensor

    def _all(self, *values):
        return tuple(tensor for _, tensor in self._each(values))

    def expected(self, **changes):
        return list(self._each((self.inputs | changes).values()))

    def compare(self, model, *, exact=True, atol=None, **changes):
        """Runs `model` on the example inputs, with `changes` to some of them."""
        values = self.inputs | changes
        outputs = model(*values.values())
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        failures = []
        for out, (line, ref) in zip(outputs, self.expected(**changes), strict=True):
            try:
                assert_same(out, ref, exact=exact, atol=atol, label=line)
            except AssertionError as error:
                failures.append(" ".join(str(error).split()))
        sizes = {name: getattr(value, "shape", value) for name, value in values.items()}
        assert not failures, "\n".join([f"with {sizes}:", *failures])

    def check(self, *more, exact=True, atol=None, **options):
        """Loads the model, and compares it on the example and with each dict of changes."""
        model = pumice.load(self.path, **options)
        for changes in ({}, *more):
            self.compare(model, exact=exact, atol=atol, **changes)
        return model
