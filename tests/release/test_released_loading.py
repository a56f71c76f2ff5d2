"""A Python program of release 0.1.0 that runs the files which that release wrote."""

import subprocess
import sys

import numpy as np
import pytest
from released import ANSWERS, DATA, DESCRIPTION, FILES, OPTIONS, assert_answer, assert_has_form

import pumice
import pumice.llm

IMAGE, SHIFT, ROWS = ANSWERS["image"], ANSWERS["shift"], ANSWERS["rows"]


@pytest.fixture(scope="module")
def layers():
    return pumice.load(path=FILES / "layers.pt2")


def test_names():
    errors = ["Error", "FormatError", "UnsupportedError", "InputError", "DeviceError"]
    others = ["Model", "Tensor", "compare", "compile", "export", "load", "tensor"]
    assert {*errors, *others} <= set(pumice.__all__)
    assert {"Generator", "export"} <= set(pumice.llm.__all__)
    assert all(issubclass(getattr(pumice, name), pumice.Error) for name in errors)
    assert issubclass(pumice.Error, Exception)
    assert isinstance(pumice.__version__, str)


def test_running_needs_no_torch():
    program = f"""
import sys, pumice, pumice.llm
pumice.load({str(FILES / "total.pt2")!r})
next(pumice.llm.Generator({str(DATA / "llm_1_fp32.pt2")!r}).generate([1]))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_calls_by_position_and_by_name(layers):
    assert isinstance(layers, pumice.Model)
    by_name = layers(shift=SHIFT, image=IMAGE)
    for outputs in [layers(IMAGE, SHIFT), layers(IMAGE, shift=SHIFT), by_name]:
        assert type(outputs) is tuple
        for output, name in zip(outputs, ["scores", "best", "area"], strict=True):
            assert isinstance(output, np.ndarray)
            assert_answer(output, name)
    one = layers(IMAGE[:1].astype(np.float64), SHIFT)[0]
    np.testing.assert_allclose(one, ANSWERS["scores"][:1], atol=1e-5)
    assert_answer(by_name[0], "scores")


def test_resident_tensors(layers):
    device = layers.describe()["device"]
    for image in [
        pumice.tensor(IMAGE),
        pumice.tensor(IMAGE, device["index"]),
        pumice.tensor(x=IMAGE, device=device["name"]),
    ]:
        assert (image.dtype, image.shape) == ("float32", (3, 3, 4, 4))
        scores = layers(image, SHIFT)[0]
        assert isinstance(scores, pumice.Tensor)
        assert_answer(scores.numpy(), "scores")


def test_looking_inside(layers):
    image, shift = layers.inputs
    assert (image.name, image.dtype, image.shape[1:]) == ("image", "float32", (3, 4, 4))
    assert (image.shape[0].symbol, image.shape[0].min, image.shape[0].max) == ("s0", 0, 16)
    assert (shift.name, shift.shape) == ("shift", (5,))
    outputs = [(x.name, x.dtype) for x in layers.outputs]
    assert outputs == [("scores", "float32"), ("best", "int64"), ("area", "float32")]

    layers(IMAGE, SHIFT)
    stats = layers.stats
    assert min(stats.dispatches, stats.pipelines, stats.recordings, stats.weight_bytes) > 0
    assert min(stats.uniform_bytes, stats.arena_bytes) >= 0
    description = layers.describe()
    assert_has_form(description, DESCRIPTION)
    assert description["kernels"]
    assert_has_form(description["inputs"][0]["shape"][0], {"symbol": str, "min": int, "max": int})


@pytest.mark.parametrize(
    "options",
    [
        *({name: value} for name, values in OPTIONS.items() for value in values),
        {"fuse": True, "device": 0},
        {"fuse": False, "device": "auto", "method": None, "shaders": None},
    ],
    ids=str,
)
def test_options(options):
    model = pumice.load(str(FILES / "total.pt2"), **options)
    assert_answer(model(ROWS, 2)[0], "total_first")


def test_state_and_integers():
    model = pumice.Model(FILES / "total.pt2", precision="model")
    for _ in range(2):
        first, count = model(ROWS, 2)
        assert_answer(first, "total_first")
        assert (type(count), count) == (int, 5)
        with pytest.raises(pumice.InputError):
            model(np.ones((9, 2), np.float32), 2)
        assert_answer(model(ROWS[:2], step=5)[0], "total_second")
        model.reset()


def test_guards():
    model, x = pumice.load(FILES / "guards.pt2"), np.arange(10, dtype=np.float32)
    assert model.inputs[0].shape[0].max is None
    assert model(x[:8]).tolist() == ANSWERS["guards"][:8].tolist()
    with pytest.raises(pumice.InputError):
        model(x[:7])
    with pytest.warns(UserWarning):
        assert_answer(model(x), "guards")


@pytest.mark.filterwarnings("ignore:.*float64")
def test_every_dtype():
    model = pumice.load(FILES / "types.pt2")
    names = ["float32", "float16", "bfloat16", "float64"]
    names += ["int64", "int32", "int16", "int8", "uint8", "bool"]
    assert [x.dtype for x in model.outputs] == names
    names[2] = "float32"  # NumPy has no bfloat16.
    values = [np.array([0, 1, 100]).astype(name) for name in names]
    for outputs in [model(values, True), model(values=values, negate=True)]:
        assert [x.dtype.name for x in outputs] == names
        assert_answer(np.array(outputs, np.float64), "types")


def test_files_from_pytorch_and_executorch():
    inputs = ANSWERS["counter_x"], 3, True
    first, second = pumice.load(DATA / "counter.pt2")(*inputs)
    assert_answer(first, "counter_0")
    assert_answer(second, "counter_1")
    for name in ["counter_portable.pte", "counter_vulkan.pte"]:
        assert_answer(pumice.load(DATA / name, method="forward")(*inputs)[1], "counter_1")


def test_errors(layers):
    for path in [FILES / "missing.pt2", FILES / "answers.npz"]:
        with pytest.raises(pumice.FormatError):
            pumice.load(path)
    for options in [{"no_such_option": 1}, {"precision": "fp3"}, {"device": "no such device"}]:
        with pytest.raises(pumice.InputError):
            pumice.load(FILES / "total.pt2", **options)
    for inputs in [(IMAGE,), (IMAGE[0], SHIFT), (IMAGE, "text")]:
        with pytest.raises(pumice.InputError):
            layers(*inputs)


@pytest.mark.parametrize("weights", ["fp32", "fp16", "int8", "int4"])
def test_language_models_of_format_1(weights):
    tokens = np.load(DATA / "llm_1.npz")[f"{weights}_tokens"].tolist()
    generator = pumice.llm.Generator(DATA / f"llm_1_{weights}.pt2")
    assert list(generator.generate(tokens[:4], len(tokens) - 4)) == tokens[4:]


def test_generating():
    tokens = np.load(DATA / "llm_1.npz")["fp32_tokens"].tolist()
    prompt, answer = tokens[:4], tokens[4:]
    generator = pumice.llm.Generator(path=DATA / "llm_1_fp32.pt2", fuse=True)
    assert generator.max_tokens == 16
    assert isinstance(generator.model, pumice.Model)
    assert next(generator.generate(prompt)) == answer[0]
    assert len(list(generator.generate(prompt))) == 13

    # Each of these leaves only the likeliest token.
    assert list(generator.generate(prompt, 8, 1.0, 1, None, 7, None)) == answer
    narrow = {"temperature": 0.5, "top_k": None, "top_p": 1e-6, "seed": None}
    assert list(generator.generate(token_ids=prompt, max_new_tokens=8, **narrow)) == answer
    drawn = [list(generator.generate(prompt, 8, temperature=5.0, seed=x)) for x in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]

    for stop_ids in [answer[3], [answer[3]]]:
        stopped = list(generator.generate(prompt, stop_ids=stop_ids))
        assert stopped == answer[: answer.index(answer[3])]
    with pytest.raises(pumice.InputError):
        generator.generate([48])
    with pytest.raises(pumice.FormatError):
        pumice.llm.Generator(FILES / "total.pt2")
