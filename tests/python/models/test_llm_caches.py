"""Language models that keep more or less than every token's keys, and mixtures of experts."""

import numpy as np
import pytest
import torch

import pumice
import pumice.llm
from decoders import (
    MIXTURES,
    RECURRENT,
    VOCABULARY,
    description_of,
    greedy,
    logits_in_calls,
    random_decoder,
    sweep,
)
from harness import relative_error

PROMPT = [1, 17, 200, 45, 45, 3, 99, 8, 120, 31, 77, 5, 64, 190]
DYNAMIC = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4}


def random_tokens(count):
    return torch.randint(3, VOCABULARY, (count,), generator=torch.Generator().manual_seed(count))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt2"


@pytest.mark.parametrize("model_type", [*sweep(MIXTURES, 1), *sweep(RECURRENT, 2)])
def test_greedy_tokens_are_those_of_transformers(path, model_type):
    model = random_decoder(model_type)
    pumice.llm.export(model, path, max_tokens=48, weights="fp32")
    generator = pumice.llm.Generator(path)
    expected = greedy(model, PROMPT, 24)
    assert len(set(expected)) > 8
    assert list(generator.generate(PROMPT, 24)) == expected
    # Whatever the first generation left must not count.
    assert list(generator.generate(PROMPT[:1], 5)) == greedy(model, PROMPT[:1], 5)


@pytest.mark.parametrize("model_type", sweep(["qwen3_moe", "gpt_oss", "llama4_text"], 1))
def test_experts_are_quantised_and_a_token_reads_only_its_own(path, model_type):
    original = random_decoder(model_type, 0.12)
    pumice.llm.export(original, path, max_tokens=48, weights="int4")
    model, tokens, counts = pumice.load(path), random_tokens(42), [40, 1, 1]
    expected = logits_in_calls(torch.export.load(path).module(), tokens, counts)
    assert relative_error(logits_in_calls(model, tokens, counts), expected) < 3e-3
    assert relative_error(expected, original(tokens[None]).logits[0]) < 0.6
    assert model.stats.weight_bytes < original.num_parameters() * 7 / 8

    kernels = pumice._core.profile(model, np.array([[5]]), 20, 0)
    in_experts = sum(x.numel() for x in original.parameters() if x.ndim == 3)
    config = original.config
    share = config.num_experts_per_tok / config.num_local_experts
    used = original.num_parameters() - (1 - share) * in_experts
    assert sum(k["flops"] for k in kernels if k["shader"] == "gemv") < 2 * used
    # A router's picks need no check, which would make each step copy the cache.
    assert max(k["bytes"] for k in kernels if k["name"] == "update") < 1000


@pytest.mark.parametrize("model_type", sweep(["gemma3_text", "mistral", "llama4_text"], 1))
def test_a_sliding_window_takes_only_its_own_memory(path, model_type):
    original, tokens = random_decoder(model_type), random_tokens(230)
    pumice.llm.export(original, path, max_tokens=1000, weights="fp32")
    model, description = pumice.load(path), description_of(path)
    lengths = {len(state) for state in model.state().values() if state.ndim}
    assert lengths - {1000} in ({64 + 12}, {64 + 9})
    assert (description["longest_call"], description["rewind"]) == (64, 64)

    expected = original(tokens[None]).logits[0]
    logits = logits_in_calls(model, tokens, [3, 64, 64, *[1] * 35, 64])
    assert max(map(relative_error, logits, expected)) < 1e-4
    _, rewound = model(tokens[None, 166:170], torch.tensor(166), torch.tensor(4))
    assert relative_error(rewound, expected[166:170]) < 1e-4
    for count, position in [(65, 0), (1, 165)]:
        with pytest.raises(pumice.InputError):
            model(tokens[None, :count], position, 0)
    _, next_one = model(tokens[None, 170:171], torch.tensor(170), torch.tensor(1))
    assert relative_error(next_one, expected[170:171]) < 1e-4
    prompt = tokens.tolist()
    assert list(pumice.llm.Generator(path).generate(prompt, 6)) == greedy(original, prompt, 6)


def test_dynamic_rotary_scaling(path):
    make = lambda: random_decoder("llama", max_position_embeddings=20, rope_parameters=DYNAMIC)
    pumice.llm.export(make(), path, max_tokens=64, weights="fp32")
    assert description_of(path)["scaled_beyond"] == 20
    generator = pumice.llm.Generator(path)
    for prompt in (PROMPT, random_tokens(40).tolist(), PROMPT[:3]):
        # transformers keeps the frequencies of the longest sequence so far.
        assert list(generator.generate(prompt, 20)) == greedy(make(), prompt, 20)
