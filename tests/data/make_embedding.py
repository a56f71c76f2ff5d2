"""Writes embedding.pt2, whose methods the tests of calls in flight and of pumice/vulkan.h load."""

import re
import zipfile
from pathlib import Path

import torch
from torch.export import Dim

import pumice


class Methods(torch.nn.Module):
    """All values are small integers or halves, which fp16 holds exactly."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding.from_pretrained(torch.arange(128.0).reshape(8, 16) % 3)
        self.swap = torch.nn.Parameter(torch.eye(16).flip(0))
        self.register_buffer("total", torch.zeros(1, 16))
        # Too large to be backed up by each call.
        self.register_buffer("ring", torch.zeros(2, 16384))
        self.shift = torch.nn.Conv2d(3, 3, 3, padding=1, bias=False)
        self.shift.weight.data.zero_()[:, :, 1, 0] = torch.eye(3)

    def scale(self, x, gain):
        """x again, by way of x * gain, which overflows fp16 for a large gain."""
        return (x * gain) @ self.swap @ self.swap / gain

    def step(self, token, place, gain):
        """Like a decoder with a sliding window, whose next step overwrites what this one reads."""
        x = self.scale(self.table(token), gain)
        self.total += x
        self.ring.index_copy_(0, place, x.repeat(1, 1024))
        return self.total + self.ring[:1, :16] + 2 * self.ring[1:, :16]

    def pick(self, logits):
        return (logits[:, 0] + 3 * logits[:, 1]).round().long() % 8

    def branch(self, x):
        return torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: x - 1, (x,))

    def bump(self, x):
        return x.add_(1) * 2

    def picture(self, x):
        """Moves the picture one pixel to the right."""
        return self.shift(x)

    def lighten(self, grey):
        return torch.cond(grey.mean() < 0.9, lambda x: 1 - x, torch.clone, (grey,))

    def invert(self, pixels):
        return 255 - pixels


path = Path(__file__).with_name("embedding.pt2")
index, row, one = torch.zeros(1, dtype=torch.int64), torch.ones(1, 16), torch.ones(1)
pumice.export_methods(
    Methods().eval(),
    {
        "scale": (torch.ones(2, 16), one),
        "step": (index, index.clone(), one),
        "pick": (row,),
        "branch": (row,),
        "bump": (row.clone(),),
        "picture": (torch.ones(1, 3, 5, 7),),
        "lighten": (torch.ones(1, 5, 7),),
        "invert": (torch.ones(5, 7, 4, dtype=torch.uint8),),
    },
    path,
    {"scale": ({0: Dim("rows")}, None), "picture": ({2: Dim("height"), 3: Dim("width")},)},
)
with zipfile.ZipFile(path) as plain:
    entries = {name: plain.read(name) for name in plain.namelist()}
with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
    for name, contents in entries.items():
        # Stack traces would name the folders of whoever ran this.
        packed.writestr(name, re.sub(rb'("stack_trace": )"(\\.|[^"\\])*"', rb'\1""', contents))
