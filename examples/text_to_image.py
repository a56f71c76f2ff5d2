"""Paints a prompt with a checkpoint of Stable Diffusion 1, 2 or XL. The latents stay on the GPU.

./dev exec python examples/text_to_image.py CHECKPOINT "A lighthouse at dusk" lighthouse.png
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import diffusers
import torch
from PIL import Image
from torch import Tensor

import pumice


def run_scheduler(scheduler: Any, steps: int, history: Tensor) -> Tensor:
    """The denoiser's inputs and the last latents, given the noise and the denoiser's outputs."""
    scheduler.set_timesteps(steps)
    latents, rows = history[None, :1] * scheduler.init_noise_sigma, []
    for time, output in zip(scheduler.timesteps, history[1:], strict=True):
        rows.append(scheduler.scale_model_input(latents, time))
        latents = scheduler.step(output[None, None], time, latents, return_dict=False)[0]
    return torch.cat([*rows, latents]).flatten(1).float()


def linear_schedule(scheduler: Any, steps: int) -> Tensor | None:
    """A scheduler that adds no noise and clips nothing only takes weighted sums of its history.

    Given unit vectors for that history, it thus returns the weights, whatever its algorithm.
    """
    scheduler.set_timesteps(steps)
    units = torch.eye(len(scheduler.timesteps) + 1)[:, None]
    weights, scaled = (run_scheduler(scheduler, steps, units * size) for size in (1, 16))
    return weights if torch.allclose(scaled, 16 * weights, atol=1e-3) else None


class Painter(torch.nn.Module):
    """Its methods share the prompt's embedding and the history, as state on the GPU."""

    context: Tensor
    pooled: Tensor
    history: Tensor

    def __init__(self, pipeline: Any, rows: int, shape: list[int]) -> None:
        super().__init__()
        self.unet, self.vae = pipeline.unet, pipeline.vae
        self.is_xl = isinstance(pipeline, diffusers.StableDiffusionXLPipeline)
        suffixes = ["", "_2"] if self.is_xl else [""]
        self.tokenizers = [getattr(pipeline, f"tokenizer{end}") for end in suffixes]
        encoders = [getattr(pipeline, f"text_encoder{end}") for end in suffixes]
        self.encoders = torch.nn.ModuleList(encoders)
        self.drops_empty_prompt = pipeline.config.get("force_zeros_for_empty_prompt", False)
        pixels = [side * pipeline.vae_scale_factor for side in shape[1:]]
        self.framing = torch.tensor([[*pixels, 0.0, 0.0, *pixels]] * 2)
        tokens, width = self.tokenize("").shape[-1], self.unet.config.cross_attention_dim
        self.register_buffer("context", torch.zeros(2, tokens, width))
        self.register_buffer("pooled", torch.zeros(2, encoders[-1].config.projection_dim))
        self.register_buffer("history", torch.zeros(rows, *shape))

    def tokenize(self, prompt: str) -> Tensor:
        """For each encoder, the ids of the empty prompt and of this one."""
        settings = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
        return torch.stack([each(["", prompt], **settings).input_ids for each in self.tokenizers])

    def start(self, ids: Tensor, noise: Tensor) -> None:
        texts = [
            each(x, output_hidden_states=True) for each, x in zip(self.encoders, ids, strict=True)
        ]
        if self.is_xl:
            self.context.copy_(torch.cat([text.hidden_states[-2] for text in texts], -1))
            self.pooled.copy_(texts[-1].text_embeds)
        else:
            self.context.copy_(texts[0].last_hidden_state)
        if self.drops_empty_prompt:
            self.context[0], self.pooled[0] = 0, 0
        self.history.zero_()[0] = noise

    def step(self, weights: Tensor, time: Tensor, row: Tensor, guidance: Tensor) -> None:
        x = torch.tensordot(weights, self.history, 1).expand(2, -1, -1, -1)
        more = {"text_embeds": self.pooled, "time_ids": self.framing}
        plain, prompted = self.unet(x, time, self.context, added_cond_kwargs=more).sample
        self.history.index_copy_(0, row, (plain + guidance * (prompted - plain))[None])

    def finish(self, weights: Tensor) -> Tensor:
        latents = torch.tensordot(weights, self.history, 1) / self.vae.config.scaling_factor
        image: Tensor = self.vae.decode(latents[None]).sample[0].permute(1, 2, 0)
        return (image * 127.5 + 127.5).clamp(0, 255).round().to(torch.uint8)


def paint(
    pipeline: Any, prompt: str, steps: int, guidance: float, seed: int, **options: Any
) -> Any:
    scheduler, config = pipeline.scheduler, pipeline.unet.config
    if (weights := linear_schedule(scheduler, steps)) is None:
        print(f"{type(scheduler).__name__} adds noise or clips; using Euler's.", file=sys.stderr)
        scheduler = diffusers.EulerDiscreteScheduler.from_config(scheduler.config)
        weights = linear_schedule(scheduler, steps)
        assert weights is not None
    size = config.sample_size
    shape = [config.in_channels, *([size, size] if isinstance(size, int) else size)]
    painter = Painter(pipeline, len(weights), shape).eval().requires_grad_(False)
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    start = (painter.tokenize(prompt), noise)
    rounds = [
        (weights[i], time.float(), torch.tensor([i + 1]), torch.tensor(max(guidance, 1.0)))
        for i, time in enumerate(scheduler.timesteps)
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "painter.pt2"
        examples = {"start": start, "step": rounds[0], "finish": (weights[-1],)}
        pumice.export_methods(painter, examples, path)
        methods = pumice.load_methods(path, **options)
    methods["start"](*start)
    for arguments in rounds:
        methods["step"](*arguments)
    return Image.fromarray(methods["finish"](weights[-1]).numpy())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("prompt")
    parser.add_argument("output", type=Path)
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--guidance", type=float, default=7.5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", default="fp16")
    settings = vars(parser.parse_args())
    output = settings.pop("output")
    pipeline = diffusers.DiffusionPipeline.from_pretrained(settings.pop("checkpoint"))
    kinds = diffusers.StableDiffusionPipeline, diffusers.StableDiffusionXLPipeline
    if not isinstance(pipeline, kinds):
        raise ValueError(f"a {type(pipeline).__name__} is no Stable Diffusion 1, 2 or XL")
    if pipeline.unet.config.time_cond_proj_dim is not None:
        raise ValueError("this checkpoint embeds its guidance, as a latent consistency model does")
    paint(pipeline, **settings).save(output)


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, pumice.Error) as error:
        sys.exit(f"text_to_image: {error}")
