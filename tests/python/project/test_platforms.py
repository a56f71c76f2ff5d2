"""Other processors, compilers and systems, as far as this machine can try them."""

import json
import os
import re
import subprocess

import pytest
import torch
from torch.export import Dim

from builds import ROOT, needs_environment, run, tools, turn
from harness import export_file

pytestmark = [pytest.mark.slow, needs_environment]

CROSS = ROOT / "scripts/cross.sh"
PLATFORM = sorted((ROOT / "src/platform").glob("*.cpp"))
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-Isrc", "-DFMT_HEADER_ONLY"]
PROBE = """
#include <iostream>
#include "platform/system.hpp"
int main() {
  std::cout << pumice::platform::cache_folder()->string() << "\\n"
            << pumice::platform::vulkan_install_hint();
}
"""


@pytest.fixture(scope="module")
def aarch64():
    """Clang builds it, and any warning is an error."""
    with turn():
        run(CROSS)
    return ROOT / "build-aarch64"


def test_the_aarch64_library_is_small(aarch64, tmp_path):
    run("cmake", "--install", aarch64, "--prefix", tmp_path, "--strip")
    library = tmp_path / "lib/libpumice.so"
    print({file.name: file.stat().st_size for file in [library, *tmp_path.glob("lib/pumice/*")]})
    assert library.stat().st_size < 4_000_000


def passing(report):
    suites = json.loads(report.read_text())["testsuites"]
    tests = [test for suite in suites for test in suite["testsuite"]]
    return [f"{test['classname']}.{test['name']}" for test in tests if "failures" not in test]


def test_device_free_tests_pass_under_qemu(aarch64, tmp_path):
    # They are those that pass here with the driver taken away, which may end a whole suite.
    report = tmp_path / "report.json"
    flags = ["--gtest_brief=1", f"--gtest_output=json:{report}"]
    no_driver = os.environ | {"VK_DRIVER_FILES": "absent.json"}
    device_free = []
    for suite in re.findall(r"^(\S+)\.(?: |$)", run("pumice_tests", "--gtest_list_tests"), re.M):
        report.unlink(missing_ok=True)
        command = ["pumice_tests", *flags, f"--gtest_filter={suite}.*"]
        subprocess.run(command, cwd=ROOT, env=no_driver, capture_output=True)
        device_free += passing(report) if report.exists() else []
    print(run(CROSS, "pumice_tests", *flags, f"--gtest_filter={':'.join(device_free)}"))
    assert passing(report) == device_free and len(device_free) >= 50


class Varied(torch.nn.Module):
    """Has every primitive, and operators that are made of several."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(50, 32)
        self.layer = torch.nn.TransformerEncoderLayer(32, 2, 48, batch_first=True)
        self.image = torch.nn.Sequential(
            torch.nn.Conv2d(3, 8, 3, padding=1),
            torch.nn.BatchNorm2d(8),
            torch.nn.MaxPool2d(2),
            torch.nn.GroupNorm(2, 8),
            torch.nn.Upsample(scale_factor=1.5, mode="bilinear"),
        )

    def forward(self, ids, pixels):
        x, y = self.layer(self.table(ids)), self.image(pixels)
        order = x.cumsum(1).sort(-1)
        spread = x.var(-1) + x.logsumexp(-1)
        return spread, x.scatter_add(2, order.indices, order.values), y.mean((2, 3)), y.argmax(1)


def test_aarch64_asks_for_the_very_shaders_that_x86_wrote(aarch64, tmp_path):
    inputs = torch.randint(50, (2, 7)), torch.randn(1, 3, 12, 12)
    path = export_file(Varied().eval(), *inputs, dynamic_shapes=({1: Dim("n", max=600)}, None))
    flags = [path, "--limits", "minimum", "--tier", "matrix", "--precision", "fp16", "--json"]
    written = run("pumice", "shaders", *flags, "-o", tmp_path / "x86")
    # Having no compiler, it can only copy.
    copied = run(CROSS, "pumice", "shaders", *flags, "--shaders", tmp_path / "x86", "-o", tmp_path)
    names = [[shader["name"] for shader in json.loads(text)] for text in [written, copied]]
    assert names[0] == names[1] and len(names[0]) > 20


def test_the_windows_branches_compile_and_link(tmp_path):
    compiler = tools("windows", "gxx_impl_win-64=14") / "x86_64-w64-mingw32-g++"
    # Only fmt's, as the environment's other headers are for Linux.
    (tmp_path / "fmt").symlink_to(ROOT / ".env/include/fmt")
    (tmp_path / "probe.cpp").write_text(PROBE)
    sources = [tmp_path / "probe.cpp", *PLATFORM, "-o", tmp_path / "probe.exe"]
    run(compiler, *FLAGS, "-DPUMICE_BUILDING", "-isystem", tmp_path, *sources)


@pytest.mark.parametrize(
    ("system", "cache", "hint"),
    [("__APPLE__", "/home/Library/Caches", "MoltenVK"), ("__ANDROID__", "/app", "Vulkan 1.1")],
)
def test_the_posix_branches_against_the_headers_of_linux(tmp_path, system, cache, hint):
    (tmp_path / "probe.cpp").write_text(PROBE)
    sources = [tmp_path / "probe.cpp", "src/platform/system.cpp", "-ldl", "-o", tmp_path / "probe"]
    run(os.environ["CXX"], *FLAGS, f"-D{system}", *sources)
    output = run(tmp_path / "probe", env={"HOME": "/home", "TMPDIR": "/app"})
    assert output.startswith(f"{cache}/pumice\n") and hint in output


def test_the_github_workflow():
    workflow = ROOT / ".github/workflows/ci.yml"
    run(tools("actionlint", "actionlint") / "actionlint", workflow)
    commands = [line.split("run: ")[1] for line in workflow.open() if "run: " in line]
    assert all(command.startswith("./dev ") for command in commands)
    assert {line for line in (ROOT / ".ci/run").open() if line.startswith("./dev")} <= set(commands)
