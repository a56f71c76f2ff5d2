"""Models that are small enough for an emulator, each with an input."""

import torch
from torch import nn


def convolutional_net():
    torch.manual_seed(0)
    features = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)]
    features += [nn.Conv2d(16, 16, 3, groups=16), nn.Hardswish(), nn.Conv2d(16, 24, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 10)]
    return nn.Sequential(*features, *head).eval(), torch.randn(1, 3, 24, 24)


def transformer():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 2, 48, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(50, 32), layer).eval(), torch.randint(50, (2, 9))
