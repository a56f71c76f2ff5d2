"""Prints the table of load times in docs/limits.md: ./dev exec python tests/python/load_times.py"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

import torch

import pumice
from long_models import repeated

ROWS = ({0: torch.export.Dim("rows", max=64)},)
# A step of five nodes, and its dynamic sizes.
CHAINS = {
    "Products, clamps and views": (lambda x: (x.t() @ x).clamp(0, 1).flip(0).flip(0), None),
    "Products and softmaxes, of a dynamic size": (
        lambda x: ((x @ x.t()).softmax(1) @ x).softmax(1),
        ROWS,
    ),
    "Elementwise functions": (lambda x: (x.sin() * 2 + x).tanh().abs(), None),
    "Writes in place": (lambda x: x.clone().add_(1).mul_(x).clamp_(0, 1).neg_(), None),
    "Views": (lambda x: x.t().unsqueeze(0).flip(1).squeeze(0).t(), None),
}


def seconds_to_load(step, shapes, nodes):
    with tempfile.TemporaryDirectory() as folder:
        path = repeated(step, torch.eye(4), nodes // 5, Path(folder, "model.pt2"), shapes)
        start = time.process_time()
        pumice.load(path)
        return time.process_time() - start


if __name__ == "__main__":
    for name, chain in CHAINS.items():
        # This opens the device and fills the cache.
        seconds_to_load(*chain, 500)
        times = (f"{seconds_to_load(*chain, nodes):.1f}" for nodes in (5_000, 50_000))
        print("|", " | ".join([name, *times]), "|", flush=True)
