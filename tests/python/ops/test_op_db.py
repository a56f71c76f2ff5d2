"""PyTorch's own operator database, in float32, through `pumice.compile`.

For the outcome of each entry, or of those named:

    PYTHONPATH=. ./dev exec python tests/python/ops/test_op_db.py [NAME...]
"""

import collections
import contextlib
import io
import logging
import sys
import warnings

import pytest
import torch
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import pumice
from harness import assert_same

SAMPLES_PER_ENTRY = 8
LEFT_OUT = ("linalg.", "fft.", "special.", "sparse.")
QUICK = """
    addmm argmax clamp div.floor_rounding einsum index_select logsumexp masked.mean
    nn.functional.avg_pool2d nn.functional.conv_transpose1d nn.functional.margin_ranking_loss
    nn.functional.pad.reflect std_mean where
"""


def entries():
    pytest.importorskip("expecttest", reason="PyTorch's database needs expecttest")
    from torch.testing._internal.common_methods_invocations import op_db

    return {
        op.full_name: op
        for op in op_db
        if torch.float32 in op.supported_dtypes("cpu") and not op.name.startswith(LEFT_OUT)
    }


class Randomness(TorchDispatchMode):
    """Notices draws from the generator, even by an entry that restores it afterwards."""

    drawn = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **(kwargs or {}))
        before = torch.get_rng_state()
        result = func(*args, **(kwargs or {}))
        self.drawn |= not torch.equal(before, torch.get_rng_state())
        return result


class Batch(torch.nn.Module):
    """Several samples of one entry, with all their tensors as its inputs."""

    def __init__(self, op, samples):
        super().__init__()
        self.op = op
        self.samples = [pytree.tree_flatten((s.input, s.args, s.kwargs)) for s in samples]

    def inputs(self):
        return tuple(
            leaf.detach().clone(memory_format=torch.contiguous_format)
            for leaves, _ in self.samples
            for leaf in leaves
            if isinstance(leaf, torch.Tensor)
        )

    def forward(self, *tensors):
        # Some entries write to their arguments, which a model may not do to its inputs.
        copies = (tensor.clone() for tensor in tensors)
        results = []
        for leaves, nesting in self.samples:
            filled = [next(copies) if isinstance(x, torch.Tensor) else x for x in leaves]
            first, args, kwargs = nesting.unflatten(filled)
            results += pytree.tree_leaves(self.op(first, *args, **kwargs))
        return [result for result in results if result is not None]


def is_real_and_dense(op, sample):
    batch = Batch(op, [sample])
    try:
        tensors = pytree.tree_leaves((batch.inputs(), batch(*batch.inputs())))
    except (RuntimeError, AssertionError):
        return False
    tensors = [x for x in tensors if isinstance(x, torch.Tensor)]
    return all(not x.is_complex() and x.layout == torch.strided for x in tensors)


def deterministic(op, samples):
    """Those that draw nothing, as with dropout off, and not merely because they are empty."""
    steady, empty = [], []
    for sample in samples:
        batch = Batch(op, [sample])
        with Randomness() as randomness:
            results = batch(*batch.inputs())
        if not randomness.drawn:
            filled = all(torch.as_tensor(x).numel() for x in results)
            (steady if filled else empty).append(sample)
    return steady + empty if len(steady + empty) == len(samples) else steady


def exports_statically(batch):
    try:
        program = torch.export.export(batch, batch.inputs())
        torch.export.save(program, io.BytesIO())
    except Exception:
        return False
    values = pytree.tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    return not any(free_symbols(x.shape) for x in values if isinstance(x, torch.Tensor))


def chosen_samples(op):
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", torch.float32))
    if len(samples) > SAMPLES_PER_ENTRY:
        picks = torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))
        samples = [samples[i] for i in picks[:SAMPLES_PER_ENTRY]]
    samples = [sample for sample in samples if is_real_and_dense(op, sample)]
    varies = "empty" in op.name or getattr(op, "has_nondeterministic_output", False)
    return [] if varies else deterministic(op, samples)


def typical_size(ref):
    """Where large terms cancel, their rounding remains, in PyTorch's result as much as in ours."""
    sizes = torch.as_tensor(ref).double().abs()
    sizes = sizes[sizes.isfinite()]
    return max(1.0, float(sizes.median())) if sizes.numel() else 1.0


def compare(batch):
    """Gives "pass", "refused" or "wrong", and what went amiss."""
    try:
        outputs = pumice.compile(batch, batch.inputs())(*batch.inputs())
    except (pumice.UnsupportedError, pumice.FormatError, pumice.InputError) as error:
        return "refused", str(error)
    try:
        for index, (out, ref) in enumerate(zip(outputs, batch(*batch.inputs()), strict=True)):
            ref = ref.cpu() if isinstance(ref, torch.Tensor) else ref
            assert_same(out, ref, atol=1e-5 * typical_size(ref), label=f"output {index}")
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())
    return "pass", ""


def outcome(op):
    """As `compare`, or "excluded" for an entry with no sample that a model could hold."""
    samples = chosen_samples(op)
    with contextlib.suppress(Exception):
        if samples and (result := compare(Batch(op, samples)))[0] == "pass":
            return result
    # One sample that is refused or does not export must not hide another's wrong value.
    results = {}
    for sample in samples:
        if exports_statically(batch := Batch(op, [sample])):
            try:
                kind, detail = compare(batch)
            except pumice.DeviceError:
                raise
            except Exception as error:
                kind, detail = "refused", f"PyTorch cannot decompose it: {error}"
            results.setdefault(kind, detail)
    worst = next((kind for kind in ("wrong", "refused", "pass") if kind in results), None)
    return (worst, results[worst]) if worst else ("excluded", "")


def sweep(names=None):
    database = entries()
    logging.disable(logging.CRITICAL)
    try:
        for name in names or database:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                result = outcome(database[name])
            yield name, *result
    finally:
        logging.disable(logging.NOTSET)


def pass_rate(results):
    counts = collections.Counter(kind for _, kind, _ in results)
    return counts["pass"] / (counts.total() - counts["excluded"])


def test_a_slice_of_the_database():
    assert [result for result in sweep(QUICK.split()) if result[1] != "pass"] == []


@pytest.mark.slow
def test_the_whole_database():
    results = list(sweep())
    assert [result for result in results if result[1] == "wrong"] == []
    assert pass_rate(results) >= 0.9, [name for name, kind, _ in results if kind == "refused"]


if __name__ == "__main__":
    seen = []
    for name, kind, detail in sweep(sys.argv[1:]):
        seen.append((name, kind, detail))
        print(f"{kind:9}{name}  {' '.join(detail.split())[:300]}", flush=True)
    print(f"{pass_rate(seen):.1%} pass")
