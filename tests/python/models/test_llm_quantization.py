"""Rounding weights, with and without calibration; test_llm_pretrained.py has the real figures."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch

import pumice
import pumice.llm
from decoders import VOCABULARY, divergence, logits_in_calls, random_decoder, sweep
from harness import relative_error
from multimodal import random_model
from pumice.llm._calibration import Calibration
from pumice.llm._convert import convert, copy_sharing_tensors
from pumice.llm._matrices import stored
from pumice.llm._statistics import measure
from tokenizer_styles import manual, tokenizer_of


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, PyTorch's threads wait for each other in every small operation."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


def converted(model, kind="int4", source=None, tokenizer=None):
    twin = copy_sharing_tensors(model)
    with torch.no_grad():
        convert(twin, kind, source and Calibration(source, tokenizer, kind))
    return twin


@pytest.mark.parametrize("kind", ["int4", "int8"])
def test_statistics_lower_the_error_of_a_layers_outputs(kind):
    torch.manual_seed(0)
    # Channels that are correlated and of very different sizes, and one that is never used.
    mixing = torch.randn(150, 150) * torch.logspace(0, -2, 150)[:, None] * torch.randn(150).exp()
    mixing[:, 7] = 0
    seen, unseen = (torch.randn(2, 2000, 150) @ mixing).unbind()
    matrix = torch.randn(40, 150)
    matrix[3] = 0

    def error(statistics):
        rounded = stored("matrix", matrix, kind, statistics)()
        assert not rounded[3].any()
        return relative_error(unseen @ rounded.T, unseen @ matrix.T)

    plain = error(None)
    assert error(measure(seen, True)) < 0.5 * plain
    assert error(measure(seen[:3], True)) < 1.1 * plain
    if kind == "int4":
        assert error(measure(seen, False)) < 0.9 * plain


def test_inputs_that_say_nothing_give_no_statistics():
    for inputs in (torch.zeros(0, 8), torch.zeros(3, 8), torch.full((3, 8), torch.inf)):
        assert measure(inputs, True) is None


@pytest.mark.parametrize("model_type", ["llama", "qwen3"])
def test_which_matrices_get_eight_bits(model_type):
    modules = converted(random_decoder(model_type, head_dim=16)).named_modules()
    wide = {name.split(".")[-2] for name, module in modules if getattr(module, "bits", 0) == 8}
    assert wide == {"v_proj", "embed_tokens" if model_type == "llama" else "lm_head"}


@pytest.mark.parametrize(
    "model_type",
    sweep(["llama", "gpt2", "lfm2", "mixtral", "gemma3_text", "mamba", "qwen3_next", "opt"], 3),
)
def test_calibration_keeps_predictions_closer(model_type):
    model = random_decoder(model_type, 0.15)
    ids = torch.randint(VOCABULARY, (16, 64))
    expected = model(ids).logits.detach()
    plain, calibrated = (converted(model, source=each)(ids).logits for each in (None, "self"))
    assert divergence(calibrated, expected) < divergence(plain, expected)


def test_calibration_of_an_encoder_and_a_decoder():
    model = random_model("t5", 0.15)
    plain, calibrated = (converted(model, source=each) for each in (None, "self"))
    inputs = dict(
        zip(["input_ids", "decoder_input_ids"], torch.randint(200, (2, 16, 40)), strict=True)
    )
    expected = model(**inputs).logits.detach()
    assert divergence(calibrated(**inputs).logits, expected) < divergence(
        plain(**inputs).logits, expected
    )


@pytest.mark.slow
def test_an_export_on_texts_is_repeatable_and_leaves_all_else_alone(tmp_path):
    tokenizer = tokenizer_of("llama2")
    model = random_decoder("llama", 0.15, vocab_size=len(tokenizer)).to(torch.bfloat16)
    before, seed = copy.deepcopy(model), torch.get_rng_state()
    texts = manual()[:60_000].split("\n\n")
    path = tmp_path / "model.pt2"
    pumice.llm.export(model, path, 256, "int4", tokenizer=tokenizer, calibration=iter(texts))
    first, second = (converted(model, source="self").state_dict() for _ in range(2))

    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), seed)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert model.generation_config == before.generation_config
    ids = torch.tensor([tokenizer.encode(manual()[70_000:72_000])[:256]])
    expected = before.float()(ids).logits.detach()
    ours = logits_in_calls(pumice.load(path), ids[0], 256)
    assert divergence(ours, expected[0]) < 0.9 * divergence(converted(model)(ids).logits, expected)


def test_calibration_on_texts_of_any_length():
    tokenizer = tokenizer_of("llama2")
    model = random_decoder("gpt2", 0.15, vocab_size=len(tokenizer), n_positions=40)
    ids = torch.tensor(tokenizer.encode(manual()[-9000:])[:1600]).view(-1, 40)
    expected = model(ids).logits.detach()
    plain, short, long = (
        divergence(converted(model, "int4", texts, tokenizer)(ids).logits, expected)
        for texts in (None, ["a"], ["", manual()[:20_000]])
    )
    assert long < 0.9 * plain and short < 1.2 * plain


def test_bad_calibration_is_refused(tmp_path):
    llama, tokenizer = random_decoder("llama"), tokenizer_of("llama2")
    for model, options, message in [
        (llama, {"calibration": "self", "weights": "fp16"}, 'not "fp16"'),
        (llama, {"calibration": "A text."}, "or a list of texts, not 'A text.'"),
        (llama, {"calibration": [[1, 2]], "tokenizer": tokenizer}, "or a list of texts"),
        (llama, {"calibration": ["A text."]}, "needs tokenizer="),
        (llama, {"calibration": [""], "tokenizer": tokenizer}, "are empty"),
        (llama, {"calibration": ["A text."], "tokenizer": tokenizer}, "has only 211"),
        (random_model("whisper"), {"calibration": "self"}, "reads input_features"),
    ]:
        with pytest.raises(pumice.InputError, match=message):
            pumice.llm.export(model, tmp_path / "model.pt2", **{"weights": "int4"} | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_scale_per_row_reaches_the_kernels_for_packed_weights(tmp_path, monkeypatch):
    path = tmp_path / "model.pt2"
    pumice.llm.export(random_decoder("llama", 0.12, num_hidden_layers=1), path, 128, "int4")
    tokens = torch.randint(VOCABULARY, (65,))
    expected = logits_in_calls(torch.export.load(path).module(), tokens, 65)
    # lavapipe has integer dot products, but would not choose them.
    monkeypatch.setenv("PUMICE_KERNELS", "int8_gemm/64x32x64,int8_gemv")
    model = pumice.load(path, precision="fast", tier="subgroup")
    assert relative_error(logits_in_calls(model, tokens, [64, 1]), expected) < 0.05
    for count, algorithm in [(64, "int8_gemm"), (1, "int8_gemv")]:
        kernels = pumice._core.profile(model, np.ones((1, count), np.int64), 0, count)
        products = [k["candidate"] for k in kernels if "gem" in k["shader"]]
        assert len(products) >= 7 and all(name.startswith(algorithm) for name in products)


MEASURE_MEMORY = """
import re, sys, torch, transformers, pumice.llm

def kilobytes(key):
    return int(re.search(rf"{key}:\\s+(\\d+)", open("/proc/self/status").read())[1])

def model(width, layers):
    config = transformers.LlamaConfig(
        vocab_size=1000, hidden_size=width, intermediate_size=4 * width, num_hidden_layers=layers,
        num_attention_heads=8, num_key_value_heads=2,
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)

pumice.llm.export(model(64, 1), sys.argv[1], 64, sys.argv[2])
large = model(1536, 8)
open("/proc/self/clear_refs", "w").write("5")
before = kilobytes("VmRSS")
pumice.llm.export(large, sys.argv[1], 64, sys.argv[2])
print((kilobytes("VmHWM") - before) * 1024, large.num_parameters() * 2)
"""


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["fp16", "int4"])
def test_an_export_holds_no_second_copy_of_the_weights(tmp_path, weights):
    command = [sys.executable, "-c", MEASURE_MEMORY, tmp_path / "model.pt2", weights]
    extra, model = map(int, subprocess.check_output(command, text=True).split())
    print(f"\n{weights}: {extra / 1e6:.0f} MB beyond a model of {model / 1e6:.0f} MB")
    assert extra < model / 4


def test_large_matrices_come_back_whole_from_the_disk(tmp_path):
    model = random_decoder("gpt2", 0.05, vocab_size=9000, n_embd=256, n_layer=1)
    for kind in ("fp16", "int4"):
        pumice.llm.export(model, tmp_path / "model.pt2", 16, kind)
        saved = torch.export.load(tmp_path / "model.pt2").state_dict
        for name, tensor in converted(model, kind).state_dict().items():
            assert ".matrix." not in name or torch.equal(saved[f"model.{name}"], tensor)
