"""aarch64, macOS and Android, as far as x86-64 Linux can try them. Windows has its own folder."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.export import Dim

from builds import CROSS, ENVIRONMENT, ROOT, needs_environment, run, tools, turn
from harness import assert_same, export_file
from manual import example
from small_models import convolutional_net, transformer

pytestmark = [pytest.mark.slow, needs_environment]

QEMU = [CROSS, "aarch64", "run"]
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-Isrc", "-DFMT_HEADER_ONLY"]
PROBE = """
#include <iostream>
#include "platform/system.hpp"
int main() {
  std::cout << pumice::platform::cache_folder({})->string() << std::endl;
  pumice::platform::log("100% of a line");
}
"""
# What the NDK declares of the two headers that Pumice and its manual use.
ANDROID_HEADERS = {
    "log.h": """
        #include <cstdio>
        enum { ANDROID_LOG_INFO = 4, ANDROID_LOG_WARN = 5 };
        inline int __android_log_write(int priority, const char* tag, const char* text) {
          return std::printf("logcat %d %s: %s\\n", priority, tag, text);
        }""",
    "asset_manager.h": """
        #include <fstream>
        #include <sstream>
        struct AAssetManager;
        struct AAsset { std::string bytes; };
        enum { AASSET_MODE_BUFFER = 3 };
        inline AAsset* AAssetManager_open(AAssetManager*, const char* name, int) {
          std::ifstream file(name, std::ios::binary);
          return file ? new AAsset{(std::stringstream() << file.rdbuf()).str()} : nullptr;
        }
        inline const void* AAsset_getBuffer(AAsset* asset) { return asset->bytes.data(); }
        inline long AAsset_getLength64(AAsset* asset) { return asset->bytes.size(); }
        inline void AAsset_close(AAsset* asset) { delete asset; }""",
}


def cross_build(system, *arguments):
    """Any warning is an error."""
    with turn():
        run(CROSS, system, "build", *arguments)
    return ROOT / f"build-{system}"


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


@pytest.fixture(scope="module")
def varied():
    inputs = torch.randint(50, (2, 7)), torch.randn(1, 3, 12, 12)
    return export_file(Varied().eval(), *inputs, dynamic_shapes=({1: Dim("n", max=600)}, None))


def test_the_lean_aarch64_build_is_small_and_asks_for_the_shaders_that_x86_wrote(varied, tmp_path):
    flags = [varied, "--limits", "minimum", "--tier", "matrix", "--precision", "fp16", "--json"]
    written = run("pumice", "shaders", *flags, "-o", tmp_path / "x86")
    with turn():
        run(CROSS, "aarch64", "build", "-DPUMICE_GLSLANG=OFF", "-DPUMICE_TOKENIZER=OFF")
        run("cmake", "--install", "build-aarch64", "--prefix", tmp_path, "--strip")
    size = (tmp_path / "lib/libpumice.so").stat().st_size
    print(size)
    assert size < 4_000_000
    # Having no compiler, it can only copy.
    flags += ["--shaders", tmp_path / "x86", "-o", tmp_path]
    copied = run(*QEMU, tmp_path / "bin/pumice", "shaders", *flags)
    names = [[shader["name"] for shader in json.loads(text)] for text in [written, copied]]
    assert names[0] == names[1] and len(names[0]) > 20


@pytest.fixture(scope="module")
def arm_command(tmp_path_factory):
    """A copy, as other tests build in the same folder."""
    folder = tmp_path_factory.mktemp("aarch64")
    with turn():
        run(CROSS, "aarch64", "build")
        run("cmake", "--install", "build-aarch64", "--prefix", folder)
    return [*QEMU, folder / "bin/pumice"]


@pytest.mark.parametrize("make", [convolutional_net, transformer])
def test_a_model_runs_on_arm64_lavapipe(arm_command, make, tmp_path):
    module, x = make()
    np.save(tmp_path / "x.npy", x)
    files = ["--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy"]
    run(*arm_command, "run", export_file(module, x), *files)
    assert_same(np.load(tmp_path / "y.npy"), module(x).detach())


@pytest.mark.parametrize("make", [convolutional_net, transformer])
def test_a_model_loads_on_malis_compiler(arm_command, make):
    variables = {"PUMICE_MALI": "1", "PUMICE_LOG_PIPELINES": "1", "PUMICE_CACHE_DIR": os.devnull}
    flags = [export_file(*make()), "--precision", "fp16"]
    output = run(*arm_command, "check", *flags, env=os.environ | variables)
    print(output)
    # A shader that the driver refuses is only a warning, and the model falls to a lower tier.
    assert "Mali-G610" in output and "using tier" not in output
    assert re.search(r'^pipeline {"name": "direct_gemm', output, re.MULTILINE)


def passing(report):
    suites = json.loads(report.read_text())["testsuites"]
    tests = [test for suite in suites for test in suite["testsuite"]]
    return [f"{test['classname']}.{test['name']}" for test in tests if "failures" not in test]


def test_device_free_tests_pass_under_qemu(tmp_path):
    cross_build("aarch64", "pumice_tests")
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
    print(run(*QEMU, "pumice_tests", *flags, f"--gtest_filter={':'.join(device_free)}"))
    assert passing(report) == device_free and len(device_free) >= 50


def test_macos_links_and_exports_only_the_public_api():
    build, programs = cross_build("macos"), ENVIRONMENT / "macos/tools/bin"
    for binary in [build / "bin/pumice", build / "lib/libpumice.dylib"]:
        assert "ARM64" in run(programs / "llvm-objdump", "--macho", "--private-header", binary)

    def exports(*command):
        lines = run(*command, "--demangle", "--defined-only").splitlines()
        # The two C++ libraries name their types differently.
        return {re.match(r"_?([^(\[]*)", line[19:])[1] for line in lines}

    on_linux = exports(programs / "llvm-nm", "--dynamic", "build/lib/libpumice.so")
    on_macos = exports(programs / "llvm-nm", "--extern-only", build / "lib/libpumice.dylib")
    # On Apple's processors, exceptions are told apart by name, and their types are not exported.
    assert {name for name in on_linux if " for " not in name} <= on_macos
    assert all(re.match(r"([a-z ]+ for )?pumice(_|::)", name) for name in on_macos)


def test_what_moltenvk_is_given_translates_to_metal(varied, tmp_path):
    shaders = json.loads(run("pumice", "shaders", "--json", "-o", tmp_path / "templates"))
    for precision in ["model", "fast"]:
        flags = ["--limits", "minimum", "--tier", "subgroup", "--precision", precision, "--json"]
        shaders += json.loads(run("pumice", "shaders", varied, *flags, "-o", tmp_path / precision))
    # It is given no cooperative matrices.
    files = [each["spirv"] for each in shaders if each["tier"] in ("baseline", "subgroup")]
    run(CROSS, "macos", "run", "spirv-cross", "--revision")
    program = ENVIRONMENT / "macos/spirv-cross/usr/bin/spirv-cross"

    def translate(file):
        metal = run(program, file, "--msl", "--msl-version", "30000")
        # An instruction that it does not know becomes a comment.
        assert "kernel void main0" in metal and "unimplemented" not in metal, file

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(translate, files))
    print(len(files), "shaders")
    assert len(files) > 200


@pytest.fixture
def android(tmp_path):
    """Flags that stand in for the NDK."""
    (tmp_path / "android").mkdir()
    for name, text in ANDROID_HEADERS.items():
        (tmp_path / "android" / name).write_text("#pragma once" + text)
    return [*FLAGS, "-isystem", tmp_path, "-o", tmp_path / "probe", tmp_path / "probe.cpp"]


def test_androids_branches_against_the_headers_of_linux(android, tmp_path):
    (tmp_path / "probe.cpp").write_text(PROBE)
    run(os.environ["CXX"], "-D__ANDROID__", *android, "src/platform/system.cpp", "-ldl")
    output = run(tmp_path / "probe", env={"TMPDIR": "/app"})
    assert output == "/app/pumice\nlogcat 4 pumice: 100% of a line\n"


def test_the_manuals_asset_loads(android, tmp_path):
    count = "load_asset({}, argv[1], argv[2]).inputs().size()"
    main = f'int main(int, char** argv) {{ std::printf("%zu", {count}); }}'
    (tmp_path / "probe.cpp").write_text(example("docs/android.md", "cpp") + main)
    library = ROOT / "build/lib"
    linked = [f"-L{library}", "-lpumice", f"-Wl,-rpath,{library},-rpath-link,{ENVIRONMENT}/lib"]
    run(os.environ["CXX"], *android, *linked)
    assert run(tmp_path / "probe", "tests/data/counter.pt2", tmp_path / "cache") == "3"
    assert list((tmp_path / "cache").iterdir())


def test_the_github_workflows():
    run(tools("actionlint", "actionlint") / "actionlint", *ROOT.glob(".github/workflows/*.yml"))
    workflow = ROOT / ".github/workflows/ci.yml"
    commands = [line.split("run: ")[1] for line in workflow.open() if "run: " in line]
    assert all(command.startswith("./dev ") for command in commands)
    assert {line for line in (ROOT / ".ci/run").open() if line.startswith("./dev")} <= set(commands)
