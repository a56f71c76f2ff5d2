"""Saves one tiny model as torch_MAJOR_MINOR.pt2, with whichever PyTorch runs this script.

The tests read every such file here, so that old and new versions of the format stay readable.
"""

from pathlib import Path

import torch


class Tiny(torch.nn.Module):
    """Uses each part of the format: all kinds of weights, a subgraph, and every kind of input."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 3))
        table = torch.arange(24.0).reshape(4, 6) / 8 - 1
        self.layers[0].weight = torch.nn.Parameter(table[:, 1:4].T)
        self.layers[0].bias = torch.nn.Parameter(table[2, 3:])
        self.register_buffer("shift", torch.tensor([1.0, 2.0, 3.0]))
        self.register_buffer("scale", torch.tensor(0.5), persistent=False)
        self.offset = torch.tensor([4, 5, 6])

    def forward(
        self, x: torch.Tensor, pair: list[torch.Tensor], count: int, *, Gain: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        with torch.no_grad():
            y = self.layers(x).clamp(max=float("inf"))
        y = y * self.scale + self.shift + self.offset
        return {"sum": (y + pair[0][1:]) * Gain, "scaled": pair[1] * count + x.shape[0] * 2}


def inputs(rows: int) -> tuple[tuple, dict]:
    pair = [torch.randn(rows + 1, 3), torch.randn(2 * rows)]
    return (torch.randn(rows, 4), pair, rows + 4), {"Gain": torch.randn(3)}


def main() -> None:
    rows = torch.export.Dim("rows", max=9)
    shapes = {
        "x": {0: rows},
        "pair": [{0: rows + 1}, {0: 2 * rows}],
        "count": torch.export.Dim.DYNAMIC,
        "Gain": None,
    }
    program = torch.export.export(Tiny(), *inputs(3), dynamic_shapes=shapes)
    # Stack traces hold the paths of the machine that ran the export.
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)
    major, minor = torch.__version__.split(".")[:2]
    torch.export.save(program, Path(__file__).with_name(f"torch_{major}_{minor}.pt2"))


if __name__ == "__main__":
    main()
