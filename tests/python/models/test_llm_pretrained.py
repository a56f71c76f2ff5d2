"""SmolLM2-135M-Instruct, against transformers. `pytest -s` prints the figures."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import pumice
import pumice.llm
from decoders import greedy, logits_in_calls, perplexity
from harness import relative_error
from manual import blocks
from pretrained import skip_unless_downloaded

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[3]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def smollm():
    skip_unless_downloaded(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    return model.requires_grad_(False), transformers.AutoTokenizer.from_pretrained(NAME)


def test_greedy_tokens_in_fp32_and_the_chat_example(smollm, tmp_path):
    model, tokenizer = smollm
    path = tmp_path / "model.pt2"
    pumice.llm.export(model, path, max_tokens=256, weights="fp32")
    messages = [{"role": "user", "content": "Explain in detail why the sky is blue."}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    expected = greedy(model, prompt, 64)
    assert list(pumice.llm.Generator(path).generate(prompt, 64)) == expected

    options = ["--file", path, "--temperature", "0", "--max-new-tokens", "6"]
    command = [sys.executable, ROOT / "examples" / "chat.py", *options]
    output = subprocess.check_output(command, input=messages[0]["content"] + "\nWhy?\n", text=True)
    first = tokenizer.decode(expected[:6])
    messages += [{"role": "assistant", "content": first}, {"role": "user", "content": "Why?"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    assert output == f"> {first}\n> {tokenizer.decode(greedy(model, prompt, 6))}\n> \n"


@pytest.mark.parametrize("weights", ["fp16", "int8", "int4"])
def test_perplexity(smollm, tmp_path, weights):
    model, tokenizer = smollm
    path = tmp_path / "model.pt2"
    pumice.llm.export(model, path, max_tokens=512, weights=weights)
    tokens = tokenizer.encode((ROOT / "tests" / "data" / "harbour.txt").read_text())
    counts = [len(tokens) - 4, 1, 1, 1, 1]
    logits = logits_in_calls(pumice.load(path), tokens, counts)
    same_weights = logits_in_calls(torch.export.load(path).module(), tokens, len(tokens))
    original = perplexity(model(torch.tensor([tokens])).logits[0], tokens)
    ours, theirs = perplexity(logits, tokens), perplexity(same_weights, tokens)
    print(
        f"\n{weights}, {path.stat().st_size / 1e6:.0f} MB, {len(tokens)} tokens: {ours:.3f};"
        f" PyTorch on this file {theirs:.3f}, on the original {original:.3f}"
    )
    assert relative_error(logits, same_weights) < 3e-3
    assert relative_error(logits[-4:], same_weights[-4:]) < 3e-3
    assert ours == pytest.approx(theirs, rel=1e-3)
    if weights != "int4":
        assert ours == pytest.approx(original, rel=0.01)


def divergence(logits, original):
    """KL of the predictions from the original's, in nats for each token."""
    ours, theirs = logits.log_softmax(-1), original.log_softmax(-1)
    return float((theirs.exp() * (theirs - ours)).sum(-1).mean())


@pytest.mark.parametrize("weights", ["fp16", "int8", "int4"])
def test_fast_adds_little_divergence(smollm, tmp_path, monkeypatch, weights):
    model, tokenizer = smollm
    path = tmp_path / "model.pt2"
    pumice.llm.export(model, path, max_tokens=512, weights=weights)
    tokens = tokenizer.encode((ROOT / "tests" / "data" / "harbour.txt").read_text())
    original = model(torch.tensor([tokens])).logits[0]
    counts = [len(tokens) - 16, *[1] * 16]
    # lavapipe has integer dot products, but would not choose them.
    monkeypatch.setenv("PUMICE_KERNELS", "int8_gemm/64x32x64,int8_gemv")
    usual, fast = (
        divergence(
            logits_in_calls(pumice.load(path, precision=each, tier="subgroup"), tokens, counts),
            original,
        )
        for each in ("fp16", "fast")
    )
    print(f"\n{weights}, {len(tokens)} tokens: KL {usual:.5f} in fp16, and {fast:.5f} when fast")
    assert fast < usual + 0.01


def test_the_manuals_example(smollm, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for _, text in blocks("docs/llm.md", "python"):
        exec(text, {})
    assert "Paris" in capsys.readouterr().out
