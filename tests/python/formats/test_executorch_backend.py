"""pumice::executorch, in an application that is built as docs/executorch.md says."""

import os
import re
import shutil
import sys

import pytest
import torch
from torch import nn

from builds import ENVIRONMENT, ROOT, build, needs_environment, run, turn
from executorch_app import App, ExecuTorchError
from harness import assert_matches
from manual import example
from reruns import run_again

pytestmark = [pytest.mark.slow, needs_environment]
VERSION = "1.6.0"


@pytest.fixture(scope="module")
def program():
    """The environment's own ExecuTorch is the exporter, and too old to have a C++ library."""
    wheel = ENVIRONMENT / "tools" / f"executorch-{VERSION}"
    with turn():
        if not wheel.exists():
            pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"]
            run(*pip, "--target", wheel, f"executorch=={VERSION}")
    found = f"-Dexecutorch_DIR={wheel}/executorch/share/cmake"
    folder = build("executorch", "-DPUMICE_EXECUTORCH=ON", "-DPUMICE_TESTS=OFF", found)
    project, prefix = folder / "app", folder / "installed"
    with turn():
        run("cmake", "--install", folder, "--prefix", prefix)
        project.mkdir(exist_ok=True)
        (project / "CMakeLists.txt").write_text(example("docs/executorch.md", "cmake"))
        shutil.copy2(ROOT / "tests/executorch/app.cpp", project)
        environment = os.environ | {"CMAKE_PREFIX_PATH": str(prefix)}
        run("cmake", "-B", "build", "-G", "Ninja", found, cwd=project, env=environment)
        run("cmake", "--build", "build", cwd=project)
    return project / "build/app"


def test_the_files_of_the_other_tests(program):
    files = ["formats/test_executorch.py", "ops/test_quantized.py"]
    run_again(*files, "-k", "not portable", PUMICE_TEST_EXECUTORCH=str(program))


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.conv, self.head = nn.Embedding(9, 4), nn.Conv1d(4, 4, 3), nn.Linear(4, 2)

    def forward(self, ids):
        return self.head(self.conv(self.table(ids).mT).mT.log_softmax(-1).erf())


def test_xnnpack_keeps_its_part(program, pte, tmp_path):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from executorch.exir.dialects._ops import ops

    module, ids = Layers().eval(), torch.randint(9, (2, 7))
    others = [ops.edge.aten.linear.default, ops.edge.aten.addmm.default]
    partitioners = [pte.VulkanPartitioner(operator_blocklist=others), XnnpackPartitioner()]
    edge = to_edge_transform_and_lower(
        torch.export.export(module, (ids,)), partitioner=partitioners
    )
    contents = edge.to_executorch().buffer
    assert b"XnnpackBackend" in contents and b"VulkanBackend" in contents
    (tmp_path / "model.pte").write_bytes(contents)
    assert_matches(App(program, tmp_path / "model.pte"), module, (ids,))


def test_errors_are_codes(program, pte, tmp_path, monkeypatch, capfd):
    module, ids = nn.Sequential(nn.Embedding(9, 4), nn.Tanh()), torch.tensor([1, 8])
    path = pte.export(module, (ids,), tmp_path / "model.pte")
    app = App(program, path)
    with pytest.raises(ExecuTorchError, match="InvalidArgument"):
        app(ids + 1)
    assert "outside the table" in capfd.readouterr().err

    contents = path.read_bytes()
    key = re.search(rb"[0-9a-f]{64}", contents)[0]
    for old, new, code in [
        (key, key[::-1], "InvalidExternalData"),
        (b"aten.tanh.", b"aten.what.", "NotSupported"),
        (b"VK00", b"VK99", "InvalidProgram"),
    ]:
        (tmp_path / "changed.pte").write_bytes(contents.replace(old, new, 1))
        with pytest.raises(ExecuTorchError, match=code):
            App(program, tmp_path / "changed.pte")
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    monkeypatch.delenv("VK_ADD_DRIVER_FILES", raising=False)
    with pytest.raises(ExecuTorchError, match="NotFound"):
        App(program, path)
