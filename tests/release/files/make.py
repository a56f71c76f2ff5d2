"""How release 0.1.0 wrote the files beside this one. The answers are eager PyTorch's.

It ran in this folder as `python - < make.py`, which keeps paths out of the files' stack traces.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch.export import Dim

import pumice

DTYPES = ["float32", "float16", "bfloat16", "float64"]
DTYPES += ["int64", "int32", "int16", "int8", "uint8", "bool"]


class Layers(torch.nn.Module):
    """Weights, a dynamic batch, a keyword, named outputs, and an operator that is decomposed."""

    def __init__(self):
        super().__init__()
        self.kernel = torch.nn.Parameter(torch.randn(4, 3, 3, 3) / 4)
        self.head = torch.nn.Parameter(torch.randn(5, 16) / 4)

    def forward(self, image, *, shift):
        scores = F.linear(F.conv2d(image, self.kernel).relu().flatten(1), self.head) + shift
        return {"scores": scores, "best": scores.argmax(1), "area": torch.trapezoid(scores)}


class Total(torch.nn.Module):
    """State, a dynamic size, and an integer in and out."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.tensor([10.0, 20.0]))

    def forward(self, x, step):
        self.total += x.sum(0)
        return x * step + self.total, x.shape[0] + step


class Guards(torch.nn.Module):
    """An equality, and an inequality whose two sides give the same answer."""

    def forward(self, x):
        return x * (2 if x.shape[0] % 2 == 0 else 3) + (1 if x.shape[0] % 5 != 0 else 1.0)


class Types(torch.nn.Module):
    def forward(self, values, negate):
        return [~x if x.dtype == torch.bool else x + 1 for x in values] if negate else values


@torch.library.custom_op("example::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x + 1


class Custom(torch.nn.Module):
    """No version of Pumice can run it."""

    def forward(self, x):
        return opaque(x)


opaque.register_fake(torch.empty_like)
torch.manual_seed(0)
torch.set_grad_enabled(False)
answers = {}

layers, image, shift = Layers(), torch.randn(3, 3, 4, 4), torch.randn(5)
shapes = {"image": {0: Dim("batch", max=16)}, "shift": None}
pumice.export(layers, (image,), "layers.pt2", shapes, kwargs={"shift": shift})
answers |= {"image": image, "shift": shift, **layers(image, shift=shift)}

rows = torch.arange(6.0).reshape(3, 2)
pumice.export(Total(), (rows, 2), "total.pt2", ({0: Dim("rows", max=8)}, Dim.DYNAMIC))
total = Total()
answers |= {"rows": rows, "total_first": total(rows, 2)[0], "total_second": total(rows[:2], 5)[0]}

pumice.export(Guards(), (torch.ones(6),), "guards.pt2", ({0: Dim.AUTO},))
answers["guards"] = Guards()(torch.arange(10.0))

values = [torch.tensor([0, 1, 100]).to(getattr(torch, name)) for name in DTYPES]
pumice.export(Types(), (values, True), "types.pt2")
answers["types"] = torch.stack([x.double() for x in Types()(values, True)])

pumice.export(Custom(), (torch.ones(2),), "custom.pt2")

counter, x = torch.export.load("../../data/counter.pt2").module(), torch.randn(6, 4)
answers |= dict(
    zip(["counter_x", "counter_0", "counter_1"], [x, *counter(x, 3, True)], strict=True)
)

np.savez("answers.npz", **{name: value.numpy() for name, value in answers.items()})
