"""Trains a small network that doubles a picture's size, on shapes that it draws itself.

python examples/upscale/train.py upscaler.pt2
"""

import sys

import torch
from torch import Tensor, nn
from torch.export import Dim

import pumice


class Upscaler(nn.Module):
    """Adds to a bilinear enlargement what three convolutions find it lacks."""

    def __init__(self) -> None:
        super().__init__()
        self.detail = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 12, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, picture: Tensor) -> Tensor:
        smooth: Tensor = nn.functional.interpolate(picture, scale_factor=2, mode="bilinear")
        detail: Tensor = self.detail(picture - 0.5)
        return smooth + detail


def draw_discs(count: int, side: int = 48) -> Tensor:
    axis = torch.arange(float(side))
    pictures = torch.rand(count, 3, 1, 1)
    for _ in range(8):
        x, y, radius = side * torch.rand(3, count, 1, 1, 1)
        cover = (radius / 2 - torch.hypot(axis - x, axis[:, None] - y)).clamp(0, 1)
        pictures = torch.lerp(pictures, torch.rand(count, 3, 1, 1), cover)
    return pictures


def train(steps: int = 1000) -> Upscaler:
    torch.manual_seed(0)
    model = Upscaler()
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, steps)
    for _ in range(steps):
        sharp = draw_discs(8)
        optimizer.zero_grad()
        torch.autograd.backward(
            nn.functional.mse_loss(model(nn.functional.avg_pool2d(sharp, 2)), sharp)
        )
        optimizer.step()
        schedule.step()
    return model.eval()


def export(model: Upscaler, path: str) -> None:
    sizes = {2: Dim.AUTO, 3: Dim.AUTO}
    pumice.export(model, (torch.rand(1, 3, 180, 320),), path, (sizes,))


if __name__ == "__main__":
    export(train(), sys.argv[1])
