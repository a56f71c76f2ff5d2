"""`cmake --install`, and the projects of docs/cpp.md built against what it writes."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pumice
from builds import ROOT, build, dynamic, needs_environment, outside, run, with_loader
from harness import export_file
from manual import example

pytestmark = needs_environment
PAGE = "docs/cpp.md"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A user's folder, to which an installation was moved."""
    first, home = tmp_path_factory.mktemp("first"), tmp_path_factory.mktemp("home")
    command = example(PAGE, "sh", "--install").removeprefix("./dev exec ")
    run("bash", "-c", command, env=os.environ | {"HOME": str(first)})
    (first / ".local").rename(home / ".local")
    return home


def symbols(binary, which):
    listing = run(os.environ["CXX"].removesuffix("g++") + "nm", "-DC", which, binary)
    return [line[19:] for line in listing.splitlines()]


@pytest.mark.parametrize(("language", "compiler"), [("cpp", "c++"), ("c", "cc"), ("cpp", "ours")])
def test_a_separate_project_runs_a_model(home, tmp_path, language, compiler):
    environment = outside(HOME=home)
    if compiler == "ours":
        environment |= {"CXX": os.environ["CXX"], "PATH": os.environ["PATH"]}
        environment["CMAKE_GENERATOR"] = "Ninja"
    elif not all(shutil.which(name, path=environment["PATH"]) for name in [compiler, "cmake"]):
        pytest.skip(f"the system has no {compiler} or no cmake")
    project = example(PAGE, "cmake")
    if language == "c":
        project = project.replace("CXX", "C").replace("app.cpp", "app.c")
    (tmp_path / "CMakeLists.txt").write_text(project)
    (tmp_path / f"app.{language}").write_text(example(PAGE, language))
    module = torch.nn.Linear(3, 4)
    shutil.copy(export_file(module, torch.randn(2, 3)), tmp_path / "model.pt2")

    *steps, call = example(PAGE, "sh", "--build").splitlines()
    run("bash", "-ec", "\n".join(steps), cwd=tmp_path, env=environment)
    output = run(*call.split(), cwd=tmp_path, env=with_loader(tmp_path))
    expected = module(torch.arange(6.0).reshape(2, 3)).detach().flatten()
    np.testing.assert_allclose(np.array(output.split(), float), expected, rtol=4e-3, atol=4e-3)
    # With the system's own C++ library, an error crosses from Pumice into the program.
    assert "absent.pt2" in run("build/app", "absent.pt2", cwd=tmp_path, env=outside(), status=1)


@pytest.mark.slow
def test_a_project_in_c_links_the_static_library(tmp_path):
    static = build("static", "-DPUMICE_STATIC=ON", "-DPUMICE_TESTS=OFF")
    run("cmake", "--install", static, "--prefix", tmp_path / "prefix")
    assert [file.name for file in tmp_path.glob("prefix/lib/libpumice*")] == ["libpumice.a"]
    project = example(PAGE, "cmake").replace("CXX", "C").replace("app.cpp", "app.c")
    (tmp_path / "CMakeLists.txt").write_text(project)
    shutil.copy(ROOT / "examples/run_model.c", tmp_path / "app.c")
    found = f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix"
    run("cmake", "-B", "build", "-G", "Ninja", found, cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert not any("pumice" in name for name in dynamic(tmp_path / "build/app", "NEEDED"))

    module, x = torch.nn.Linear(3, 4), torch.arange(6.0).reshape(2, 3)
    output = np.array(run(tmp_path / "build/app", export_file(module, x)).split(), float)
    np.testing.assert_allclose(output, module(x).detach().flatten(), rtol=1e-4, atol=1e-4)


def test_nothing_refers_to_the_checkout(home):
    prefix = home / ".local"
    for binary in [prefix / "bin/pumice", prefix / "lib/libpumice.so"]:
        paths = dynamic(binary, "RPATH") + dynamic(binary, "RUNPATH")
        assert re.fullmatch(r"\$ORIGIN/[./a-z]*pumice", *paths)
    for file in prefix.glob("lib/cmake/pumice/*"):
        assert str(ROOT) not in file.read_text()
    run(prefix / "bin/pumice", "--version", env=outside())


def test_no_built_binary_looks_for_libraries_in_the_current_folder():
    build = Path(shutil.which("pumice")).parents[1]
    binaries = [*build.glob("bin/*"), build / "lib/libpumice.so", Path(pumice._core.__file__)]
    for binary in binaries:
        for paths in dynamic(binary, "RPATH") + dynamic(binary, "RUNPATH"):
            assert all(path.startswith(("/", "$ORIGIN")) for path in paths.split(":")), binary


def test_only_the_public_api_is_exported(home):
    headers = "".join(file.read_text() for file in (home / ".local/include/pumice").iterdir())
    exported = symbols(home / ".local/lib/libpumice.so", "--defined-only")
    for symbol in exported:
        name = re.fullmatch(
            r"(?:[a-z ]+ for )?(?:pumice::(?:(\w+)::)?(~?\w+)|(pumice_\w+)).*", symbol
        )
        assert name, symbol
        assert name[1] is None or re.search(rf"PUMICE_API {name[1]} ", headers), symbol
        assert re.search(rf"\b{name[2] or name[3]}(\(| :)", headers), symbol
    assert set(re.findall(r"PUMICE_API .*?\b(pumice_\w+)\(", headers)) <= set(exported)


def test_the_library_leaves_the_exit_of_forks_alone(home):
    needed = " ".join(symbols(home / ".local/lib/libpumice.so", "--undefined-only"))
    assert "dlopen" in needed and not re.search(r"\b(on_exit|_exit)@", needed)


def test_the_vulkan_header_is_c99(home):
    header, flags = home / ".local/include/pumice/vulkan.h", ["-std=c99", "-Wall", "-Werror"]
    folders = [f"-I{home}/.local/include", f"-I{sys.prefix}/include"]
    run(os.environ["CC"], *flags, *folders, "-fsyntax-only", "-include", header, "-xc", os.devnull)


def test_it_needs_no_more_than_glibc_2_28_and_the_library_of_gcc_11(home):
    binaries = [*home.glob(".local/bin/*"), *home.glob(".local/**/*.so*")]
    needed = " ".join(name for file in binaries for name in symbols(file, "--undefined-only"))
    for family, newest in [("GLIBC_2", 28), ("GLIBCXX_3.4", 29), ("CXXABI_1.3", 13)]:
        assert max(map(int, re.findall(rf"@{family}\.(\d+)", needed))) <= newest, family


@pytest.mark.slow
def test_the_bundle_for_a_machine_without_a_network(tmp_path):
    run(sys.executable, "scripts/bundle.py", "pumice")
    run(sys.executable, "-m", "tarfile", "-e", "dist/pumice.tar.xz", tmp_path)
    script = f"source {tmp_path}/pumice/activate && command -v pumice && pumice check $0"
    output = run("bash", "-c", script, "tests/data/counter.pt2", env=outside())
    assert output.startswith(f"{tmp_path}/pumice/bin/pumice")
