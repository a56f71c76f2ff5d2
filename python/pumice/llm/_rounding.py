"""From a matrix to small integers and their scales; docs/quantization.md has the method."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

# So many consecutive weights of a row share a scale, unless the whole row does.
GROUP = 32
# Weights are rounded this many at a time, which keeps the work in a CPU's cache.
_BATCH = 1 << 18
# The weight of the largest magnitude is tried at each of these levels.
_INT4_LEVELS = (-7.0, -7.5, -8.0, -8.5, -9.0)
_MORE_INT4_LEVELS = (-6.5, -7.25, -7.75, -8.25, -9.5, 6.5, 7.0, 7.5)
# The errors of so many columns reach the others in one product.
_BLOCK = 64


@dataclass(frozen=True)
class Encoding:
    bits: int
    scale_per_row: bool = False


@dataclass(frozen=True)
class Feedback:
    """How each column makes up for the rounding errors of those that follow it in `order`."""

    order: Tensor
    # The lower triangle of the LDL decomposition of the inputs' second moments, in that order.
    factor: Tensor


@dataclass(frozen=True)
class Statistics:
    """Of a layer's inputs."""

    # For each column, what a squared error there costs.
    importance: Tensor
    feedback: Feedback | None = None


def batches(matrix: Tensor) -> tuple[Tensor, ...]:
    size = _BATCH * (1 if matrix.is_cpu else 128)
    return torch.split(matrix, max(1, size // matrix.shape[1]))


def _padded(rows: Tensor) -> Tensor:
    return torch.nn.functional.pad(rows, (0, -rows.shape[-1] % GROUP))


def _groups(rows: Tensor, encoding: Encoding) -> Tensor:
    sizes = (1, -1) if encoding.scale_per_row else (-1, GROUP)
    return torch.unflatten(_padded(rows.float()), 1, sizes)


def _divisors(scales: Tensor) -> Tensor:
    return scales.float().masked_fill(scales == 0, 1)


def _nearest(steps: Tensor, bits: int) -> Tensor:
    return steps.round_().clamp_(-(1 << bits - 1), (1 << bits - 1) - 1)


def _int4_scales(groups: Tensor, statistics: Statistics | None) -> Tensor:
    """The scales of least squared error among a few. Their sign gives the extreme the level -8."""
    importance = _padded(statistics.importance).view(-1, GROUP) if statistics else 1
    thorough = statistics and statistics.feedback
    extreme = groups.gather(-1, groups.abs().argmax(-1, keepdim=True))
    relative, weighted = groups / _divisors(extreme), groups * importance
    best, best_gain = torch.zeros_like(extreme), torch.zeros_like(extreme)
    for level in (*_INT4_LEVELS, *(_MORE_INT4_LEVELS if thorough else ())):
        levels = _nearest(relative * level, 4)
        overlap = (levels * weighted).sum(-1, keepdim=True)
        scales = overlap / _divisors(levels.square_().mul_(importance).sum(-1, keepdim=True))
        # By how much these levels, at their best scale, lower the squared error.
        gain = scales * overlap
        best = torch.where(gain > best_gain, scales, best)
        best_gain = torch.maximum(gain, best_gain)
    return best


def _scales(groups: Tensor, bits: int, statistics: Statistics | None) -> Tensor:
    if bits == 4:
        return _int4_scales(groups, statistics).half()
    return (groups.abs().amax(-1, keepdim=True) / 127).half()


def _levels_with_feedback(matrix: Tensor, scales: Tensor, bits: int, feedback: Feedback) -> Tensor:
    """GPTQ, from the last column in the order to the first. The scales are fixed beforehand."""
    order, factor = feedback.order, feedback.factor
    groups = (order // (_padded(order).numel() // scales.shape[1])).tolist()
    scales = scales.T.float().contiguous()
    divisors = _divisors(scales)
    # A column of the matrix is a row here: its weights, and once it is rounded, their errors.
    errors = matrix.T[order].float().contiguous()
    levels = torch.empty_like(errors, dtype=torch.int8)
    for end in range(len(order), 0, -_BLOCK):
        start = max(0, end - _BLOCK)
        targets = torch.addmm(errors[start:end], factor[end:, start:end].T, errors[end:])
        for at in reversed(range(start, end)):
            target = targets[at - start].addmv_(errors[at + 1 : end].T, factor[at + 1 : end, at])
            levels[at] = level = _nearest(target.div_(divisors[groups[at]]), bits)
            errors[at].addcmul_(level, scales[groups[at]], value=-1)
    return _padded(levels[order.argsort()].T)


def quantise(
    matrix: Tensor, encoding: Encoding, statistics: Statistics | None
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each batch of rows: its levels in int8, padded to whole groups, and its fp16 scales."""
    bits = encoding.bits
    if statistics and statistics.feedback:
        parts = [_scales(_groups(rows, encoding), bits, statistics) for rows in batches(matrix)]
        scales = torch.cat(parts).squeeze(-1)
        yield _levels_with_feedback(matrix, scales, bits, statistics.feedback), scales
        return
    for rows in batches(matrix):
        groups = _groups(rows, encoding)
        scales = _scales(groups, bits, statistics)
        levels = _nearest(groups / _divisors(scales), bits)
        yield levels.to(torch.int8).flatten(1), scales.squeeze(-1)
