"""Seeded random chains of movement, over all layouts, dtypes and dynamic sizes.

A failure prints the chain as a line of Python.
"""

import random

import pytest
import torch

import pumice
from formulas import DTYPES, LAYOUTS, NAMES, Formulas, noise

MOST_ELEMENTS = 20_000


def chain_input(*shape, dtype):
    """Noise with only the plain NaN, as PyTorch's own upsampling of half types changes others."""
    x = noise(*shape, dtype=dtype)
    return x.masked_fill(x.isnan(), torch.nan) if dtype.is_floating_point else x


def random_step(rng, shape):
    """An expression of `y`, which has this shape. It may use the sizes of the input `x`."""
    rank = len(shape)
    dim, other = (rng.randrange(-rank, rank) if rank else 0 for _ in range(2))
    size = shape[dim] if rank else 1
    few = rng.randint(1, 3)
    bounds = [None, None, rng.randint(-size - 1, size + 1), "x.size(0) // 2", "-x.size(-1)"]
    start, end = rng.choice(bounds), rng.choice(bounds[:3])
    pads = [rng.randint(-1, 3) for _ in range(2 * rng.randint(1, 2))]
    counts = [rng.choice([1, 1, 1, 2, 3]) for _ in range(rank + rng.randint(0, 1))]
    divisor = rng.choice([d for d in range(1, 13) if size % d == 0])
    strided = f"{dim}, 1, None, {few}"
    nearest = rng.choice(["nearest", "nearest-exact"])
    return rng.choice(
        [
            f"aten.slice(y, {dim}, {start}, {end}, {few})",
            f"aten.slice(y, {dim}, {start}, {end})",
            f"y.select({dim}, {rng.randint(-size, max(size - 1, 0))})",
            f"y.narrow({dim}, {few - 1}, {rng.randint(1, size + 1)})",
            f"y.permute({rng.sample(range(rank), rank)})",
            f"y.transpose({dim}, {other})",
            f"y.flatten({dim}, {other})",
            f"y.unflatten({dim}, {rng.sample([divisor, -1], 2)})",
            f"y.reshape({', '.join(rng.sample([str(divisor), '-1', 'x.size(0)'], 3))})",
            f"y.unsqueeze({dim})",
            f"y.unsqueeze(-1).expand({[-1] * rank + [few]})",
            f"y.repeat({counts})",
            "y.tile((x.size(0),))",
            f"y.repeat_interleave({few}, {dim})",
            f"y.index_select({dim}, torch.tensor({[rng.randrange(size + 1) for _ in range(3)]}))",
            f"y.flip({dim})",
            f"y.roll({rng.choice([rng.randint(-9, 9), 'x.size(-1)'])}, {dim})",
            f"y.unfold({dim}, {rng.randint(1, 3)}, {few})",
            f"y.diagonal({few - 2}, {dim}, {other})",
            f"y.tril({few - 2})",
            f"y.tensor_split({few + 1}, {dim})[{few // 2}]",
            f"torch.cat([y, aten.slice(y, {dim}, {start}).flip({other}), y], {dim})",
            f"torch.stack([y.flip({other}), y], {dim})",
            # Cloned, as PyTorch's scatters keep the overlap of a view such as `unfold`.
            f"y.clone().slice_scatter(aten.slice(y, {strided}).flip({other}), {strided})",
            f"y.clone().select_scatter(y.select({dim}, 0), {dim}, -1)",
            f"F.pad(y, {pads}, value=1)",
            f"F.pad(y, {pads}, {rng.choice(['reflect', 'replicate'])!r})",
            # No cropping: PyTorch wraps around unwritten memory if too little is left.
            f"F.pad(y, {[abs(amount) for amount in pads]}, 'circular')",
            "F.pixel_shuffle(y, 2)",
            "F.pixel_unshuffle(y, 2)",
            f"F.interpolate(y, scale_factor={rng.choice([2, 3, 0.5, 1.5, 1.3])}, mode={nearest!r})",
        ]
    )


def random_chain(rng, x):
    steps, y = [], x
    length = rng.randint(2, 7)
    while len(steps) < length:
        step = random_step(rng, y.shape)
        try:
            result = eval(step, NAMES | {"x": x, "y": y})
        except (RuntimeError, IndexError, ValueError, AssertionError, TypeError):
            continue
        least = 0 if len(steps) == length - 1 else 2
        if least <= result.numel() <= MOST_ELEMENTS and result.dim() <= 8:
            steps.append(step)
            y = result
    return f"[y := x, {', '.join(f'y := {step}' for step in steps)}][-1]"


def other_inputs(rng, formulas, model, dtype):
    """Inputs of other sizes within the model's ranges, of those that PyTorch takes."""
    for _ in range(12):
        shape = [
            size
            if isinstance(size, int)
            else min(max(size.min, rng.randint(1, 12)), size.max or 99)
            for size in model.inputs[0].shape
        ]
        x = chain_input(*shape, dtype=dtype)
        try:
            formulas.expected(x=x)
        except (RuntimeError, IndexError, ValueError):
            continue
        yield x


def check_chains(seed):
    rng = random.Random(seed)
    dtype = DTYPES[seed % len(DTYPES)]
    options = [{}, *LAYOUTS][seed % 7] | {"limits": rng.choice(["device", "minimum"])}
    x = chain_input(*(rng.randint(2, 9) for _ in range(rng.randint(1, 5))), dtype=dtype)
    dims = [dim for dim in range(x.dim()) if seed % 2 and rng.random() < 0.7]
    text = "\n".join(random_chain(rng, x) for _ in range(2 if dims else 5))
    print(list(x.shape), dims, dtype, options, text, sep="\n")
    formulas = Formulas(text, dims and {"x": dims}, x=x)
    model = formulas.check(**options)
    for other in other_inputs(rng, formulas, model, dtype) if dims else ():
        try:
            formulas.compare(model, x=other)
        except pumice.InputError:
            # Tracing may tie sizes together or guard them, and PyTorch then refuses the file too.
            exported = torch.export.load(formulas.path).module()
            with pytest.raises(
                (AssertionError, RuntimeError), match=r"Guard failed|Expected input"
            ):
                exported(other)


@pytest.mark.parametrize("seed", range(18))
def test_random_chains(seed):
    check_chains(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(18, 400))
def test_many_random_chains(seed):
    check_chains(seed)
