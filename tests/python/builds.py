"""Other builds of the project, in folders that last, so that a second run is quick."""

import contextlib
import fcntl
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ENVIRONMENT = ROOT / ".env"
CROSS = ROOT / "scripts/cross.sh"

needs_environment = pytest.mark.skipif(
    not (ROOT / "build/CMakeCache.txt").exists(), reason="needs the environment of ./dev"
)


def run(*command, status=0, cwd=ROOT, env=None):
    """Returns standard output and standard error together."""
    done = subprocess.run(
        command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == status, done.stdout[-6000:]
    return done.stdout


def outside(**variables):
    """The environment variables of a shell that has not been through ./dev, but for the driver."""
    dropped = ["PYTHONPATH", "CC", "CXX", "PUMICE_VALIDATE", "VK_ADD_LAYER_PATH"]
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    ours = {(ROOT / "build/bin").resolve(), (ENVIRONMENT / "bin").resolve()}
    path = [entry for entry in os.get_exec_path() if Path(entry).resolve() not in ours]
    return kept | {"PATH": os.pathsep.join(path)} | {k: str(v) for k, v in variables.items()}


def with_loader(folder, **variables):
    """The same with a Vulkan loader and a driver, as a user's system has them."""
    # lavapipe needs a newer C++ library than the system may have, and a process has only one.
    for name in ["libvulkan.so.1", "libstdc++.so.6"]:
        if not (folder / name).exists():
            (folder / name).symlink_to(Path(sys.prefix) / "lib" / name)
    return outside(LD_LIBRARY_PATH=folder, **variables)


@contextlib.contextmanager
def turn():
    """Tests run side by side, but a build takes every core."""
    with open(ROOT / "build/builds.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def build(name, *options, target="all"):
    """Returns the build folder."""
    # As deep as build/, so that ccache serves both with the same objects.
    folder = ROOT / f"build-{name}"
    options += (f"-DCMAKE_PREFIX_PATH={ENVIRONMENT}", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache")
    with turn():
        if not (folder / "build.ninja").exists():
            run("cmake", "-B", folder, "-G", "Ninja", "-DPUMICE_PYTHON=OFF", *options)
        run("cmake", "--build", folder, "--target", target, "--parallel", str(os.cpu_count()))
    return folder


def build_without_glslang():
    return build("lean", "-DPUMICE_GLSLANG=OFF", "-DPUMICE_TOKENIZER=OFF", "-DPUMICE_TESTS=OFF")


def tools(name, *specs):
    """Programs that only the slow tests need, in an environment of their own."""
    folder = ENVIRONMENT / "tools" / name
    stamp = folder / " ".join(specs)
    with turn():
        if not stamp.exists():
            run(ROOT / "scripts/conda.sh", folder, *specs)
            stamp.touch()
    return folder / "bin"


def dynamic(binary, tag):
    """The values of one kind of entry in an ELF file's dynamic section."""
    listing = run(os.environ["CXX"].removesuffix("g++") + "readelf", "--dynamic", binary)
    return re.findall(rf"\({tag}\).*\[(.*)\]", listing)
