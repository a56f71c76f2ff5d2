"""Weight matrices as a file stores them. docs/quantization.md describes the encodings."""

import torch
from torch import Tensor

from pumice._core import InputError
from pumice.llm._rounding import GROUP, Encoding, Statistics, batches, quantise
from pumice.llm._spill import RowWriter

# For the matrices of an int4 file that suffer most from rounding.
INT8_ROWS = "int8_rows"
_ENCODINGS = {"int8": Encoding(8), INT8_ROWS: Encoding(8, scale_per_row=True), "int4": Encoding(4)}
_HALF_MAX = torch.finfo(torch.float16).max


class FloatMatrix(torch.nn.Module):
    def __init__(self, matrix: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        if not (matrix.is_cpu and matrix.dtype == dtype and matrix.is_contiguous()):
            values = RowWriter(len(matrix), matrix.shape[1], dtype)
            for rows in batches(matrix):
                values.append(rows)
            matrix = values.matrix
        self.values = torch.nn.Buffer(matrix)

    def forward(self) -> Tensor:
        return self.values.float()


class QuantisedMatrix(torch.nn.Module):
    def __init__(self, matrix: Tensor, encoding: Encoding, statistics: Statistics | None) -> None:
        super().__init__()
        self.bits, self.width = encoding.bits, matrix.shape[1]
        groups = -(-self.width // GROUP)
        values = RowWriter(len(matrix), groups * GROUP * self.bits // 8, torch.int8)
        scales = RowWriter(len(matrix), 1 if encoding.scale_per_row else groups, torch.float16)
        for levels, their_scales in quantise(matrix, encoding, statistics):
            values.append(levels if self.bits == 8 else levels[:, 0::2] & 15 | levels[:, 1::2] << 4)
            scales.append(their_scales)
        self.values, self.scales = torch.nn.Buffer(values.matrix), torch.nn.Buffer(scales.matrix)

    def forward(self) -> Tensor:
        values: Tensor = self.values
        if self.bits == 4:
            shifts = torch.arange(4, -1, -4, dtype=torch.int8)
            values = (values.unsqueeze(-1) << shifts) >> 4
        groups = values.half().view(*self.scales.shape, -1) * self.scales.unsqueeze(-1)
        return groups.flatten(1)[:, : self.width].float()


def stored(
    name: str, matrix: Tensor, kind: str, statistics: Statistics | None = None
) -> torch.nn.Module:
    """A module without arguments that gives `matrix` back in fp32, as well as `kind` can."""
    if kind == "fp32":
        return FloatMatrix(matrix, torch.float32)
    if not all(abs(float(extreme)) <= _HALF_MAX for extreme in matrix.aminmax()):
        raise InputError(f"'{name}' has a value that fp16 cannot hold; use weights=\"fp32\"")
    if kind == "fp16":
        return FloatMatrix(matrix, torch.float16)
    return QuantisedMatrix(matrix, _ENCODINGS[kind], statistics)
