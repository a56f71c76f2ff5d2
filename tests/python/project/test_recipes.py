"""The whole programs of docs/recipes.md."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image

from bench.models import condition
from compiled import computed_on_the_cpu, notices
from harness import assert_same
from manual import example
from pretrained import picture, skip_unless_downloaded


def run_main(module, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["example", *map(str, arguments)])
    module.main()


@pytest.mark.slow
def test_detr_finds_what_pytorch_finds(tmp_path, monkeypatch, capsys):
    from torchvision.transforms.functional import pil_to_tensor

    from examples import detect

    skip_unless_downloaded(detect.NAME)
    path = get_sample_data("grace_hopper.jpg", asfileobj=False)
    run_main(detect, monkeypatch, path, tmp_path / "boxes.png", "--size", 256)
    found = [line.split() for line in capsys.readouterr().out.splitlines()]
    with torch.no_grad():
        boxes, *_ = detect.Detector(256, 0.9).eval()(pil_to_tensor(Image.open(path)))
    assert sorted(words[0] for words in found) == ["person", "tie"]
    assert_same(torch.tensor([[float(x) for x in words[-4:]] for words in found]), boxes, atol=2)
    left, top, _, bottom = boxes[1].round().int().tolist()
    drawn = Image.open(tmp_path / "boxes.png")
    assert (255, 0, 0) in [drawn.getpixel((left + x, (top + bottom) // 2)) for x in range(-1, 3)]


def random_detector(name, weights):
    from torchvision.models import detection

    torch.manual_seed(0)
    few = {"detections_per_img": 10, "topk_candidates": 40}
    if "rcnn" in name:
        few = {"box_detections_per_img": 10, "rpn_post_nms_top_n_test": 20, "min_size": 128}
    model = getattr(detection, name)(weights_backbone=None, num_classes=4, **few)
    condition(model.backbone, (128, 128))
    return model


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ssd", "rcnn"])
def test_torchvisions_detectors(name, monkeypatch):
    from torchvision.transforms.functional import to_tensor

    monkeypatch.setattr("torchvision.models.get_model", random_detector)
    photo = to_tensor(picture())
    names = {"photo": photo, "torch": torch, "get_model": random_detector}
    with notices(), torch.no_grad():
        exec(example("docs/recipes.md", "python", f"{name} = "), names)
        (found,), (expected,) = names["found"], names[name]([photo])
        if name == "rcnn":
            left = computed_on_the_cpu(torch.compile(names[name], backend="pumice"), [photo])
            assert not left & {"convolution", "addmm"}
    assert len(expected["boxes"]) == 10
    for key, value in expected.items():
        assert_same(found[key], value, atol=1e-2 if key == "boxes" else None, label=key)


def test_speech_is_denoised_chunk_by_chunk_in_cpp(tmp_path):
    from examples import denoise

    torch.manual_seed(0)
    module, hop = denoise.Denoiser(), denoise.HOP
    denoise.train(module, 30)
    denoise.export(module, tmp_path / "model.pt2")
    for length in (100, 4 * hop, 4001):
        clean = denoise.vowels(1, length)[0]
        noisy = clean + 0.05 * torch.randn(length)
        command = ["denoise", tmp_path / "model.pt2"]
        out = torch.tensor(
            np.frombuffer(subprocess.check_output(command, input=noisy.numpy().tobytes()), "f4")
        )
        spectra = module.analyse(torch.nn.functional.pad(noisy, (hop, 2 * hop)))
        assert_same(out, module.mask(spectra)[0].istft(2 * hop, hop, window=module.window)[:length])
    assert (out - clean).norm() < 0.7 * (noisy - clean).norm()


def tiny_pipeline(scheduler, is_xl):
    import diffusers
    import transformers

    torch.manual_seed(0)
    letters = [x + end for x in "abcdefghijklmnopqrstuvwxyz" for end in ("", "</w>")]
    vocabulary = {x: i for i, x in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocabulary, [], model_max_length=12)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "projection_dim": 8, "vocab_size": 54}
    ids = {"bos_token_id": 52, "eos_token_id": 53}
    text = transformers.CLIPTextConfig(num_hidden_layers=2, num_attention_heads=2, **sizes, **ids)
    conditions = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 4,
        "projection_class_embeddings_input_dim": 32,
    }
    blocks = {"block_out_channels": (8,), "layers_per_block": 1, "norm_num_groups": 2}
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
        cross_attention_dim=32 if is_xl else 16,
        attention_head_dim=2,
        **blocks,
        **(conditions if is_xl else {}),
    )
    parts = {
        "unet": unet,
        "vae": diffusers.AutoencoderKL(**blocks),
        "text_encoder": transformers.CLIPTextModel(text),
        "tokenizer": tokenizer,
        "scheduler": getattr(diffusers, scheduler)(steps_offset=1),
    }
    if is_xl:
        second = transformers.CLIPTextModelWithProjection(text)
        return diffusers.StableDiffusionXLPipeline(
            **parts, text_encoder_2=second, tokenizer_2=tokenizer
        )
    return diffusers.StableDiffusionPipeline(
        **parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheduler", "is_xl"), [("PNDMScheduler", False), ("EulerDiscreteScheduler", True)]
)
def test_an_image_is_that_of_diffusers(tmp_path, monkeypatch, scheduler, is_xl):
    pytest.importorskip("diffusers")
    from examples import text_to_image

    pipeline, path = tiny_pipeline(scheduler, is_xl), tmp_path / "image.png"
    pipeline.save_pretrained(tmp_path)
    settings = ["--steps", 5, "--seed", 3, "--precision", "model"]
    run_main(text_to_image, monkeypatch, tmp_path, "a cat", path, *settings)

    def painted(prompt):
        seed = torch.Generator().manual_seed(3)
        result = pipeline(prompt, num_inference_steps=5, guidance_scale=7.5, generator=seed)
        return np.asarray(result.images[0], int)

    image = np.asarray(Image.open(path), int)
    assert np.abs(image - painted("a cat")).max() <= 1 < np.abs(image - painted("two dogs")).max()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DPMSolverMultistep", "UniPCMultistep", "HeunDiscrete", "DDPM"])
def test_a_schedule_has_weights_unless_it_adds_noise(name):
    diffusers = pytest.importorskip("diffusers")
    from examples.text_to_image import linear_schedule, run_scheduler

    scheduler = getattr(diffusers, f"{name}Scheduler")()
    weights = linear_schedule(scheduler, 6)
    assert (weights is None) == (name == "DDPM")
    if weights is not None:
        history = torch.randn(len(weights), 1, 5)
        assert_same(weights @ history[:, 0], run_scheduler(scheduler, 6, history), atol=1e-3)
