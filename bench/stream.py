"""A stream of frames through a small upscaler, from host to host with calls in flight."""

from collections import deque
from functools import partial

import numpy as np
import torch
from torch import nn

import pumice
from bench.cases import StreamCase
from bench.measure import Row, median_ms, require_close
from bench.reference import relative_error
from bench.settings import Settings

IN_FLIGHT = 4
FRAMES = 32


class Upscaler(nn.Module):
    """ESPCN's shape, which doubles a frame of RGB pixels in floats or in bytes."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 32, 5, padding=2),
            nn.ReLU(),
            nn.Conv2d(32, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 12, 3, padding=1),
            nn.PixelShuffle(2),
            nn.Sigmoid(),
        )

    def forward(self, frame: torch.Tensor) -> torch.Tensor:
        large: torch.Tensor = self.layers(frame.permute(0, 3, 1, 2) / 255).permute(0, 2, 3, 1)
        return (large * 255).to(frame.dtype)


def _play(model: pumice.Model, frame: object, count: int) -> None:
    calls: deque[pumice.Call] = deque()
    for _ in range(count):
        if len(calls) == IN_FLIGHT:
            calls.popleft().result()
        calls.append(model.submit(frame))
    calls[-1].result()


def rate(row: Row, case: StreamCase, settings: Settings) -> None:
    """Milliseconds per frame. `share` is the stream's rate over that of its slowest part alone."""
    torch.manual_seed(0)
    module = Upscaler().eval().requires_grad_(False)
    example = torch.randint(256, (1, *case.size, 3), dtype=case.dtype)
    model = pumice.compile(module, (example,), kwargs=None, device=settings.device, **case.options)
    frame = example.numpy()
    result = model.submit(frame).result().astype(np.float32)
    require_close(relative_error(result, module(example).float()), 1e-2)

    resident = pumice.tensor(frame, settings.device)
    parts = {
        "upload": median_ms(partial(pumice.tensor, frame, settings.device)),
        "resident": median_ms(partial(model, resident)),
        "download": median_ms(model(resident).numpy),
    }
    stream = median_ms(partial(_play, model, frame, FRAMES)) / FRAMES
    row.values = {
        **parts,
        "host": median_ms(partial(model, frame)),
        "stream": stream,
        "share": max(parts.values()) / stream,
    }
