"""Files at and beyond the limits, and text in files that must stay text."""

import json
import resource
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from harness import export_file
from long_models import repeated

SAMPLE = Path(__file__).parents[2] / "data" / "torch_2_16.pt2"


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))


def with_graph(path, change, source=SAMPLE):
    """`change` turns the text of the graph into the parts of another."""
    with (
        zipfile.ZipFile(source) as old,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            with new.open(name, "w") as entry:
                content = old.read(name)
                entry.writelines(change(content) if name.endswith("/model.json") else [content])
    return path


def with_size(size):
    def change(text):
        program = json.loads(text)
        program["graph_module"]["graph"]["tensor_values"]["x"]["sizes"] = size
        return [json.dumps(program).encode()]

    return change


def with_nodes(count):
    node = b'{"target":"f","inputs":[],"outputs":[]},'
    return lambda text: [text.replace(b'"nodes": [', b'"nodes": [' + node * count, 1)]


BOMBS = {
    "128 levels of nesting": lambda _: [b"[" * 10_000_000],
    "128 levels": with_size([{"as_expr": {"expr_str": "Add(" * 10_000}}]),
    "limit of 65536": with_size([{"as_expr": {"expr_str": "Integer(1)" + " " * 65_536}}]),
    "17 dimensions, over the limit": with_size([{"as_int": 1}] * 17),
    "limit of 1099511627776 elements": with_size([{"as_int": 2**31}] * 3),
    "limit of 250000 nodes": with_nodes(250_001),
    "limit of 20000000 values": lambda _: [b"[", b"0," * 20_000_001],
    "limit of 536870912": lambda _: [b" " * (1 << 20)] * 513,
    "more memory than there is": lambda _: [b"[", b'[{"a":[]}],' * 4_000_000, b"0]"],
}


@pytest.mark.parametrize("message", BOMBS)
def test_a_file_beyond_a_limit_is_refused_within_400_mb(tmp_path, message):
    path = with_graph(tmp_path / "model.pt2", BOMBS[message])
    command = ["pumice", "check", path]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_memory)
    assert done.returncode == 2, done.stderr
    assert message in done.stderr


@pytest.mark.slow
def test_50000_nodes(tmp_path):
    def step(x):
        return (x.t() @ x).clamp(0, 1).flip(0).flip(0)

    x = np.eye(4, dtype=np.float32)
    path = repeated(step, torch.eye(4), 10_000, tmp_path / "model.pt2")
    np.save(tmp_path / "x.npy", x)
    command = ["pumice", "run", path, "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npz"]
    subprocess.run(command, check=True)
    assert np.array_equal(np.load(tmp_path / "y.npz")["output"], x)


class Marked(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.marked_table = torch.nn.Embedding(5, 4)

    def forward(self, marked_ids):
        return {"marked_result": self.marked_table(marked_ids).softmax(0)}


def test_no_text_of_a_model_reaches_a_shader_or_a_path(tmp_path, monkeypatch):
    shapes = ({0: torch.export.Dim("marked_size")},)
    source = export_file(Marked(), torch.tensor([1, 2, 3]), dynamic_shapes=shapes)

    def mark_the_rest(text):
        (symbol,) = json.loads(text)["range_constraints"]
        text = text.replace(symbol.encode(), b"marked/../symbol")
        return [text.replace(b'"name": "softmax"', b'"name": "marked\\n#error ../../node"')]

    path = with_graph(tmp_path / "model.pt2", mark_the_rest, source)
    monkeypatch.setenv("PUMICE_CACHE_DIR", str(tmp_path / "cache"))
    subprocess.run(["pumice", "shaders", path, "--output", tmp_path / "out"], check=True)
    written = set(tmp_path.rglob("*")) - {path, tmp_path / "out", tmp_path / "cache"}
    assert {file.parent.name for file in written} == {"out", "cache"}
    for file in written:
        assert "marked" not in file.name
        assert b"marked" not in file.read_bytes()
