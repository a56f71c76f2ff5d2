"""Random matmuls and convolutions, to fit the cost model to. None is taken from a model."""

import math
import random
from dataclasses import dataclass

import torch
from torch import nn

from pumice.llm._matrices import stored

# Equally many problems lie between each two of these. Shorter ones would be all launch.
FLOPS = [5e7, 3e8, 2e9, 1e10, 8e10]
MOST_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Problem:
    """A convolution from and to channels-last. Without pixels, it is a linear layer."""

    rows: int
    pixels: tuple[int, ...]
    channels: int
    filters: int
    window: int = 1
    stride: int = 1

    def lies_in(self, band: int) -> bool:
        inputs = self.rows * math.prod(self.pixels)
        weights = self.filters * self.channels * self.window ** len(self.pixels)
        flops = 2 * inputs * weights / self.stride ** len(self.pixels)
        largest = max(weights, inputs * max(self.channels, self.filters))
        return FLOPS[band] < flops < FLOPS[band + 1] and largest <= MOST_ELEMENTS


class Layer(nn.Module):
    def __init__(self, problem: Problem, weights: str) -> None:
        super().__init__()
        self.problem = problem
        matrix = torch.randn(
            problem.filters, problem.channels * problem.window ** len(problem.pixels)
        )
        self.weight = stored("weight", matrix / matrix.shape[1] ** 0.5, weights)
        self.bias = nn.Parameter(torch.randn(problem.filters))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        p, rank = self.problem, len(self.problem.pixels)
        if rank == 0:
            y = nn.functional.linear(x.float(), self.weight(), self.bias)
        else:
            weight = self.weight().view(p.filters, p.channels, *[p.window] * rank)
            convolve = torch.conv1d if rank == 1 else torch.conv2d
            y = convolve(x.float().movedim(-1, 1), weight, self.bias, p.stride, p.window // 2)
            y = y.movedim(1, -1)
        return y.relu().to(x.dtype)


class Layers(nn.ModuleList):
    """Each problem has an input and an output of its own."""

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [layer(x) for layer, x in zip(self, inputs, strict=True)]


def draw(kinds: list[str], count: int) -> list[Problem]:
    """`kinds` take turns. They are "linear", "conv", "strided" and "conv1d"."""
    generator = random.Random(0)

    def size(least: int, most: int, step: int = 1) -> int:
        return step * round(least * math.pow(most / least, generator.random()) / step)

    def one(kind: str) -> Problem:
        if kind == "linear":
            return Problem(size(16, 8192), (), size(64, 8192, 64), size(64, 8192, 32))
        widths = size(16, 1024, 16), size(16, 1024, 16)
        if kind == "conv1d":
            return Problem(1, (size(256, 65536),), *widths, generator.choice([3, 5, 7]))
        side = size(7, 256, generator.choice([1, 8]))
        return Problem(size(1, 4), (side, side), *widths, 3, 2 if kind == "strided" else 1)

    problems: list[Problem] = []
    while len(problems) < count:
        problem = one(kinds[len(problems) % len(kinds)])
        if (
            problem.lies_in(len(problems) // len(kinds) % (len(FLOPS) - 1))
            and problem not in problems
        ):
            problems.append(problem)
    return problems


def model_of(
    problems: list[Problem], weights: str, dtype: torch.dtype
) -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    torch.manual_seed(0)
    inputs = tuple(torch.randn(p.rows, *p.pixels, p.channels).to(dtype) for p in problems)
    return Layers(Layer(problem, weights) for problem in problems), inputs
