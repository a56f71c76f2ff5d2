"""Weight matrices as a file stores them. docs/llm.md describes the encodings."""

import torch
from torch import Tensor

from pumice._core import InputError

# So many consecutive weights of a row share a scale.
GROUP = 32
# Weights are quantised this many at a time, which keeps the work in a CPU's cache.
_BATCH = 1 << 20
# The weight of the largest magnitude is tried at each of these levels.
_INT4_LEVELS = (-7.0, -7.5, -8.0, -8.5, -9.0)
_HALF_MAX = torch.finfo(torch.float16).max


def _levels(groups: Tensor, scales: Tensor, lowest: int) -> Tensor:
    return (groups / scales.masked_fill(scales == 0, 1)).round_().clamp_(lowest, -lowest - 1)


def _int8_scales(groups: Tensor) -> Tensor:
    return groups.abs().amax(-1, keepdim=True) / 127


def _int4_scales(groups: Tensor) -> Tensor:
    """The scales of least squared error among a few. Their sign gives the extreme the level -8."""
    extreme = groups.gather(-1, groups.abs().argmax(-1, keepdim=True))
    best, best_gain = torch.zeros_like(extreme), torch.zeros_like(extreme)
    for level in _INT4_LEVELS:
        levels = _levels(groups, extreme / level, -8)
        overlap = (levels * groups).sum(-1, keepdim=True)
        scales = overlap / levels.square_().sum(-1, keepdim=True).clamp_(min=1)
        # By how much these levels, at their best scale, lower the squared error.
        gain = scales * overlap
        best = torch.where(gain > best_gain, scales, best)
        best_gain = torch.maximum(gain, best_gain)
    return best


def _quantise(rows: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    padded = torch.nn.functional.pad(rows.float(), (0, -rows.shape[1] % GROUP))
    groups = padded.unflatten(1, (-1, GROUP))
    scales = (_int8_scales(groups) if bits == 8 else _int4_scales(groups)).half()
    values = _levels(groups, scales.float(), -(2 ** (bits - 1))).to(torch.int8).flatten(1)
    if bits == 4:
        values = values[:, 0::2] & 15 | values[:, 1::2] << 4
    return values.cpu(), scales.squeeze(-1).cpu()


class FloatMatrix(torch.nn.Module):
    def __init__(self, matrix: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.values = torch.nn.Buffer(matrix.to("cpu", dtype).contiguous())

    def forward(self) -> Tensor:
        return self.values.float()


class QuantisedMatrix(torch.nn.Module):
    def __init__(self, matrix: Tensor, bits: int) -> None:
        super().__init__()
        self.bits, self.width = bits, matrix.shape[1]
        batch = _BATCH * (1 if matrix.is_cpu else 32)
        parts = [_quantise(rows, bits) for rows in matrix.split(max(1, batch // self.width))]
        self.values = torch.nn.Buffer(torch.cat([values for values, _ in parts]))
        self.scales = torch.nn.Buffer(torch.cat([scales for _, scales in parts]))

    def forward(self) -> Tensor:
        values: Tensor = self.values
        if self.bits == 4:
            shifts = torch.arange(4, -1, -4, dtype=torch.int8)
            values = (values.unsqueeze(-1) << shifts) >> 4
        groups = values.half().view(*self.scales.shape, GROUP) * self.scales.unsqueeze(-1)
        return groups.flatten(1)[:, : self.width].float()


def stored(name: str, matrix: Tensor, kind: str) -> torch.nn.Module:
    """A module without arguments that gives `matrix` back in fp32, as well as `kind` can."""
    if kind == "fp32":
        return FloatMatrix(matrix, torch.float32)
    if not all(abs(float(extreme)) <= _HALF_MAX for extreme in matrix.aminmax()):
        raise InputError(f"'{name}' has a value that fp16 cannot hold; use weights=\"fp32\"")
    if kind == "fp16":
        return FloatMatrix(matrix, torch.float16)
    return QuantisedMatrix(matrix, 8 if kind == "int8" else 4)
