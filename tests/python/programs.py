"""Seeded random programs of many operators, as lines of Python."""

import math
import random
import re

import torch

from formulas import DTYPES, NAMES, noise

MOST_ELEMENTS = 4000
SCALES = [1] * 7 + [1e-3, 0.02, 300, 1e3, 4e4, 1e-6, 1e9, 1e-20, 1e20]
NUMBERS = [2, -1, 0, 0.5, 3, 0.1, -7.3, 1e-6, 4e4, 12582912, -1e9, 1e-30, 1e30]
SPECIAL_VALUES = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-40, 65504.0, 7e4, -1e9]
OPTIONS = {
    "precision": ["model", "model", "fp16"],
    "storage": ["auto", "auto", "buffer", "texture"],
    "packing": ["auto", "auto", "auto", "width", "height", "channels"],
    "tier": ["auto", "baseline", "subgroup"],
    "limits": ["device", "minimum"],
    "fuse": [True, True, True, False],
}
# What PyTorch raises for a statement that does not suit its operands.
MISFITS = (RuntimeError, IndexError, ValueError, AssertionError, TypeError)


def views(rng, shape):
    """Expressions of `y`, which has this shape, that share its memory."""
    rank, dim, other, size, few = _picks(rng, shape)
    bounds = [None, None, rng.randint(-size - 1, size + 1), "x0.size(0) // 2", "-x0.size(-1)"]
    start, end = rng.choice(bounds), rng.choice(bounds[:3])
    return [
        f"aten.slice(y, {dim}, {start}, {end}, {few})",
        f"aten.slice(y, {dim}, {start}, {end})",
        f"y.select({dim}, {rng.randint(-size, max(size - 1, 0))})",
        f"y.narrow({dim}, {few - 1}, {rng.randint(1, size + 1)})",
        f"y.permute({rng.sample(range(rank), rank)})",
        f"y.transpose({dim}, {other})",
        f"y.unflatten({dim}, {rng.sample([_divisor(rng, size), -1], 2)})",
        f"y.unsqueeze({dim})",
        f"y.squeeze({dim})",
        f"y.unsqueeze(-1).expand({[-1] * rank + [few]})",
        f"y.unfold({dim}, {rng.randint(1, 3)}, {few})",
        f"y.diagonal({few - 2}, {dim}, {other})",
        f"y.tensor_split({few + 1}, {dim})[{few // 2}]",
        f"y.as_strided(({few + 1}, 2), ({rng.randint(2, 5)}, 1))",
        "torch.atleast_3d(y, y)[1]",
        "torch.broadcast_tensors(y, z)[0]",
        "torch.einsum('...ij->...ji', y)",
    ]


def views_or_copies(rng, shape):
    """Which of the two these are depends on the strides of `y`."""
    _, dim, other, size, _ = _picks(rng, shape)
    memory_format = f"memory_format=torch.{rng.choice(['channels_last', 'contiguous_format'])}"
    return [
        "y.flatten(1)",
        f"y.flatten({dim}, {other})",
        f"y.reshape({', '.join(rng.sample([str(_divisor(rng, size)), '-1', 'x0.size(0)'], 3))})",
        "y.reshape(-1, y.size(-1))",
        "y.ravel()",
        f"y.contiguous({memory_format})",
        f"y.to({memory_format})",
    ]


def copies_with_the_same_strides(rng, shape):
    return ["y.clone()", "y.flip(0)", "torch.empty_like(y).copy_(z)", "y.to(copy=True)"]


def copies(rng, shape):
    rank, dim, other, size, few = _picks(rng, shape)
    pads = [rng.randint(-1, 3) for _ in range(2 * rng.randint(1, 2))]
    counts = [rng.choice([1, 1, 1, 2, 3]) for _ in range(rank + rng.randint(0, 1))]
    strided = f"{dim}, 1, None, {few}"
    nearest = rng.choice(["nearest", "nearest-exact"])
    return [
        "y.clone()",
        "y.clone(memory_format=torch.channels_last)",
        "torch.zeros_like(y)",
        f"y.repeat({counts})",
        "y.tile((x0.size(0),))",
        f"y.repeat_interleave({few}, {dim})",
        f"y.index_select({dim}, torch.tensor({[rng.randrange(size + 1) for _ in range(3)]}))",
        f"y.flip({dim})",
        f"y.roll({rng.choice([rng.randint(-9, 9), 'x0.size(-1)'])}, {dim})",
        f"y.tril({few - 2})",
        f"torch.cat([y, aten.slice(y, {dim}, {few}).flip({other}), z], {dim})",
        f"torch.stack([z, y], {dim})",
        # Cloned, as PyTorch's scatters keep the overlap of a view such as `unfold`.
        f"y.clone().slice_scatter(aten.slice(z, {strided}), {strided})",
        f"y.clone().select_scatter(z.select({dim}, 0), {dim}, -1)",
        f"F.pad(y, {pads}, value=1)",
        f"F.pad(y, {pads}, {rng.choice(['reflect', 'replicate'])!r})",
        # No cropping: PyTorch wraps around unwritten memory if too little is left.
        f"F.pad(y, {[abs(amount) for amount in pads]}, 'circular')",
        "F.pixel_shuffle(y, 2)",
        # PyTorch leaves an empty tensor's shape as it is, where its export does not.
        "F.pixel_unshuffle(y if all(y.shape) else None, 2)",
        f"F.interpolate(y, scale_factor={rng.choice([2, 3, 0.5, 1.5, 1.3])}, mode={nearest!r})",
    ]


def float_functions(rng, shape):
    _, dim, _, _, few = _picks(rng, shape)
    number = rng.choice(NUMBERS)
    unary = "neg abs relu floor round square exp sigmoid tanh sin cos sqrt rsqrt log"
    return [
        *(f"y {sign} {operand}" for sign in "+-*/" for operand in ("z", number or 1)),
        *(f"y.{name}()" for name in rng.sample(unary.split(), 4)),
        f"y * {number}",
        f"(y + {number}) - {number}",
        "(y + z) - z",
        "y * (y > 0)",
        f"y + aten.slice(y, {dim}, {few - 1}, {few})",
        f"torch.{rng.choice(['maximum', 'minimum'])}(y, z)",
        f"torch.where(y > z, y, {number})",
        f"y.masked_fill(z > 0, {number})",
        f"y.{rng.choice(['half', 'bfloat16'])}().float()",
        "F.silu(y)",
    ]


def float_layers(rng, shape):
    """`weight` makes a constant of the model."""
    _, dim, _, _, few = _picks(rng, shape)
    channels, _, width = (1, 1, 1, *shape)[-3:]
    outputs = rng.choice([3, 4, 8, 9])
    scale = rng.choice(["", "", f" * {rng.choice(NUMBERS)}", f" * weight({outputs})"])
    return [
        f"y.{rng.choice(['sum', 'mean', 'amax'])}({dim}, {rng.random() < 0.7})",
        f"y.cumsum({dim})",
        f"y.softmax({dim})",
        "F.layer_norm(y, y.shape[-1:])",
        f"F.linear(y, weight({outputs}, {width})){scale}",
        f"F.linear(y, weight({outputs}, {width}), weight({outputs})){scale}",
        "y @ z.mT",
        "(y @ z.mT).softmax(-1) @ z",
        "F.scaled_dot_product_attention(y, z, z)",
        f"F.conv2d(y, weight({outputs}, {channels}, {few}, {few}), padding={few // 2})",
        f"F.conv2d(y, weight({channels}, 1, 3, 3), weight({channels}), {few}, 1, 1, {channels})",
        f"F.{rng.choice(['avg', 'max'])}_pool2d(y, 2, {few}, 1)",
    ]


def integer_functions(rng, shape):
    _, dim, _, _, few = _picks(rng, shape)
    return [
        *(f"y {sign} z" for sign in "+*^&"),
        f"(y * {few + 4}).to(y.dtype)",
        "torch.where(y > z, y, ~z)",
        f"y.{rng.choice(['sum', 'cumsum', 'amax'])}({dim}).to(y.dtype)",
        f"y.sort({dim}).values",
    ]


def overwrites(rng, shape):
    """Statements. Sources are cloned, as PyTorch leaves a write that overlaps them undefined."""
    _, dim, _, _, few = _picks(rng, shape)
    return [
        f"y.fill_({few})",
        "y.copy_(z.clone())",
        f"y.copy_(y.flip({dim}))",
        f"y[..., {few - 1}::2] = 1",
        "y[0] = z[-1].clone()",
    ]


def float_updates(rng, shape):
    return [
        "y.add_(1)",
        f"y.mul_({rng.choice(NUMBERS)})",
        f"y.{rng.choice(['add_', 'sub_', 'mul_'])}(z.clone())",
        f"y.add_(z.flatten().{rng.choice(['sum', 'amax'])}(0))",
        f"y.{rng.choice(['relu_', 'neg_', 'tanh_'])}()",
        "y.masked_fill_(z > 0, -2)",
    ]


def _picks(rng, shape):
    rank = len(shape)
    dim, other = (rng.randrange(-rank, rank) if rank else 0 for _ in range(2))
    return rank, dim, other, shape[dim] if rank else 1, rng.randint(1, 3)


def _divisor(rng, size):
    return rng.choice([d for d in range(1, 13) if size % d == 0])


def _storage(x):
    return x.untyped_storage().data_ptr()


def _overlaps(x):
    places = torch.arange(x.untyped_storage().nbytes() // x.element_size())
    return len(places.as_strided(x.shape, x.stride()).unique()) < x.numel()


def _broadcasts(a, b):
    return all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))


class Program:
    """Reads the inputs x0 and x1, the weights w0, w1, ... and perhaps the state s0.

    Two in three compute in float32. The others hold any bits of any dtype, and only move them or
    use integer arithmetic, so their results are `exact`.
    """

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.exact = seed % 3 == 2
        self.dtype = DTYPES[seed // 3 % len(DTYPES)] if self.exact else torch.float32
        self.options = {name: rng.choice(values) for name, values in OPTIONS.items()}
        if self.exact:
            self.options["precision"] = "model"
        rank = rng.choice([1, 2, 2, 3, 3, 4, 4, 4, 4, 5])
        self.shape = [rng.randint(2, [17, 12, 8, 6, 4][rank - 1]) for _ in range(rank)]
        self.dynamic = [dim for dim in range(rank) if seed % 2 and rng.random() < 0.6]
        self.layouts = [self._layout(rank), self._layout(rank)]
        self.weights, self.state, self.lines = {}, {}, []
        if rng.random() < 0.4:
            self.state["s0"] = self._constant(rng.choice([self.shape, self.shape[-1:], [4, 6]]))
        self.example = self.contents(self.shape)
        self._grow(rng.randint(8, 14) if self.dynamic else rng.randint(14, 24))

    def __str__(self):
        header = f"# {self.dtype} {self.shape}, dynamic in {self.dynamic}, {self.options}"
        constants = (self.weights | self.state).items()
        return "\n".join(
            [
                header,
                *(
                    f"x{i} = {layout.replace('y', f'x{i}')}"
                    for i, layout in enumerate(self.layouts)
                ),
                *(f"# {name}: {list(x.shape)}, strides {x.stride()}" for name, x in constants),
                *self.lines,
                f"return {', '.join(self.outputs)}",
            ]
        )

    def contents(self, shape):
        """Contiguous values for both inputs."""
        return [self._values(shape, special=self.rng.random() < 0.3) for _ in self.layouts]

    def laid_out(self, contents):
        """The inputs, with the strides that this program's have."""
        pairs = zip(self.layouts, contents, strict=True)
        return tuple(eval(layout, NAMES | {"y": x.clone()}) for layout, x in pairs)

    def run(self, inputs, constants):
        scope = NAMES | constants | {f"x{i}": x for i, x in enumerate(inputs)}
        exec("\n".join(self.lines), scope)
        return tuple(scope[name] for name in self.outputs)

    def _layout(self, rank):
        """An expression that gives the contiguous `y` other strides."""
        channels_last = [0, *range(2, rank), 1][:rank]
        order = self.rng.choice([channels_last, self.rng.sample(range(rank), rank)])
        # `contiguous` would leave a dimension of size 1 where it was, unlike in the example.
        dense = f"y.permute({order}).clone(memory_format=torch.contiguous_format)"
        permuted = f"{dense}.permute({list(map(order.index, range(rank)))})"
        return self.rng.choice(["y", "y", permuted, permuted, "torch.stack([y, y], -1)[..., 1]"])

    def _values(self, shape, special=False):
        if self.exact:
            x = noise(*shape, dtype=self.dtype).roll(self.rng.randrange(99))
            # Only the plain NaN, as PyTorch's own upsampling of half types changes others.
            return x.masked_fill(x.isnan(), torch.nan) if self.dtype.is_floating_point else x
        x = torch.randn(shape, generator=self.generator) * self.rng.choice(SCALES)
        for _ in range(1 + x.numel() // 30 if special and x.numel() else 0):
            x.view(-1)[self.rng.randrange(x.numel())] = self.rng.choice(SPECIAL_VALUES)
        return x

    def _constant(self, shape):
        x = self._values(shape)
        order = self.rng.sample(range(x.dim()), x.dim())
        permuted = torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x)
        return self.rng.choice([x, permuted])

    def _grow(self, length):
        rng = self.rng
        inputs = self.laid_out(self.example)
        read_only = set(map(_storage, inputs))
        with_gaps = {_storage(x) for x in inputs if x.untyped_storage().nbytes() > x.nbytes}
        tensors = {"x0": inputs[0], "x1": inputs[1]} | {k: x.clone() for k, x in self.state.items()}
        kinds = [views, views, views_or_copies, copies_with_the_same_strides, copies]
        writes = [overwrites]
        if not self.exact:
            kinds += [float_functions] * 4 + [float_layers] * 2
            writes += [float_updates] * 2
        else:
            kinds += [copies, copies if self.dtype.is_floating_point else integer_functions]

        parents, unread, shown, kind = {}, set(), set(), None
        while len(self.lines) < length:
            names = list(tensors)
            follows = kind in (views_or_copies, copies_with_the_same_strides) or rng.random() < 0.5
            y = names[-1] if follows else rng.choice(names)
            z = rng.choice([name for name in names if _broadcasts(tensors[name], tensors[y])])
            writable = _storage(tensors[y]) not in read_only and not _overlaps(tensors[y])
            # Strides show only in a write to a reshaped tensor, so that sequence is made likely.
            eagerness = 0.8 if kind is views_or_copies or y == "s0" else 0.15
            if kind is copies_with_the_same_strides:
                kind = views_or_copies
            elif not self.lines and rng.random() < 0.5:
                kind = copies_with_the_same_strides
            else:
                kind = rng.choice(writes if writable and rng.random() < eagerness else kinds)
            target = None if kind in writes else f"v{len(self.lines)}"
            text = rng.choice(kind(rng, tensors[y].shape))
            if "as_strided" in text and _storage(tensors[y]) in with_gaps:
                continue
            if not self._try(tensors, target, text, y=y, z=z):
                continue
            unread -= {y, z}
            if target:
                parents[target] = y
                unread.add(target)
            else:
                # A write must show in exactly those tensors that share the memory.
                shown |= {y, parents.get(y, y), parents.get(parents.get(y), y)}
        self.outputs = sorted(unread | shown)

    def _try(self, tensors, target, text, **operands):
        """Adds the statement if PyTorch takes it and its result has a useful size."""
        weights = dict(self.weights)

        def add_weight(match):
            name = f"w{len(weights)}"
            weights[name] = self._constant([int(size) for size in match[1].split(",")])
            return name

        text = re.sub(r"weight\((.*?)\)", add_weight, text)
        text = re.sub(r"\b[yz]\b", lambda match: operands[match[0]], text)
        line = f"{target} = {text}" if target else text
        scope = NAMES | weights | tensors
        try:
            exec(line, scope)
        except MISFITS:
            return False
        if target:
            result = scope[target]
            least = 0 if self.rng.random() < 0.1 else 2
            if not least <= result.numel() <= MOST_ELEMENTS or result.dim() > 7:
                return False
            tensors[target] = result
        self.weights = weights
        self.lines.append(line)
        return True
