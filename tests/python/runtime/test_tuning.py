"""Tuning with the real clock. Which candidate wins is the device's affair; tests/cpp mocks that."""

import json
import os
import subprocess
import warnings

import numpy as np
import pytest
import torch
from torch.export import Dim

import pumice
from decoders import logits_in_calls, random_decoder
from harness import assert_matches, export_file


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """The folder of tunings, in a cache of its own. A rejected candidate would be a warning."""
    monkeypatch.setenv("PUMICE_CACHE_DIR", str(tmp_path / "cache"))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "tuning|some kernels")
        yield tmp_path / "cache/tuning"


def rows(x):
    return x.softmax(-1), x.amax(0), x.argmax(-1)


@pytest.fixture(scope="module")
def path():
    return export_file(rows, torch.zeros(37, 301))


def command(*arguments, status=0, **environment):
    done = subprocess.run(
        ["pumice", *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr


def chosen(model, *inputs):
    kernels = pumice._core.profile(model, *inputs)
    return {kernel["problem"]: kernel["candidate"] for kernel in kernels if kernel["problem"]}


def test_later_loads_and_shipped_shaders_have_the_same_kernels_and_bits(path, store, tmp_path):
    report = command("tune", path, "--json")
    winners = {each["problem"]: each["chosen"] for each in report["problems"]}
    assert report["timed"] > len(winners) > 0 and report["untried"] == 0
    assert "Timed 0 candidates" in command("tune", path)

    x = torch.randn(37, 301)
    plain, tuned = pumice.load(path), pumice.load(path, tune=True)
    command("shaders", path, "--output", tmp_path / "shaders")
    index = json.loads((tmp_path / "shaders/shaders.json").read_text())
    assert winners.items() <= index["targets"][0]["choices"].items()
    (file,) = store.iterdir()
    file.unlink()
    with warnings.catch_warnings(action="error"):
        shipped = pumice.load(path, shaders=tmp_path / "shaders")

    assert_matches(tuned, rows, [x])
    for model in (plain, tuned, shipped):
        assert chosen(model, x).items() <= winners.items()
        assert all(map(torch.equal, model(x), tuned(x)))
    assert not file.exists()


def test_a_damaged_or_foreign_store_is_ignored(store):
    path = export_file(lambda x: x.softmax(-1), torch.zeros(5, 40))

    def timed(*flags):
        return command("tune", path, "--json", *flags)["timed"]

    count = timed()
    (own,) = store.iterdir()
    assert timed("--limits", "minimum") > 0
    (foreign,) = set(store.iterdir()) - {own}
    sound = own.read_bytes()
    for contents in [sound[:-1], sound.replace(b"row/", b"wor/"), foreign.read_bytes()]:
        assert contents != sound
        own.write_bytes(contents)
        assert timed() == count


def test_what_cannot_be_tuned_is_refused(path, tmp_path):
    for seconds in [0, -1, "nan", "1s"]:
        with pytest.raises(pumice.InputError, match="tune_seconds"):
            pumice.load(path, tune=True, tune_seconds=seconds)
    small = export_file(lambda x: x.softmax(-1), torch.zeros(5, 40))
    command("shaders", small, "--output", tmp_path)
    with pytest.raises(pumice.InputError, match="shipped shaders"):
        pumice.load(small, tune=True, shaders=tmp_path)
    assert "could not be stored" in command("tune", small, status=2, PUMICE_CACHE_DIR=os.devnull)


def test_a_dynamic_model_that_tuning_has_put_on_textures(monkeypatch):
    monkeypatch.setenv("PUMICE_KERNELS", "texture")

    def function(x):
        return (x * 2).softmax(0).sum(1)

    path = export_file(function, torch.zeros(20, 9), dynamic_shapes=[{0: Dim("n", max=300)}])
    model = pumice.load(path, tune=True, tune_seconds=3, precision="fp16")
    written = [each for kernel in model.describe()["kernels"] for each in kernel["outputs"]]
    assert "texture" in {each["storage"] for each in written}
    for count in (1, 20, 300):
        assert_matches(model, function, [torch.randn(count, 9)], half=True)


@pytest.mark.slow
def test_a_decoder_is_tuned_for_prompts_and_steps_and_keeps_its_state(tmp_path):
    import pumice.llm

    path = tmp_path / "decoder.pt2"
    pumice.llm.export(random_decoder("llama", num_hidden_layers=1), path, 256, "int4")
    tokens, counts = np.arange(24), [20, 1, 1, 2]
    expected = logits_in_calls(pumice.load(path), tokens, counts)
    tuned = pumice.load(path, tune=True, tune_seconds=60)
    torch.testing.assert_close(logits_in_calls(tuned, tokens, counts), expected, rtol=0, atol=2e-2)
    report = command("tune", path, "--json", "--tune-seconds", "0.01")
    kinds = {each["problem"].split()[0] for each in report["problems"]}
    assert {"matmul", "gemv", "attention", "decode"} <= kinds
