"""PyTorch's own operator database. op_db_refused.txt lists the entries that Pumice refuses.

For the outcome of each entry, or of those named:

    PYTHONPATH=.:tests/python ./dev exec python tests/python/ops/test_op_db.py DTYPE [NAME...]

With `--resume LOG` it skips the entries that an earlier run has printed to that file.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import pumice
from op_database import SAMPLES_PER_ENTRY, entries, outcome, run_all, silence

QUICK = {
    "float32": "addmm argmax div.floor_rounding einsum masked.mean nn.functional.avg_pool2d "
    "nn.functional.conv_transpose1d nn.functional.pad.reflect std_mean histogram mode "
    "_segment_reduce.offsets nn.functional.fractional_max_pool2d",
    "float16": "logsumexp nn.functional.margin_ranking_loss clamp",
    "int64": "index_select remainder cumsum",
    "bool": "where sum sort",
    "complex64": "mm roll",
}


def pinned(dtype):
    lines = Path(__file__).with_name("op_db_refused.txt").read_text().splitlines()
    return {name for name, *dtypes in map(str.split, lines) if name != "#" and dtype in dtypes}


def differences(dtype, names=None):
    """The entries whose outcome is not the pinned one."""
    pytest.importorskip("expecttest", reason="PyTorch's database needs expecttest")
    database, refused = entries(dtype), pinned(dtype)
    found = {name: "is no entry" for name in refused if name not in database}
    for name in names or database:
        result = outcome(database[name], dtype)
        others = ["pass"] if names else ["pass", "excluded"]
        if result.kind not in (["refused"] if name in refused else others):
            found[name] = result
    return found


def test_a_slice_of_the_database():
    for dtype, names in QUICK.items():
        assert differences(dtype, names.split()) == {}, dtype


@pytest.mark.slow
@pytest.mark.parametrize("dtype", SAMPLES_PER_ENTRY)
def test_the_whole_database(dtype):
    assert differences(dtype) == {}


def kind_of(function):
    """The outcome of an entry that is this function, with two samples."""
    function.name, function.has_nondeterministic_output = "made_up", False
    sample = SimpleNamespace(input=torch.ones(2), args=(), kwargs={}, summary=str)
    with silence():
        return run_all(function, [sample, sample]).kind


@pytest.mark.parametrize("kind", [RuntimeError, AssertionError, pumice.FormatError])
def test_an_exception_of_pumice_fails_an_entry(kind, monkeypatch):
    def fail(*args):
        raise kind("planted")

    monkeypatch.setattr("pumice._export.decompose_missing", fail)
    assert kind_of(lambda x: x + 1) == "failed"


def test_an_exception_of_pytorch_excludes_an_entry():
    assert kind_of(lambda x: x + 1 if x.sum() > 0 else x) == "excluded"


def test_a_wrong_value_is_noticed():
    assert kind_of(lambda x: x + int(torch.compiler.is_exporting())) == "wrong"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("dtype", choices=SAMPLES_PER_ENTRY)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--resume", type=Path, metavar="LOG")
    arguments = parser.parse_args()
    log = arguments.resume.read_text() if arguments.resume else ""
    done = {line.partition(" ")[0] for line in log.splitlines()}
    database = entries(arguments.dtype)
    for name in arguments.names or database:
        if name not in done:
            kind, detail = outcome(database[name], arguments.dtype)
            print(name, kind, detail[:600], flush=True)
