"""Classifies a photograph with ResNet-18 on the GPU, and compares the result with PyTorch's."""

import argparse
import logging
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import timm
import timm.data
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image

import pumice

MODEL = "resnet18.a1_in1k"
TOLERANCE = {"model": 2e-4, "fp16": 1e-2}


def make_model(photo: Image.Image) -> tuple[torch.nn.Module, torch.Tensor, bool]:
    """The model, the photo as its input, and whether the weights are the pretrained ones."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        model, pretrained = timm.create_model(MODEL, pretrained=True), True
    except Exception as error:  # the hub's client raises many kinds
        print(f"Could not download timm/{MODEL} ({type(error).__name__}); using random weights.")
        torch.manual_seed(0)
        # Otherwise each block ends in a zero, and most of the network would go unchecked.
        model, pretrained = timm.create_model(MODEL, zero_init_last=False), False
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model.eval(), transform(photo)[None], pretrained


def median_ms(model: pumice.Model, x: torch.Tensor) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        start = time.perf_counter()
        model(x)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def print_labels(logits: torch.Tensor) -> None:
    labels = timm.data.ImageNetInfo()
    scores, classes = logits[0].softmax(0).topk(5)
    for score, index in zip(scores.tolist(), classes.tolist(), strict=True):
        print(f"  {score:6.1%}  {labels.index_to_description(index)}")


def parse_arguments() -> Any:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="by default Matplotlib's sample photo")
    parser.add_argument("--precision", choices=list(TOLERANCE), default="model")
    parser.add_argument("--device", help="an index or part of a name; by default the best")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    path = arguments.image or Path(get_sample_data("grace_hopper.jpg", asfileobj=False))
    try:
        photo = Image.open(path).convert("RGB")
    except OSError as error:
        raise pumice.FormatError(f"cannot read the image: {error}") from error

    module, x, pretrained = make_model(photo)
    model = pumice.compile(module, (x,), precision=arguments.precision, device=arguments.device)
    logits = model(x)
    with torch.no_grad():
        expected = module(x)
    error_size = float((logits - expected).norm() / expected.norm())

    print(f"{path.name}, by {MODEL if pretrained else 'ResNet-18 with random weights'}:")
    if pretrained:
        print_labels(logits)
    print(f"device      {model.describe()['device']['name']}")
    print(f"time        {median_ms(model, x):.2f} ms per image, host to host")
    print(f"difference  {error_size:.1e} from PyTorch (relative error)")
    if not error_size <= TOLERANCE[arguments.precision]:
        print("The difference is larger than rounding explains.", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except pumice.Error as failure:
        print(f"demo: {failure}", file=sys.stderr)
        sys.exit(3 if isinstance(failure, pumice.DeviceError) else 2)
