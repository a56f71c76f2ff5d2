"""A script of release 0.1.0 that drives the command: its verbs, flags, statuses and JSON."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from released import (
    ANSWERS,
    DATA,
    DESCRIPTION,
    FILES,
    KERNEL,
    NUMBER,
    OPTIONS,
    assert_answer,
    assert_has_form,
)

import pumice

LAYERS, TOTAL = FILES / "layers.pt2", FILES / "total.pt2"


@pytest.fixture(autouse=True)
def arrays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ["image", "shift", "rows", "counter_x"]:
        np.save(name, ANSWERS[name])
    np.savez("both", image=ANSWERS["image"], shift=ANSWERS["shift"])


def command(*arguments, status=0, **variables):
    line = ["pumice", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == status, done.stderr
    assert done.stderr if status else done.stdout
    return done.stdout


def report(*arguments, form):
    value = json.loads(command(*arguments, "--json"))
    assert_has_form(value, form)
    return value


def test_version_and_help():
    assert command("--version").strip() == pumice.__version__
    overview = command("--help")
    for verb in ["devices", "check", "run", "bench", "profile", "shaders"]:
        assert verb in overview
        assert "--json" in command(verb, "-h")


def test_devices():
    texts = dict.fromkeys(["name", "kind", "tier", "vulkan_version", "driver"], str)
    devices = report("devices", form=[texts | {"index": int, "memory_bytes": int, "default": bool}])
    (best,) = [device for device in devices if device["default"]]
    assert best["kind"] in ["discrete", "integrated", "other", "software"]
    assert best["name"] in command("devices")
    for which in ["auto", best["index"], best["name"][:6]]:
        chosen = report("check", TOTAL, "--device", which, form=DESCRIPTION)["device"]
        assert chosen["name"] == best["name"]


def test_check():
    x, step = report("check", TOTAL, form=DESCRIPTION)["inputs"]
    assert (x["name"], x["dtype"], x["is_number"], x["shape"][1]) == ("x", "float32", False, 2)
    assert x["shape"][0].items() >= {"symbol": "s0", "min": 0, "max": 8}.items()
    assert (step["name"], step["dtype"], step["is_number"]) == ("step", "int64", True)
    assert "scores" in command("check", LAYERS)


def test_check_lists_what_is_missing():
    missing = json.loads(command("check", FILES / "custom.pt2", "--json", status=2))
    assert missing["unsupported"] == ["example.opaque.default"]


@pytest.mark.parametrize(
    "inputs",
    [
        ["--input", "image.npy", "--input", "shift.npy", "--output"],
        ["-i", "shift=shift.npy", "-i", "image.npy", "-o"],
        ["--input", "both.npz", "--output"],
    ],
)
def test_run(inputs):
    form = {"outputs": [{"name": str, "dtype": str, "shape": [int]}]}
    outputs = report("run", LAYERS, *inputs, "out.npz", form=form)["outputs"]
    assert [x["name"] for x in outputs] == ["scores", "best", "area"]
    assert (outputs[0]["dtype"], outputs[0]["shape"]) == ("float32", [3, 5])
    for name in ["scores", "best", "area"]:
        assert_answer(np.load("out.npz")[name], name)


def test_numbers_and_methods():
    inputs = ["-i", "counter_x.npy", "-i", "3", "-i", "input_2=true"]
    command("run", DATA / "counter_vulkan.pte", "--method", "forward", *inputs, "-o", "out.npz")
    assert_answer(np.load("out.npz")["output_1"], "counter_1")


@pytest.mark.parametrize("choice", range(5))
def test_the_options_of_a_model(choice):
    flags = [["--fuse", "--no-fuse"][choice % 2]]
    for name, values in OPTIONS.items():
        flags += [f"--{name}", values[choice % len(values)]]
    command("run", TOTAL, "-i", "rows.npy", "-i", "step=2", *flags, "-o", "out.npz")
    assert_answer(np.load("out.npz")["output_0"], "total_first")


def test_bench():
    times = {"median_ms": NUMBER, "min_ms": NUMBER, "p90_ms": NUMBER, "runs": int}
    form = dict.fromkeys(["device_ms", "load_ms", "first_call_ms"], NUMBER)
    form |= {"device": str, "host": times, "resident": times, "dispatches": int}
    result = report("bench", TOTAL, "--runs", 3, "--input", "rows.npy", form=form)
    assert result["host"]["runs"] == result["resident"]["runs"] == 3


def test_profile():
    kernel = KERNEL | dict.fromkeys(["groups", "bytes", "flops"], int)
    kernel |= dict.fromkeys(["microseconds", "gb_per_second", "gflop_per_second"], NUMBER)
    form = {"device": str, "microseconds": NUMBER, "kernels": [kernel]}
    flags = ["--runs", 2, "--input", "rows.npy", "--trace", "trace.json"]
    kernels = report("profile", TOTAL, *flags, form=form)["kernels"]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert len(spans) == len(kernels) > 0
    assert_has_form(spans, [{"name": str, "cat": str, "ts": NUMBER, "dur": NUMBER, "args": kernel}])


def test_shaders():
    form = [dict.fromkeys(["name", "tier", "glsl", "spirv"], str)]
    shaders = report("shaders", TOTAL, "--limits", "minimum", "--output", "shipped", form=form)
    assert shaders
    assert all(Path(shader[kind]).is_file() for shader in shaders for kind in ["glsl", "spirv"])
    command("run", TOTAL, "--shaders", "shipped", "-i", "rows.npy", "-i", "2", "-o", "out.npz")
    assert_answer(np.load("out.npz")["output_0"], "total_first")
    assert_answer(pumice.load(TOTAL, shaders=Path("shipped"))(ANSWERS["rows"], 2)[0], "total_first")


def test_the_cache_folder():
    command("check", TOTAL, PUMICE_CACHE_DIR=str(Path("cache").resolve()))
    assert any(Path("cache").iterdir())


def test_exit_statuses():
    command(status=2)
    command("no-such-verb", status=2)
    command("check", "missing.pt2", status=2)
    command("check", TOTAL, "--precision", "fp3", status=2)
    command("run", TOTAL, "--input", "image.npy", "--input", "2", status=2)
    command("devices", status=3, VK_DRIVER_FILES=str(Path("no_driver.json").resolve()))
