"""The architectures that docs/models.md lists, as their libraries ship them."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from bench.models import condition, random_images


class Field(nn.Module):
    """Calls a model with keyword inputs, and returns one field of its output."""

    def __init__(self, model, names, output, **fixed):
        super().__init__()
        self.model, self.names, self.output, self.fixed = model, names, output, fixed

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)[self.output]


class UNet(nn.Module):
    def __init__(self, widths=(16, 32, 64)):
        super().__init__()

        def block(inputs, outputs):
            conv = nn.Conv2d(inputs, outputs, 3, padding=1)
            second = nn.Conv2d(outputs, outputs, 3, padding=1)
            return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(), second, nn.ReLU())

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.join = nn.ModuleList(block(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(F.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, join in zip(self.up, self.join, strict=True):
            x = join(torch.cat([up(x), skips.pop()], 1))
        return self.head(x)


def upscaler():
    first, last = nn.Conv2d(3, 32, 5, padding=2), nn.Conv2d(32, 27, 3, padding=1)
    middle = nn.Conv2d(32, 32, 3, padding=1, padding_mode="reflect")
    return nn.Sequential(first, nn.PReLU(32), middle, nn.Tanh(), last, nn.PixelShuffle(3))


def tokens(batch, length):
    """The last sequence is padded."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length - length // 3 :] = 0
    return torch.randint(1000, 20000, (batch, length)), mask


def images(batch, height, width):
    return (random_images(batch, height, width),)


def spectrograms(batch):
    return (F.interpolate(torch.randn(batch, 80, 100), 3000),)


@dataclass
class Entry:
    make_inputs: object
    # Of the example, then of other calls.
    sizes: list
    dynamic_shapes: object = None
    # For a model from Hugging Face: its repository, class, and how it differs from the defaults.
    repository: str = ""
    model_class: str = ""
    config: dict = field(default_factory=dict)
    wrap: object = None
    build_random: object = None

    def build(self, pretrained):
        torch.manual_seed(0)
        if self.build_random:
            return condition(self.build_random(), (64, 64))
        import transformers

        model_class = getattr(transformers, self.model_class)
        if pretrained:
            return self.wrap(model_class.from_pretrained(self.repository)).eval()
        config = dict(self.config)
        if "backbone_config" in config:
            config["backbone_config"] = transformers.ResNetConfig(**config["backbone_config"])
        return condition(self.wrap(model_class(model_class.config_class(**config))))


def text(repository, model_class, output="last_hidden_state", fixed=None, **config):
    sizes = {0: Dim("batch", max=64), 1: Dim("length", max=512)}
    return Entry(
        tokens,
        [(2, 12), (3, 21), (1, 7)],
        ((sizes, sizes),),
        repository,
        model_class,
        config,
        lambda model: Field(model, ["input_ids", "attention_mask"], output, **(fixed or {})),
    )


def vision(repository, model_class, output, **config):
    def wrap(model):
        return Field(model, ["pixel_values"], output)

    return Entry(images, [(1, 224, 224)], None, repository, model_class, config, wrap)


def torchvision_model(name, output=None, **options):
    def build():
        import torchvision

        model = torchvision.models.get_model(name, **options)
        return Field(model, ["x"], output) if output else model

    return Entry(images, [(1, 224, 224) if output is None else (1, 97, 129)], build_random=build)


def any_size(build, step):
    sizes = {2: step * Dim("height", max=512), 3: step * Dim("width", max=512)}
    return Entry(images, [(1, 32, 48), (1, 52, 20)], (sizes,), build_random=build)


SMALL = {"hidden_size": 384, "num_attention_heads": 12}
MODELS = {
    "all-MiniLM-L6-v2": text(
        "sentence-transformers/all-MiniLM-L6-v2",
        "BertModel",
        **SMALL,
        num_hidden_layers=6,
        intermediate_size=1536,
    ),
    "bert-base-uncased": text("google-bert/bert-base-uncased", "BertModel"),
    "distilgpt2": text(
        "distilbert/distilgpt2", "GPT2LMHeadModel", "logits", {"use_cache": False}, n_layer=6
    ),
    "t5-small-encoder": text("google-t5/t5-small", "T5EncoderModel"),
    "vit-base-patch16-224": vision(
        "google/vit-base-patch16-224", "ViTForImageClassification", "logits", num_labels=1000
    ),
    "dinov2-small": vision(
        "facebook/dinov2-small",
        "Dinov2Model",
        "last_hidden_state",
        hidden_size=384,
        num_attention_heads=6,
        image_size=518,
    ),
    "detr-resnet-50": vision(
        "facebook/detr-resnet-50",
        "DetrForObjectDetection",
        "logits",
        backbone_config={"out_features": ["stage4"]},
        num_labels=91,
    ),
    "whisper-tiny-encoder": Entry(
        spectrograms,
        [(1,)],
        repository="openai/whisper-tiny",
        model_class="WhisperModel",
        wrap=lambda model: Field(model.encoder, ["input_features"], "last_hidden_state"),
    ),
    "efficientnet-b0": torchvision_model("efficientnet_b0"),
    "convnext-t": torchvision_model("convnext_tiny", layer_scale=0.5),
    "swin-t": torchvision_model("swin_t"),
    "deeplabv3": torchvision_model("deeplabv3_resnet50", "out", weights_backbone=None),
    "u-net": any_size(UNet, 4),
    "upscaler": any_size(upscaler, 1),
}
