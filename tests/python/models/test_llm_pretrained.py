"""SmolLM2-135M-Instruct, against transformers. `pytest -s` prints the figures."""

import functools
import inspect
import math
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
import transformers

import pumice
import pumice.llm
from decoders import divergence, greedy, logits_in_calls, perplexity
from harness import relative_error
from manual import blocks
from pretrained import skip_unless_downloaded
from tokenizer_styles import manual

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
    pumice.llm.export(model, path, max_tokens=256, weights="fp32", tokenizer=tokenizer)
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


def docstrings():
    """Text for calibration, apart from the manual that the figures are measured on."""
    names = "argparse asyncio decimal difflib doctest logging pickle statistics turtle unittest"
    members = (each for name in names.split() for each in vars(import_module(name)).items())
    public = (x for name, x in members if name[0] != "_" and callable(x) and x.__doc__)
    return list(dict.fromkeys(map(inspect.getdoc, public)))


@pytest.fixture(scope="module")
def exported(smollm, tmp_path_factory):
    @functools.cache
    def export(weights, calibration=None):
        model, tokenizer = smollm
        path = tmp_path_factory.mktemp("smollm") / "model.pt2"
        texts = docstrings() if calibration == "texts" else calibration
        pumice.llm.export(model, path, 512, weights, tokenizer=tokenizer, calibration=texts)
        return path

    return export


@pytest.fixture(scope="module")
def passages(smollm):
    """Eight of 512 tokens, evenly spread over Python's manual, each with the original's logits."""
    model, tokenizer = smollm
    ids = torch.tensor(tokenizer.encode(manual(), verbose=False))
    return [(part[:512], model(part[None, :512]).logits[0]) for part in ids.tensor_split(8)]


@pytest.mark.parametrize(
    ("weights", "calibration", "most_bits", "most_divergence"),
    [
        ("fp16", None, 16.1, 0.0001),
        ("int8", None, 8.6, 0.003),
        ("int4", None, 5.4, 0.21),
        ("int4", "self", 5.4, 0.10),
        ("int4", "texts", 5.4, 0.10),
    ],
)
def test_quality(smollm, exported, passages, weights, calibration, most_bits, most_divergence):
    path = exported(weights, calibration)
    program, figures = torch.export.load(path).module(), []
    for tokens, original in passages:
        logits = logits_in_calls(program, tokens, len(tokens))
        losses = (math.log(perplexity(each, tokens)) for each in (logits, original))
        figures.append([divergence(logits, original), *losses])
    kl, loss, original_loss = torch.tensor(figures).mean(0).tolist()
    bits = 8 * path.stat().st_size / smollm[0].num_parameters()
    print(
        f"\n{weights}, calibration {calibration}: {path.stat().st_size / 1e6:.1f} MB, {bits:.3f}"
        f" bits, KL {kl:.5f}, perplexity {math.exp(loss):.2f} from {math.exp(original_loss):.2f}"
    )
    assert bits <= most_bits and kl <= most_divergence

    # Those figures are PyTorch's on the file, and Pumice computes the same from it.
    model = pumice.load(path)
    ours = logits_in_calls(model, tokens[:100], [96, 1, 1, 1, 1])
    assert relative_error(ours, logits[:100]) < 3e-3
    assert relative_error(ours[-4:], logits[96:100]) < 3e-3
    assert model.stats.weight_bytes < 1.01 * path.stat().st_size


@pytest.mark.parametrize("weights", ["fp16", "int8", "int4"])
def test_fast_adds_little_divergence(smollm, exported, monkeypatch, weights):
    model, tokenizer = smollm
    path = exported(weights)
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
