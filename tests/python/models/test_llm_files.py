"""What `pumice.llm.export` writes, and that files of every format version keep their meaning."""

import contextlib
import copy
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import pumice
import pumice.llm
from decoders import logits_in_calls, random_decoder
from harness import export_file, relative_error
from pumice.llm._matrices import stored

DATA = Path(__file__).parents[2] / "data"
KINDS = ["fp32", "fp16", "int8", "int4"]


@pytest.mark.parametrize("weights", KINDS)
def test_files_of_format_1_keep_their_meaning(weights):
    path = DATA / f"llm_1_{weights}.pt2"
    recorded = np.load(DATA / "llm_1.npz")
    tokens = recorded[f"{weights}_tokens"].tolist()
    generator = pumice.llm.Generator(path)
    assert list(generator.generate(tokens[:4], len(tokens) - 4)) == tokens[4:]
    logits = logits_in_calls(generator.model, tokens, [4] + [1] * (len(tokens) - 4))
    error = relative_error(logits, torch.from_numpy(recorded[f"{weights}_logits"]))
    assert error < (2e-5 if weights == "fp32" else 3e-3)


@pytest.mark.parametrize("name", ["chat", "experts", "recurrent", "encoder", "images"])
def test_files_of_format_2_keep_their_meaning(name):
    def part(arrays, prefix):
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}

    recorded = part(np.load(DATA / "llm_2.npz"), f"{name}.")
    prompt, answer = recorded["prompt"].tolist(), recorded["answer"].tolist()
    inputs = part(recorded, "inputs.")
    generator = pumice.llm.Generator(DATA / f"llm_2_{name}.pt2", precision="model")
    assert list(generator.generate(prompt, len(answer), inputs=inputs)) == answer
    if name == "chat":
        pieces = generator.chat([{"role": "user", "content": "Héllo, harbour!"}], len(answer))
        assert "".join(pieces) == recorded["text"]
    logits = logits_in_calls(generator.model, prompt + answer[:-1], 1)[-1]
    error = relative_error(logits, torch.from_numpy(recorded["last_logits"]))
    assert error < (2e-5 if inputs else 3e-3)


@pytest.mark.parametrize(("weights", "most_error"), [("int8", 0.006), ("int4", 0.085)])
def test_the_documented_encoding(weights, most_error):
    matrix = torch.randn(5, 70, generator=torch.Generator().manual_seed(0))
    matrix[1] = 0
    module = stored("matrix", matrix, weights)
    values, scales = module.values.numpy(), module.scales.numpy()
    assert (values.dtype, scales.dtype, scales.shape) == (np.int8, np.float16, (5, 3))
    if weights == "int4":
        nibbles = np.stack([values.view(np.uint8) % 16, values.view(np.uint8) // 16], -1).astype(
            int
        )
        values = np.where(nibbles < 8, nibbles, nibbles - 16).reshape(5, -1)
    decoded = (values.astype(np.float16) * scales.repeat(32, 1))[:, :70]
    assert np.array_equal(module().numpy(), decoded)
    assert relative_error(module(), matrix) < most_error


def test_export_leaves_the_model_alone_and_stores_little_but_its_weights(tmp_path):
    model = random_decoder("llama", vocab_size=20000).to(torch.bfloat16).train()
    before = copy.deepcopy(model)
    path = tmp_path / "a model.pt2"
    pumice.llm.export(model, path, max_tokens=4096, weights="int8")

    assert repr(model) == repr(before)
    assert model.config.to_dict() == before.config.to_dict()
    for module, twin in zip(model.modules(), before.modules(), strict=True):
        assert type(module) is type(twin)
        assert module.training
        assert not module._forward_hooks
        assert not module._forward_pre_hooks
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert model.lm_head.weight is model.model.embed_tokens.weight

    # The cache would be 1 MB more, and so would a second copy of the tied matrix.
    assert path.stat().st_size < model.num_parameters() * 8.5 / 8 + 100_000
    assert list(tmp_path.iterdir()) == [path]
    extra = {"pumice_llm.json": ""}
    torch.export.load(path, extra_files=extra)
    description = {"format_version": 2, "max_tokens": 4096, "vocab_size": 20000, "weights": "int8"}
    assert json.loads(extra["pumice_llm.json"]) == description | {"start_ids": [1]}


def test_a_failed_export_says_why_and_spares_the_old_file(tmp_path):
    path = tmp_path / "model.pt2"
    path.write_text("old")
    llama, huge = random_decoder("llama"), random_decoder("llama")
    huge.model.layers[1].mlp.up_proj.weight.data[0, 0] = 1e6
    rwkv = transformers.RwkvConfig(vocab_size=50, hidden_size=16, num_hidden_layers=2)
    for model, options, error, message in [
        (llama, {"weights": "int3"}, pumice.InputError, "one of fp32"),
        (llama, {"max_tokens": 0}, pumice.InputError, "max_tokens"),
        (llama, {"max_tokens": 5000}, pumice.InputError, "4096 positions"),
        (llama.model, {}, pumice.InputError, "AutoModelForCausalLM"),
        ("gpt2", {}, pumice.InputError, "AutoModelForCausalLM"),
        (huge, {}, pumice.InputError, "up_proj.*fp16 cannot hold"),
        (transformers.RwkvForCausalLM(rwkv), {}, pumice.UnsupportedError, "RwkvForCausalLM"),
    ]:
        with pytest.raises(error, match=message):
            pumice.llm.export(model, path, **options)
    for unwritable in (tmp_path / "missing" / "model.pt2", tmp_path):
        with pytest.raises(pumice.FormatError, match="cannot write"):
            pumice.llm.export(llama, unwritable)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def with_description(path, text):
    with zipfile.ZipFile(DATA / "llm_1_fp32.pt2") as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, text if name.endswith("pumice_llm.json") else source.read(name))
    return path


def test_other_files_are_refused_by_name(tmp_path):
    (tmp_path / "model.gguf").write_bytes(b"GGUF" + bytes(100))
    for path, message in [
        (with_description(tmp_path / "a.pt2", '{"format_version": 3}'), "version 3.*update Pumice"),
        (with_description(tmp_path / "b.pt2", '{"format_version": 1}'), "damaged"),
        (with_description(tmp_path / "c.pt2", "[1"), "damaged"),
        (export_file(torch.relu, torch.ones(2)), "not from pumice.llm.export"),
        (tmp_path / "model.gguf", "GGUF"),
        (tmp_path / "missing.pt2", "missing.pt2"),
    ]:
        with pytest.raises(pumice.FormatError, match=message):
            pumice.llm.Generator(path)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_export_shows_its_progress_only_on_a_terminal(tmp_path, stream):
    with contextlib.redirect_stderr(stream()) as shown:
        pumice.llm.export(random_decoder("llama"), tmp_path / "m.pt2", 16, "int8")
    for stage in ["Storing weights as int8", "Tracing", "Writing"]:
        assert (f"{stage}: 100%" in shown.getvalue()) == (stream is Terminal)
