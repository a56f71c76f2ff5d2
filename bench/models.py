"""Real architectures with random weights that carry a signal. The tests use them too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

Inputs = tuple[torch.Tensor, ...]

# Every text model here has a larger vocabulary.
VOCABULARY = 30000


class LastHiddenState(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def _vision(name: str) -> nn.Module:
    import torchvision

    model: nn.Module = torchvision.models.get_model(name)
    return model


def _bert(**config: Any) -> nn.Module:
    from transformers import BertConfig, BertModel

    return LastHiddenState(BertModel(BertConfig(**config), add_pooling_layer=False))


def _clip_text() -> nn.Module:
    from transformers import CLIPTextConfig, CLIPTextModel

    return LastHiddenState(CLIPTextModel(CLIPTextConfig()))


VISION: dict[str, Callable[[], nn.Module]] = {
    "mobilenet_v2": partial(_vision, "mobilenet_v2"),
    "resnet18": partial(_vision, "resnet18"),
    "resnet50": partial(_vision, "resnet50"),
    "vit_b_16": partial(_vision, "vit_b_16"),
    "resnext50": partial(_vision, "resnext50_32x4d"),
    "efficientnet_b0": partial(_vision, "efficientnet_b0"),
    "convnext_tiny": partial(_vision, "convnext_tiny"),
}
TEXT: dict[str, Callable[[], nn.Module]] = {
    "minilm": partial(_bert, hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "bert_base": _bert,
    "clip_text": _clip_text,
}


def random_images(batch: int, height: int, width: int) -> torch.Tensor:
    """Noise on coarse patches of colour. Noise alone looks alike to a network after pooling."""
    patches = nn.functional.interpolate(torch.randn(batch, 3, 3, 3), (height, width))
    return patches + 0.5 * torch.randn(batch, 3, height, width)


def condition(model: nn.Module, size: tuple[int, int] = (224, 224)) -> nn.Module:
    """Makes a freshly initialised model depend on its input and on every parameter.

    Stock initialisation leaves biases and some whole layers at zero, and batch norms with
    statistics that shrink the signal to nothing. `size` is that of the images for the statistics.
    """
    model.eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.any():
                parameter.normal_(std=0.02)
        norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
        for norm in norms:
            # A positive shift keeps most of the next ReLU open. Centred on zero, a deep random
            # network is chaotic: rounding grows until it is as large as the signal.
            norm.weight.uniform_(0.5, 1.0)
            norm.bias.uniform_(0.5, 1.0)
            norm.momentum = 1.0
            norm.train()
        if norms:
            model(random_images(8, *size))
    return model.eval()


@dataclass(frozen=True)
class Workload:
    """A model with the shape of its inputs."""

    model: str
    batch: int = 1
    # Of an image.
    size: tuple[int, int] = (224, 224)
    # Of a text.
    tokens: int = 128
    dynamic_tokens: bool = False

    @property
    def is_text(self) -> bool:
        return self.model in TEXT

    @property
    def name(self) -> str:
        shape = str(self.tokens) if self.is_text else "{}x{}".format(*self.size)
        return f"{self.model}-{self.batch}x{shape}{'-dynamic' if self.dynamic_tokens else ''}"

    def build(self) -> nn.Module:
        torch.manual_seed(0)
        return condition((VISION | TEXT)[self.model](), self.size)

    def inputs(self, seed: int = 1) -> Inputs:
        torch.manual_seed(seed)
        if not self.is_text:
            return (random_images(self.batch, *self.size),)
        ids = torch.randint(VOCABULARY, (self.batch, self.tokens))
        return ids, torch.ones_like(ids)

    @property
    def suits_ncnn(self) -> bool:
        """ncnn has no batches, and is known for its convolutional networks."""
        return self.batch == 1 and not self.is_text and "vit" not in self.model

    def for_tracing(self) -> "Workload":
        """The same model with the inputs that it is converted for ncnn with."""
        return self

    def dynamic_shapes(self) -> Any:
        tokens = {1: torch.export.Dim("tokens", max=512)}
        return (tokens, tokens) if self.dynamic_tokens else None
