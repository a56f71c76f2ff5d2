"""Language models: what is generated, against transformers and PyTorch."""

import functools
import subprocess
import sys

import numpy as np
import pytest
import torch

import pumice
import pumice.llm
from decoders import CONFIGS, VOCABULARY, greedy, logits_in_calls, random_decoder
from harness import relative_error

PROMPT = [1, 17, 200, 45, 45, 3, 99]
# A spread of weights at which a layer does not amplify the rounding of the one before.
CALM = 0.12
ALWAYS = list(CONFIGS)[:4]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(model_type, weights="fp32", max_tokens=80):
        path = tmp_path_factory.mktemp("llm") / "model.pt2"
        model = random_decoder(model_type, None if weights == "fp32" else CALM)
        pumice.llm.export(model, path, max_tokens=max_tokens, weights=weights)
        return path

    return export


@pytest.mark.parametrize(
    "model_type",
    [name if name in ALWAYS else pytest.param(name, marks=pytest.mark.slow) for name in CONFIGS],
)
def test_greedy_tokens_are_those_of_transformers(exported, model_type):
    model = random_decoder(model_type)
    generator = pumice.llm.Generator(exported(model_type))
    expected = greedy(model, PROMPT, 64)
    assert len(set(expected)) > 8
    assert list(generator.generate(PROMPT, max_new_tokens=64)) == expected
    assert list(generator.generate(PROMPT[:1], max_new_tokens=5)) == greedy(model, PROMPT[:1], 5)


@pytest.mark.parametrize(
    ("model_type", "weights", "options"),
    [
        ("llama", "fp16", {}),
        ("llama", "int8", {}),
        ("llama", "int4", {}),
        ("gpt2", "int4", {"limits": "minimum"}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("gpt2", "int8", {}),
                ("gemma3_text", "int4", {}),
                ("qwen3", "int8", {"tier": "subgroup"}),
                ("llama", "int4", {"limits": "minimum"}),
                ("llama", "int4", {"tier": "baseline"}),
                ("llama", "int4", {"storage": "texture"}),
                ("llama", "int8", {"packing": "channels"}),
                ("llama", "int8", {"precision": "fp16"}),
                ("llama", "int4", {"fuse": False}),
            ]
        ),
    ],
)
def test_kernels_match_pytorch_on_the_same_file(exported, model_type, weights, options):
    path = exported(model_type, weights)
    tokens = torch.randint(VOCABULARY, (80,), generator=torch.Generator().manual_seed(1))
    counts = [9, 1, 1, 68, 1]
    expected = logits_in_calls(torch.export.load(path).module(), tokens, counts)
    model = pumice.load(path, **options)
    logits = logits_in_calls(model, tokens, counts)
    # Operands are rounded to fp16, and a rounding that falls the other way spreads.
    assert max(map(relative_error, logits, expected)) < 1e-2
    assert relative_error(logits, expected) < 3e-3

    original = random_decoder(model_type, CALM)
    loss = {"fp16": 5e-3, "int8": 5e-2, "int4": 0.6}[weights]
    assert relative_error(logits, original(tokens[None]).logits[0]) < loss
    if model_type != "gpt2" and options.get("fuse", True):
        # One copy, still packed. With four bindings, the embedding has a second, with its scales.
        count = original.num_parameters() + ("limits" in options) * original.lm_head.weight.numel()
        bits = {"fp16": 16, "int8": 8.5, "int4": 4.5}[weights]
        if weights == "int4":
            # The output layer and the values have 8 bits, and a scale for each 64 weights.
            wide = [x for name, x in original.named_parameters() if "v_proj" in name]
            wide += [original.lm_head.weight] * (1 + ("limits" in options))
            bits += (8.25 - 4.5) * sum(x.numel() for x in wide) / count
        assert model.stats.weight_bytes < 1.05 * count * bits / 8


def test_a_decoding_step_is_fused(exported):
    model = pumice.load(exported("llama", "int4"))
    model(np.array([[5]]), 0, 0)
    kernels = model.describe()["kernels"]
    shaders = [kernel["shader"] for kernel in kernels]
    # By layer: query, key, value, output, gate with up, and down. The norms are inside those.
    assert shaders.count("gemv") == 2 * 6 + 1
    assert shaders.count("decode_attention") == 2
    assert shaders.count("row") <= 1
    updates = [kernel for kernel in kernels if kernel["name"] == "update"]
    operators = [{source["op"] for source in kernel["sources"]} for kernel in updates]
    assert len(updates) == 4
    assert sum("aten.neg.default" in ops for ops in operators) == 2, "rotary joins the cache write"

    before = model.stats
    for position in range(1, 80):
        model(np.array([[5]]), position, 0)
    assert (model.stats.pipelines, model.stats.recordings) == (before.pipelines, before.recordings)


def test_a_long_prompt_goes_in_chunks_and_attention_in_parts(exported):
    prompt = torch.randint(VOCABULARY, (1500,), generator=torch.Generator().manual_seed(2)).tolist()
    generator = pumice.llm.Generator(exported("qwen3", max_tokens=1600))
    assert list(generator.generate(prompt, 8)) == greedy(random_decoder("qwen3"), prompt, 8)
    assert "merge_attention" in {k["shader"] for k in generator.model.describe()["kernels"]}


def test_the_work_of_a_step_does_not_depend_on_the_capacity(exported):
    def work(max_tokens):
        model = pumice.load(exported("qwen3", max_tokens=max_tokens))
        kernels = pumice._core.profile(model, np.array([[5]]), 20, 0)
        return [(k["groups"], k["flops"]) for k in kernels if k["name"] in ("attention", "update")]

    assert work(1600) == work(80) != []


def test_a_refused_call_leaves_the_cache_as_it_was(exported):
    model = pumice.load(exported("llama"))
    model(np.array([PROMPT]), 0, 0)
    _, expected = model(np.array([[8]]), 7, 1)
    for tokens, position in [([4, VOCABULARY, 4], 2), ([4, 4], 79), ([4], 80), ([4], -1)]:
        with pytest.raises(pumice.InputError):
            model(np.array([tokens]), position, 0)
    assert np.array_equal(model(np.array([[8]]), 7, 1)[1], expected)


def test_python_needs_no_torch_and_cpp_runs_the_same_file(exported):
    path, expected = exported("llama"), greedy(random_decoder("llama"), PROMPT, 6)
    script = f"""if True:
        import sys, pumice.llm
        print(*pumice.llm.Generator({str(path)!r}).generate({PROMPT}, 6))
        assert not {{"torch", "transformers"}} & set(sys.modules)"""
    for command in ([sys.executable, "-c", script], ["decode", path, "6", *map(str, PROMPT)]):
        assert list(map(int, subprocess.check_output(command).split())) == expected


def test_an_overflow_is_an_error_and_not_a_token(tmp_path):
    model = random_decoder("llama", num_hidden_layers=1)
    model.model.norm.weight.data *= 1e6
    pumice.llm.export(model, tmp_path / "model.pt2", max_tokens=8)
    with pytest.raises(pumice.Error, match="not finite"):
        next(pumice.llm.Generator(tmp_path / "model.pt2").generate([1]))
