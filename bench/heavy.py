"""Models that keep a large GPU busy: image generation, upscaling, speech and vision."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from bench.models import Inputs, Workload, condition, random_images


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(*inputs)[0]


class DenseBlock(nn.Module):
    """Each convolution reads the input and all that the earlier ones made."""

    def __init__(self) -> None:
        super().__init__()
        self.growing = nn.ModuleList(nn.Conv2d(64 + 32 * i, 32, 3, padding=1) for i in range(4))
        self.last = nn.Conv2d(192, 64, 3, padding=1)

    def forward(self, x: torch.Tensor) -> Any:
        features = [x]
        for layer in self.growing:
            features.append(nn.functional.leaky_relu(layer(torch.cat(features, 1)), 0.2))
        return x + 0.2 * self.last(torch.cat(features, 1))


class Residual(nn.Module):
    def __init__(self, scale: float, *layers: nn.Module) -> None:
        super().__init__()
        self.scale, self.layers = scale, nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> Any:
        return x + self.scale * self.layers(x)


def esrgan(groups: int = 23) -> nn.Module:
    """Upscales by 4. Each group has three dense blocks."""

    def convolution(inputs: int = 64, outputs: int = 64) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    def doubling() -> list[nn.Module]:
        return [nn.Upsample(scale_factor=2), convolution(), nn.LeakyReLU(0.2)]

    trunk = [Residual(0.2, DenseBlock(), DenseBlock(), DenseBlock()) for _ in range(groups)]
    head = [convolution(), nn.LeakyReLU(0.2), convolution(outputs=3)]
    return nn.Sequential(
        convolution(inputs=3), Residual(1, *trunk, convolution()), *doubling(), *doubling(), *head
    )


def unet(**config: Any) -> nn.Module:
    """Stable Diffusion 1.5's."""
    from diffusers import UNet2DConditionModel

    return FirstOutput(UNet2DConditionModel(cross_attention_dim=768, **config))


def vae_decoder(widths: tuple[int, ...] = (128, 256, 512, 512)) -> nn.Module:
    """Stable Diffusion 1.5's."""
    from diffusers import AutoencoderKL

    vae = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * len(widths),
        up_block_types=("UpDecoderBlock2D",) * len(widths),
        block_out_channels=widths,
        layers_per_block=2,
    )
    return nn.Sequential(vae.post_quant_conv, vae.decoder)


def whisper_encoder(layers: int = 12, frames: int = 3000) -> nn.Module:
    """Whisper-small's."""
    from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

    config = WhisperConfig(
        d_model=768,
        encoder_layers=layers,
        encoder_attention_heads=12,
        encoder_ffn_dim=3072,
        max_source_positions=frames // 2,
    )
    return FirstOutput(WhisperEncoder(config))


def dinov2(image_size: int = 518, **config: Any) -> nn.Module:
    from transformers import Dinov2Config, Dinov2Model

    return FirstOutput(Dinov2Model(Dinov2Config(image_size=image_size, **config)))


def hifigan() -> nn.Module:
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    model: nn.Module = SpeechT5HifiGan(SpeechT5HifiGanConfig())
    # Its own initial weights are so small that only the biases would reach the output.
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            layer.weight.data *= 0.7
    return model


def _unet_inputs(batch: int, height: int, width: int) -> Inputs:
    step = torch.full((batch,), 500.0)
    return torch.randn(batch, 4, height, width), step, torch.randn(batch, 77, 768)


def _latents(batch: int, height: int, width: int) -> Inputs:
    return (torch.randn(batch, 4, height, width),)


def _images(batch: int, height: int, width: int) -> Inputs:
    return (random_images(batch, height, width),)


def _spectrograms(batch: int, height: int, width: int) -> Inputs:
    return (torch.randn(batch, height, width),)


@dataclass(frozen=True, kw_only=True)
class Heavy(Workload):
    make_model: Callable[[], nn.Module]
    # From the batch and the two sizes.
    make_inputs: Callable[[int, int, int], Inputs]

    def build(self) -> nn.Module:
        torch.manual_seed(0)
        # A processor takes long to draw a billion weights.
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            return condition(self.make_model()).cpu()

    def inputs(self, seed: int = 1) -> Inputs:
        torch.manual_seed(seed)
        return self.make_inputs(self.batch, *self.size)

    @property
    def suits_ncnn(self) -> bool:
        return self.model == "esrgan"

    def for_tracing(self) -> Workload:
        """pnnx runs the model on the processor. What it writes for ESRGAN serves every size."""
        return replace(self, size=(16, 16))


HEAVY = [
    Heavy("unet", 2, (64, 64), make_model=unet, make_inputs=_unet_inputs),
    Heavy("vae_decoder", 1, (64, 64), make_model=vae_decoder, make_inputs=_latents),
    Heavy("esrgan", 1, (256, 256), make_model=esrgan, make_inputs=_images),
    Heavy("whisper", 1, (80, 3000), make_model=whisper_encoder, make_inputs=_spectrograms),
    Heavy("dinov2", 1, (518, 518), make_model=dinov2, make_inputs=_images),
    Heavy("hifigan", 1, (500, 80), make_model=hifigan, make_inputs=_spectrograms),
    Workload("bert_base", batch=32),
]
