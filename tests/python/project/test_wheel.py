"""`./dev wheel` and `pip install git+...`, each into a fresh virtual environment."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch

import pumice
from builds import ENVIRONMENT, ROOT, needs_environment, outside, run, turn, with_loader
from harness import export_file

pytestmark = [pytest.mark.slow, needs_environment]

USE = """
import importlib, pkgutil, sys, numpy as np, pumice
for part in pkgutil.iter_modules(pumice.__path__):
    if part.ispkg and not part.name.startswith("_"):
        importlib.import_module(f"pumice.{part.name}")
np.save("y.npy", pumice.load("model.pt2")(np.load("x.npy")))
np.save("z.npy", pumice.load("model.pte")(np.load("x.npy")))
assert "torch" not in sys.modules and pumice.__file__.startswith(sys.prefix)
"""


@pytest.fixture
def folder(tmp_path, pte):
    """Holds a model in both formats, an input, and PyTorch's output."""
    module, x = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU()), torch.randn(2, 3)
    shutil.copy(export_file(module, x), tmp_path / "model.pt2")
    pte.export(module, (x,), tmp_path / "model.pte", vulkan=False)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "expected.npy", module(x).detach())
    return tmp_path


def make_environment(folder, python):
    if subprocess.run([python, "-m", "venv", folder / "venv"], env=outside()).returncode != 0:
        pytest.skip(f"{python} cannot make a virtual environment")
    return folder / "venv/bin"


def system_python():
    return shutil.which("python3", path="/usr/bin") or pytest.skip("the system has no Python")


def check_installation(folder, programs):
    listing = json.loads(run(programs / "pip", "list", "--format=json", env=outside()))
    versions = {package["name"]: package["version"] for package in listing}
    assert versions.keys() - {"pip", "setuptools"} == {"pumice", "numpy"}
    assert versions["pumice"] == pumice.__version__

    environment = with_loader(folder)
    run(programs / "python", "-c", USE, cwd=folder, env=environment)
    checks = [ROOT / "tests/wheel/check.py", ROOT / "tests/data"]
    assert "ran a model" in run(programs / "python", *checks, cwd=folder, env=environment)
    command = ["run", "model.pt2", "--input", "x.npy", "--output", "out.npz"]
    run(programs / "pumice", *command, cwd=folder, env=environment)
    outputs = [np.load(folder / "y.npy"), np.load(folder / "z.npy")]
    for output in [*outputs, *np.load(folder / "out.npz").values()]:
        np.testing.assert_allclose(output, np.load(folder / "expected.npy"), rtol=1e-4, atol=1e-5)

    # Here it also has only the system's C++ library.
    no_driver = outside(VK_DRIVER_FILES="absent.json")
    assert "apt install" in run(programs / "pumice", "devices", env=no_driver, status=3)
    output = run(programs / "python", "-c", USE, cwd=folder, env=no_driver, status=1)
    assert "pumice.DeviceError" in output and "apt install" in output


def check_self_contained(folder):
    package = next(folder.glob("venv/lib/*/site-packages/pumice"))
    for binary in [package / "bin/pumice", *package.glob("_core*.so")]:
        for library in re.findall(r"=> (\S+)", run("ldd", binary, env=outside())):
            assert library.startswith((str(folder), "/lib", "/usr/lib")), library


def test_the_wheel(folder):
    with turn():
        run(ROOT / "dev", "wheel", env=outside())
    wheel = max(ROOT.glob("dist/*.whl"), key=lambda path: path.stat().st_mtime)
    print(wheel.name, wheel.stat().st_size)
    assert wheel.stat().st_size < 15_000_000 and "manylinux_2_34" in wheel.name
    names = zipfile.ZipFile(wheel).namelist()
    assert {"pumice/py.typed", "pumice/_core.pyi"} <= set(names)
    assert {
        str(file.relative_to(ROOT / "python")) for file in ROOT.glob("python/pumice/**/*.py")
    } <= set(names)

    programs = make_environment(folder, sys.executable)
    run(programs / "pip", "install", wheel, env=outside())
    check_installation(folder, programs)
    check_self_contained(folder)
    (folder / "typed.py").write_text("import pumice\nreveal_type(pumice.load('m').stats.pipelines)")
    typed = ["mypy", "--python-executable", programs / "python", "typed.py"]
    assert re.search(
        r'type is "(builtins\.)?int"', run(sys.executable, "-m", *typed, cwd=folder, env=outside())
    )


def install_from_git(folder, status=0, **variables):
    """Installs the last commit with the system's Python, and returns what pip said."""
    programs = make_environment(folder, system_python())
    # pip clones into a folder of a new name, which ccache is told to look past.
    (folder / "pip").mkdir()
    variables |= {"TMPDIR": folder / "pip", "CCACHE_BASEDIR": folder / "pip"}
    variables["CMAKE_CXX_COMPILER_LAUNCHER"] = ENVIRONMENT / "bin/ccache"
    variables["CMAKE_BUILD_PARALLEL_LEVEL"] = os.cpu_count()
    # With no sources to be had, what the system lacks comes from conda-forge.
    variables["CMAKE_ARGS"] = f"-DPUMICE_MIRROR=file://{folder} {variables.get('CMAKE_ARGS', '')}"
    command = ["install", "--verbose", "--no-cache-dir", f"git+file://{ROOT}"]
    with turn():
        return run(programs / "pip", *command, cwd=folder, env=outside(**variables), status=status)


def test_pip_sets_up_what_the_system_lacks_and_gcc_has_no_warning(folder):
    output = install_from_git(folder)
    assert "Building CXX object" in output and not re.search(r"\d+:\d+: warning:", output)
    check_installation(folder, folder / "venv/bin")
    if "Installing from conda-forge" not in output:
        pytest.skip("this system lacks nothing")
    check_self_contained(folder)


def test_pip_names_what_is_missing_when_it_can_get_nothing(tmp_path):
    client = tmp_path / "micromamba"
    client.write_text("#!/bin/sh\necho 'no network' >&2; exit 1\n")
    client.chmod(0o755)
    hidden = "-DCMAKE_DISABLE_FIND_PACKAGE_glslang=ON"
    path = f"{tmp_path}:{outside()['PATH']}"
    output = install_from_git(tmp_path, status=1, PATH=path, CMAKE_ARGS=hidden)
    assert re.search(r"Pumice needs .*(glslang 15|compiler).* conda-forge \(no network\)\n", output)


def test_pip_takes_the_packages_that_are_there(folder):
    # A clone whose .env links to ours lets ccache see the same paths as in ./dev's build.
    clone = folder / "clone"
    run("git", "clone", "--quiet", ROOT, clone)
    (clone / ".env").symlink_to(ENVIRONMENT.resolve())
    variables = {name: os.environ[name] for name in ["CC", "CXX"]}
    variables["CMAKE_ARGS"] = f"-DPUMICE_MIRROR=file://{folder}"
    variables |= {"CMAKE_PREFIX_PATH": clone / ".env", "CCACHE_BASEDIR": clone}
    variables["CMAKE_CXX_COMPILER_LAUNCHER"] = ENVIRONMENT / "bin/ccache"
    # Another CMake would put the flags in another order.
    variables["CMAKE_EXECUTABLE"] = ENVIRONMENT / "bin/cmake"
    programs = make_environment(folder, system_python())
    with turn():
        output = run(programs / "pip", "install", "--verbose", clone, env=outside(**variables))
    assert "conda-forge" not in output and "auditwheel.main_repair" not in output
    check_installation(folder, programs)


def test_conda_packages_without_a_conda_client(tmp_path):
    programs = make_environment(tmp_path, system_python())
    if any(shutil.which(name, path="/usr/bin:/bin") for name in ["micromamba", "mamba", "conda"]):
        pytest.skip("the system has a conda client")
    environment = outside(PATH=f"{programs}:/usr/bin:/bin")
    for spec in ["libdeflate=1.*=h*", "nlohmann_json>=3"]:
        run(ROOT / "scripts/conda.sh", tmp_path / "env", spec, env=environment)
    assert (tmp_path / "env/include/libdeflate.h").exists()
    assert (tmp_path / "env/include/nlohmann/json.hpp").exists()
