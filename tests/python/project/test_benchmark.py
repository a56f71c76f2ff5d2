"""The benchmark's heavy models and its peer for language models, at toy sizes."""

from dataclasses import replace
from functools import partial

import pytest

from bench import cliffs, heavy, language, llama_cpp, operators, stream, whole_models
from bench.__main__ import choose_device
from bench.cases import CASES, FP16, LanguageCase, ModelCase
from bench.measure import Row
from bench.settings import Settings

pytestmark = pytest.mark.slow

RATES = ["prompt", "generation"]
UNET = {
    "block_out_channels": (32, 64),
    "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
    "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
    "layers_per_block": 1,
}
TOYS = {
    "unet": ((8, 8), partial(heavy.unet, **UNET)),
    "vae_decoder": ((8, 8), partial(heavy.vae_decoder, (32, 64))),
    "esrgan": ((12, 12), partial(heavy.esrgan, 1)),
    "whisper": ((80, 40), partial(heavy.whisper_encoder, 1, 40)),
    "dinov2": ((42, 42), partial(heavy.dinov2, 42, num_hidden_layers=1)),
    "hifigan": ((6, 80), heavy.hifigan),
}


def settings_with(cache, *peers):
    device = choose_device(None)
    return Settings(device["index"], device["name"], list(peers), cache, False)


@pytest.mark.parametrize("name", TOYS)
def test_a_heavy_model(name, tmp_path):
    pytest.importorskip("diffusers")
    size, make_model = TOYS[name]
    (workload,) = (each for each in heavy.HEAVY if each.model == name)
    case = ModelCase("heavy", name, replace(workload, size=size, make_model=make_model), FP16)
    row = Row(case.group, case.name)
    whole_models.latency(row, case, settings_with(tmp_path))
    assert not row.failures
    assert row.values["error"] <= row.details["tolerance"] < row.details["signal"] / 4


def test_attention(tmp_path):
    (case,) = (case for case in CASES if case.name == "causal-128")
    row = Row(case.group, case.name)
    operators.gpu_time(row, replace(case, shapes=[(1, 2, 40, 128)] * 3), settings_with(tmp_path))
    assert row.values["TFLOP/s"] > 0


@pytest.mark.parametrize("name", cliffs.HOST_STEPS)
def test_a_host_step(name, tmp_path):
    (case,) = (case for case in CASES if case.name == name)
    row = Row(case.group, case.name)
    operators.host_step(row, case, settings_with(tmp_path))
    assert row.values["resident"] > 0 and "us per step" in row.values


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("fft-1024", [(3, 1024, 2)]),
        ("lstm", [(5, 1, 8), (1, 1, 8), cliffs.Weight((32, 8)), cliffs.Weight((32, 8))]),
    ],
)
def test_an_operator(name, arguments, tmp_path):
    (case,) = (case for case in CASES if case.name == name)
    row = Row(case.group, case.name)
    operators.latency(row, replace(case, arguments=arguments), settings_with(tmp_path))
    assert row.values["resident"] > 0


@pytest.mark.parametrize("name", ["1080p-bytes", "1080p-floats"])
def test_a_stream(name, tmp_path):
    (case,) = (case for case in CASES if case.name == name)
    row = Row(case.group, case.name)
    stream.rate(row, replace(case, size=(9, 16)), settings_with(tmp_path))
    assert row.values["share"] > 0


@pytest.mark.parametrize("with_experts", [False, True])
def test_a_language_model_beside_llama_cpp(tmp_path, monkeypatch, with_experts):
    pytest.importorskip("gguf")
    monkeypatch.setattr(llama_cpp, "REPEATS", 1)
    shape = {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
        "vocab_size": 256,
    }
    case = LanguageCase("llm", "toy", shape, "int4", {"tier": "subgroup"}, 1100)
    if with_experts:
        shape |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
        case = replace(case, max_tokens=40 + 128, prompt=40)
    row = Row(case.group, case.name)
    language.speed(row, case, settings_with(tmp_path, "llama.cpp"))
    assert not row.failures
    assert all(row.values[who + what] > 0 for who in ["", "llama.cpp "] for what in RATES)
    assert ("llama.cpp full cache" in row.values) == with_experts
