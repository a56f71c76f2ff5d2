"""Single operators at large, skewed and ragged sizes, where a general kernel may fall behind."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as nn

Function = Callable[..., Tensor]


@dataclass(frozen=True)
class Positions:
    """An input of random indices below `limit`."""

    shape: tuple[int, ...]
    limit: int


@dataclass(frozen=True)
class Weight:
    """A random constant, scaled as a layer's weight is."""

    shape: tuple[int, ...]


Argument = tuple[int, ...] | Positions | Weight


def _channels_last(function: Function) -> Function:
    return lambda x, *rest: function(x.movedim(-1, 1), *rest).movedim(1, -1).contiguous()


def _lstm(x: Tensor, state: Tensor, *weights: Tensor) -> Tensor:
    outputs: Tensor = torch.lstm(x, (state, state), weights, False, 1, 0.0, False, False, False)[0]
    return outputs


def _fft(pairs: Tensor) -> Tensor:
    return torch.view_as_real(torch.fft.fft(torch.view_as_complex(pairs)))


_convolve = _channels_last(partial(nn.conv2d, padding="same"))
_attend = nn.scaled_dot_product_attention
_SQUARE = (4096, 4096)

# These run in fp16.
PRODUCTS: dict[str, tuple[Function, list[Argument]]] = {
    "linear-4096": (nn.linear, [_SQUARE, Weight(_SQUARE)]),
    "linear-32-rows": (nn.linear, [(32, 14336), Weight((4096, 14336))]),
    "linear-ragged": (nn.linear, [(3001, 1003), Weight((2050, 1003))]),
    "matmul-deep": (torch.mm, [(96, 1 << 17), (1 << 17, 96)]),
    "matmul-batched": (torch.bmm, [(2048, 64, 64)] * 2),
    "conv-3x3": (_convolve, [(1, 256, 256, 256), Weight((256, 256, 3, 3))]),
    "conv-few-filters": (_convolve, [(1, 360, 640, 128), Weight((32, 128, 3, 3))]),
    "conv-small-image": (_convolve, [(2, 8, 8, 1280), Weight((1280, 1280, 3, 3))]),
    "conv-depthwise": (
        _channels_last(partial(nn.conv2d, padding=3, groups=192)),
        [(8, 112, 112, 192), Weight((192, 1, 7, 7))],
    ),
    "conv-transposed": (
        _channels_last(partial(nn.conv_transpose2d, stride=2, padding=1)),
        [(1, 128, 128, 256), Weight((256, 128, 4, 4))],
    ),
    "attention-full": (_attend, [(1, 16, 4096, 64)] * 3),
    "attention-causal": (partial(_attend, is_causal=True), [(1, 16, 4096, 128)] * 3),
    "attention-wide": (_attend, [(1, 8, 2048, 256)] * 3),
    "attention-cross": (_attend, [(2, 8, 4096, 40), (2, 8, 77, 40), (2, 8, 77, 40)]),
    "lstm": (_lstm, [(256, 1, 512), (1, 1, 512), Weight((2048, 512)), Weight((2048, 512))]),
}

OTHERS: dict[str, tuple[Function, list[Argument]]] = {
    "gelu": (nn.gelu, [(8191, 4099)]),
    "sum-all": (torch.sum, [(1 << 26,)]),
    "sum-columns": (lambda x: x.sum(0), [(1 << 18, 130)]),
    "sum-short-rows": (lambda x: x.sum(1), [(1 << 22, 7)]),
    "argmax": (lambda x: x.argmax(1), [(256, 128256)]),
    "softmax-rows": (lambda x: x.softmax(1), [(8192, 4096)]),
    "softmax-long": (lambda x: x.softmax(1), [(64, 262147)]),
    "softmax-channels": (lambda x: x.softmax(1), [(4, 21, 512, 512)]),
    "layer-norm": (lambda x: nn.layer_norm(x, [768]), [(32768, 768)]),
    "group-norm": (lambda x: nn.group_norm(x, 32), [(1, 128, 512, 512)]),
    "cumsum-long": (lambda x: x.cumsum(0), [(1 << 24,)]),
    "cumsum-rows": (lambda x: x.cumsum(1), [_SQUARE]),
    "cumsum-columns": (lambda x: x.cumsum(0), [_SQUARE]),
    "sort-long": (lambda x: x.sort().values, [(1 << 22,)]),
    "sort-rows": (lambda x: x.sort().values, [(16384, 1000)]),
    "top-10": (lambda x: x.topk(10).values, [(64, 1 << 20)]),
    "top-50-of-a-row": (lambda x: x.topk(50).values, [(1, 128256)]),
    "searchsorted": (
        lambda steps, x: torch.searchsorted((steps * 64).abs().floor().cumsum(0), x * 1e7),
        [(1 << 18,), (1 << 22,)],
    ),
    "gather": (lambda x, at: x.gather(1, at), [_SQUARE, Positions(_SQUARE, 4096)]),
    "embedding": (nn.embedding, [Positions((65536,), 50000), Weight((50000, 768))]),
    "scatter-add": (
        lambda x, at: x.scatter_add(1, at, x),
        [_SQUARE, Positions(_SQUARE, 4096)],
    ),
    "index-add": (
        lambda x, at, rows: x.index_add(0, at, rows),
        [(50000, 128), Positions((400000,), 50000), (400000, 128)],
    ),
    "fft-1024": (_fft, [(4096, 1024, 2)]),
    "cdist": (torch.cdist, [(4096, 128)] * 2),
    "max-pool-wide": (lambda x: nn.max_pool2d(x, 13, 1, 6), [(8, 256, 80, 80)]),
    "avg-pool-wide": (lambda x: nn.avg_pool2d(x, 31, 1, 15), [(1, 3, 1080, 1920)]),
    "resize-antialiased": (
        lambda x: nn.interpolate(x, (224, 224), mode="bicubic", antialias=True),
        [(1, 3, 2160, 3840)],
    ),
    "grid-sample": (
        lambda x, grid: nn.grid_sample(x, grid.tanh(), align_corners=False),
        [(4, 32, 256, 256), (4, 256, 256, 2)],
    ),
}

# Each takes a vector to another of its size, by way of the host.
HOST_STEPS: dict[str, Function] = {
    "size-from-data": lambda x: x + x[x > 0].mean(),
    "branch": lambda x: torch.cond(x[0] > 0, torch.sin, torch.cos, (x,)),
}
