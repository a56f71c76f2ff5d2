"""Runs the entries of PyTorch's own operator database through `pumice.compile`."""

import io
import logging
import warnings
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import pumice
from harness import TOLERANCES, assert_same

# The other types take most of the same paths as float32, so they get fewer samples.
SAMPLES_PER_ENTRY = {"float32": 8, "float16": 4, "int64": 4, "bool": 4, "complex64": 4}
LEFT_OUT = ("sparse.",)
# Which of equal elements these pick is not specified, so their samples get distinct ones.
PICK_AMONG_TIES = ("kthvalue", "topk")
# From the worst. An entry has the worst kind of any of its samples.
KINDS = ("failed", "wrong", "refused", "pass", "excluded")


class Outcome(NamedTuple):
    """`kind` is one of these:

    failed: an exception that is neither an `UnsupportedError` nor PyTorch's own
    wrong: a result differs from PyTorch's
    refused: an `UnsupportedError`, or PyTorch exports it but cannot decompose it
    excluded: PyTorch cannot export it, so no model could hold it
    """

    kind: str
    detail: str = ""


def entries(dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    return {
        op.full_name: op
        for op in op_db
        if getattr(torch, dtype) in op.supported_dtypes("cpu") and not op.name.startswith(LEFT_OUT)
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
        # Some entries write to their arguments, and the samples must stay as they are.
        copies = (tensor.clone() for tensor in tensors)
        results = []
        for leaves, nesting in self.samples:
            filled = [next(copies) if isinstance(x, torch.Tensor) else x for x in leaves]
            first, args, kwargs = nesting.unflatten(filled)
            results += pytree.tree_leaves(self.op(first, *args, **kwargs))
        return [result for result in results if result is not None]


def runs_densely(op, sample):
    batch = Batch(op, [sample])
    try:
        tensors = pytree.tree_leaves((batch.inputs(), batch(*batch.inputs())))
    except (RuntimeError, AssertionError):
        return False
    return all(x.layout == torch.strided for x in tensors if isinstance(x, torch.Tensor))


def chosen_samples(op, dtype):
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", getattr(torch, dtype)))
    picks = torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))
    picked = [samples[i] for i in picks[: SAMPLES_PER_ENTRY[dtype]]]
    for sample in picked if op.name in PICK_AMONG_TIES else ():
        x = sample.input
        sample.input = (torch.randperm(x.numel()) - x.numel() // 2).view(x.shape).to(x.dtype)
    return [sample for sample in picked if runs_densely(op, sample)]


def typical_size(ref):
    """Where large terms cancel, their rounding remains, in PyTorch's result as much as in ours."""
    sizes = ref.abs().double()
    sizes = sizes[sizes.isfinite()]
    return max(1.0, float(sizes.median())) if sizes.numel() else 1.0


def assert_close(out, ref, label):
    inexact = isinstance(ref, torch.Tensor) and ref.dtype in TOLERANCES
    atol = TOLERANCES[ref.dtype][1] * typical_size(ref) if inexact else None
    assert_same(out, ref, atol=atol, label=label)


def in_float32(batch, refs):
    """What PyTorch gives if it rounds to float16 only at the end, as Pumice does."""
    inputs = [x.float() if x.dtype == torch.float16 else x for x in batch.inputs()]
    pairs = zip(batch(*inputs), refs, strict=True)
    return [x.to(ref.dtype) if isinstance(ref, torch.Tensor) else x for x, ref in pairs]


def judge(op, sample, outputs):
    """Takes this sample's results from the iterator `outputs`, and compares them."""
    batch = Batch(op, [sample])
    with Randomness() as randomness:
        batch(*batch.inputs())
    # Under a dispatch mode, some of PyTorch's operators lose the conjugation of a view.
    refs = batch(*batch.inputs())
    varies = randomness.drawn or "empty" in op.name or op.has_nondeterministic_output
    for index, ref in enumerate(refs):
        out, label = next(outputs), f"result {index} of {sample.summary()}"
        if varies:
            out = torch.as_tensor(out)
            assert (out.dtype, out.shape) == (ref.dtype, ref.shape), f"{label}: another shape"
            continue
        try:
            assert_close(out, ref, label)
        except AssertionError:
            if not any(x.dtype == torch.float16 for x in batch.inputs()):
                raise
            assert_close(out, in_float32(batch, refs)[index], label)


def summary(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def blame(error, batch):
    """An exception is PyTorch's only if PyTorch raises its like with no code of Pumice running."""
    kind = "excluded"
    try:
        program = torch.export.export(batch, batch.inputs())
        torch.export.save(program, io.BytesIO())
        kind = "refused"
        program.run_decompositions()
    except Exception as own:
        if type(own) is type(error) and opening(own) == opening(error):
            return Outcome(kind, f"PyTorch raises {summary(own)}")
    return Outcome("failed", summary(error))


def opening(error):
    """The rest of a message may quote addresses, or the names of nodes."""
    return str(error).partition("\n")[0][:40]


def run(op, samples):
    """Exceptions other than a refusal are left to the caller."""
    batch = Batch(op, samples)
    try:
        outputs = iter(pumice.compile(batch, batch.inputs())(*batch.inputs()))
    except pumice.UnsupportedError as error:
        return Outcome("refused", summary(error))
    try:
        for sample in samples:
            judge(op, sample, outputs)
        assert next(outputs, None) is None, "there are too many results"
    except AssertionError as error:
        return Outcome("wrong", summary(error))
    return Outcome("pass")


def run_alone(op, sample):
    try:
        return run(op, [sample])
    except Exception as error:
        return blame(error, Batch(op, [sample]))


def run_all(op, samples):
    """One export serves all the samples, unless some are refused or raise an exception."""
    if len(samples) <= 1:
        return run_alone(op, samples[0]) if samples else Outcome("excluded", "no dense sample")
    outcomes = []
    try:
        outcomes.append(run(op, samples))
        if outcomes[0].kind != "refused":
            return outcomes[0]
        raised = None
    except Exception as error:
        raised = error
    # One such sample must not hide another's wrong value.
    outcomes += [run_alone(op, sample) for sample in samples]
    if raised and (isinstance(raised, pumice.Error) or all(x.kind == "pass" for x in outcomes)):
        outcomes.append(Outcome("failed", summary(raised)))
    return min(outcomes, key=lambda outcome: KINDS.index(outcome.kind))


@contextmanager
def silence():
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def outcome(op, dtype):
    with silence():
        return run_all(op, chosen_samples(op, dtype))
