"""Trains a small denoiser of speech on made-up vowels, and saves it for denoise.cpp.

./dev exec python examples/denoise.py denoiser.pt2
"""

import sys

import torch
from torch import Tensor, nn

import pumice

RATE = 16000
HOP = 128
BINS = HOP + 1


class Denoiser(nn.Module):
    """Takes any whole number of hops, and returns as many samples, one hop late."""

    samples: Tensor
    hidden: Tensor
    frame: Tensor

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.recurrent, self.gains = nn.GRU(BINS, width), nn.Linear(width, BINS)
        self.window = torch.hann_window(2 * HOP)
        # What the next chunk needs of this one.
        self.register_buffer("samples", torch.zeros(HOP))
        self.register_buffer("hidden", torch.zeros(1, width))
        self.register_buffer("frame", torch.zeros(BINS, 1, dtype=torch.complex64))

    def analyse(self, signal: Tensor) -> Tensor:
        return torch.stft(
            signal, 2 * HOP, HOP, window=self.window, center=False, return_complex=True
        )

    def mask(self, spectra: Tensor, hidden: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`spectra` has frequencies and frames as its last dimensions."""
        features, hidden = self.recurrent(spectra.abs().log1p().movedim(-1, 0), hidden)
        return spectra * self.gains(features).sigmoid().movedim(0, -1), hidden

    def forward(self, chunk: Tensor) -> Tensor:
        spectra, hidden = self.mask(self.analyse(torch.cat([self.samples, chunk])), self.hidden)
        clean: Tensor = torch.istft(
            torch.cat([self.frame, spectra], 1), 2 * HOP, HOP, window=self.window
        )
        self.samples.copy_(chunk[-HOP:])
        self.hidden.copy_(hidden)
        self.frame.copy_(spectra[:, -1:])
        return clean


def vowels(count: int, length: int) -> Tensor:
    """Harmonics of a gliding pitch, which swell and fade like syllables."""
    time, harmonics = torch.arange(length) / RATE, torch.arange(1, 13)[:, None]
    pitch, glide, onset = torch.rand(3, count, 1, 1)
    phase = 2 * torch.pi * (100 + 150 * pitch) * time * (1 + 0.2 * (glide - 0.5) * time)
    tones = (harmonics * phase).sin() * torch.rand(count, 12, 1) / harmonics
    return 0.3 * torch.sum(tones * (25 * time + 7 * onset).sin().relu(), 1)


def train(module: Denoiser, steps: int = 100) -> None:
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(steps):
        clean = vowels(16, 24 * HOP)
        noisy = clean + 0.1 * torch.rand(16, 1) * torch.randn_like(clean)
        error = module.mask(module.analyse(noisy))[0] - module.analyse(clean)
        optimizer.zero_grad()
        error.abs().square().mean().backward()
        optimizer.step()


def export(module: Denoiser, path: str) -> None:
    sizes = {0: HOP * torch.export.Dim("hops")}
    pumice.export(module.eval().requires_grad_(False), (torch.zeros(4 * HOP),), path, (sizes,))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.manual_seed(0)
    denoiser = Denoiser()
    train(denoiser)
    export(denoiser, sys.argv[1])
