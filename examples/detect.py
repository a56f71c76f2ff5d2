"""Draws boxes around the objects in a photograph, with DETR.

./dev exec python examples/detect.py photo.jpg boxes.png
"""

import argparse
import sys
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageOps
from torch import Tensor
from torchvision.ops import box_convert
from torchvision.transforms.functional import pil_to_tensor
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import pumice

NAME = "facebook/detr-resnet-50"


class Detector(torch.nn.Module):
    """From a photograph's bytes to the boxes, labels and scores of as many objects as it shows."""

    def __init__(self, size: int, threshold: float) -> None:
        super().__init__()
        self.detr = AutoModelForObjectDetection.from_pretrained(NAME)
        self.size, self.threshold = size, threshold
        processor = AutoImageProcessor.from_pretrained(NAME)
        self.mean = torch.tensor(processor.image_mean)[:, None, None]
        self.std = torch.tensor(processor.image_std)[:, None, None]

    def forward(self, photo: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        height, width = photo.shape[1:]
        # DETR was trained on images whose longer side is at most 5/3 of that size.
        scale = self.size / max(min(height, width), max(height, width) * 3 / 5)
        size = [max(round(side * scale), 1) for side in (height, width)]
        x = torch.nn.functional.interpolate(
            photo[None] / 255, size, mode="bilinear", antialias=True
        )
        found = self.detr((x - self.mean) / self.std)
        # The last class is "no object".
        scores, labels = found.logits[0].softmax(-1)[:, :-1].max(-1)
        boxes = box_convert(found.pred_boxes[0], "cxcywh", "xyxy")
        boxes = boxes * torch.tensor([width, height, width, height])
        likely = scores > self.threshold
        return boxes[likely], labels[likely], scores[likely]


def draw(photo: Image.Image, box: list[float], caption: str) -> None:
    pen, size = ImageDraw.Draw(photo), max(12, min(photo.size) // 30)
    corner = (max(box[0], 0), max(box[1], 0))
    pen.rectangle(box, outline="red", width=size // 6)
    pen.rectangle(pen.textbbox(corner, caption, font_size=size), fill="red")
    pen.text(corner, caption, "white", font_size=size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--size", type=int, default=800, help="of the shorter side, for the model")
    parser.add_argument("--threshold", type=float, default=0.9)
    parser.add_argument("--precision", default="fp16")
    arguments = parser.parse_args()

    photo = ImageOps.exif_transpose(Image.open(arguments.photo)).convert("RGB")
    detector, pixels = Detector(arguments.size, arguments.threshold).eval(), pil_to_tensor(photo)
    detect = pumice.compile(detector, (pixels,), precision=arguments.precision)
    for box, label, score in zip(*(x.tolist() for x in detect(pixels)), strict=True):
        caption = f"{detector.detr.config.id2label[label]} {score:.0%}"
        print(caption, "at", *map(round, box))
        draw(photo, box, caption)
    photo.save(arguments.output)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, pumice.Error) as error:
        sys.exit(f"detect: {error}")
