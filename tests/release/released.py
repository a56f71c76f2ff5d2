"""What the programs of release 0.1.0 share: its files, PyTorch's answers and its JSON."""

from pathlib import Path

import numpy as np

FILES = Path(__file__).parent / "files"
DATA = Path(__file__).parents[1] / "data"
ANSWERS = dict(np.load(FILES / "answers.npz"))

# Every value of each option that takes words.
OPTIONS = {
    "precision": ["model", "fp16"],
    "storage": ["auto", "buffer", "texture"],
    "packing": ["auto", "width", "height", "channels"],
    "tier": ["auto", "baseline", "subgroup", "matrix", "matrix2"],
    "limits": ["device", "minimum"],
}

NUMBER = int | float
SOURCE = {"name": str, "op": str, "module": str}
_PORT = {"name": str, "dtype": str, "shape": list, "is_number": bool}
_OPERAND = {"id": int, "role": str, "storage": str, "packing": str, "dtype": str, "shape": list}
KERNEL = {"name": str, "shader": str, "tier": str, "level": int, "sources": [SOURCE]}
DESCRIPTION = {
    "inputs": [_PORT],
    "outputs": [_PORT],
    "device": {"index": int, "name": str, "kind": str, "driver": str, "tier": str},
    "memory": dict.fromkeys(["weight_bytes", "state_bytes", "arena_bytes", "uniform_bytes"], int),
    "kernels": [KERNEL | {"inputs": [_OPERAND], "outputs": [_OPERAND]}],
    "fallbacks": [str],
}


def assert_has_form(value, form, where="the report"):
    """`form` is a type, a list of one form, or a dict of forms. Further keys are allowed."""
    if isinstance(form, dict):
        for key in form:
            assert key in value, f"{where} lacks '{key}'"
            assert_has_form(value[key], form[key], f"{where}.{key}")
    elif isinstance(form, list):
        assert isinstance(value, list), where
        for item in value:
            assert_has_form(item, form[0], f"{where}[]")
    else:
        assert isinstance(value, form), f"{where} is {value!r}"


def assert_answer(value, name, tolerance=1e-5):
    value, answer = np.asarray(value), ANSWERS[name]
    assert (value.dtype, value.shape) == (answer.dtype, answer.shape)
    np.testing.assert_allclose(value, answer, rtol=tolerance, atol=tolerance)
