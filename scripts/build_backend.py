"""Builds the wheel for pip: scikit-build-core, after seeing to the C++ dependencies.

CMake takes those of the system or of vcpkg, and downloads the sources of the rest. Where that fails
on Linux, as without a compiler, all come from conda-forge into .env, as with ./dev.
PUMICE_DEPENDENCIES=system forbids both downloads, and =environment goes straight to conda-forge.
"""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any, NoReturn

from scikit_build_core import build as scikit
from scikit_build_core.build import build_sdist as build_sdist
from scikit_build_core.build import get_requires_for_build_sdist as get_requires_for_build_sdist
from scikit_build_core.build import (
    prepare_metadata_for_build_wheel as prepare_metadata_for_build_wheel,
)

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".env"
OFFLINE = {"PUMICE_FETCH": "OFF"}
# Those of environment.yml that a wheel needs. pip supplies CMake, Ninja and nanobind.
PACKAGES = {
    "gxx_linux-64",
    "sysroot_linux-64",
    "glslang",
    "libvulkan-headers",
    "vulkan-memory-allocator",
    "nlohmann_json",
    "flatbuffers",
    "libdeflate",
    "pcre2",
    "libutf8proc",
    "cli11",
    "fmt",
}


def chosen_source() -> str | None:
    chosen = os.environ.get("PUMICE_DEPENDENCIES") or None
    if chosen not in (None, "system", "environment"):
        sys.exit(f"PUMICE_DEPENDENCIES must be system or environment, not '{chosen}'")
    return chosen


def may_use_conda() -> bool:
    return sys.platform == "linux" and chosen_source() != "system" and bool(shutil.which("bash"))


def lacking(settings: dict[str, str], definitions: dict[str, str]) -> str | None:
    """What CMake does not find with these environment variables and options."""
    options = [f"-DPUMICE_{part}=OFF" for part in ["PYTHON", "EXAMPLES", "TESTS"]]
    options += [f"-D{name}={value}" for name, value in definitions.items()]
    options += shlex.split(os.environ.get("CMAKE_ARGS", ""))
    if shutil.which("ninja"):
        options.append("-GNinja")
    with tempfile.TemporaryDirectory() as folder:
        command = ["cmake", "-S", str(ROOT), "-B", folder, *options]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    named = re.search(r"Pumice needs these, or later versions: (.*)", done.stderr)
    return named[1] if named else "a C++20 compiler that CMake can use"


def environment_settings() -> dict[str, str]:
    tools = f"{ENVIRONMENT.resolve()}/bin/{platform.machine()}-conda-linux-gnu"
    return {"CC": f"{tools}-gcc", "CXX": f"{tools}-g++", "CMAKE_PREFIX_PATH": str(ENVIRONMENT)}


def install_environment() -> str | None:
    """Returns the cause if it fails."""
    entries = re.findall(r"^  - (([\w-]+).*)", (ROOT / "environment.yml").read_text(), re.MULTILINE)
    specs = [spec for spec, name in entries if name in PACKAGES]
    if platform.machine() != "x86_64":
        specs = [spec.replace("linux-64", f"linux-{platform.machine()}") for spec in specs]
    # The script's python3 must be this one, for which pip has installed py-rattler.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = ["bash", str(ROOT / "scripts/conda.sh"), str(ENVIRONMENT), *specs]
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    return (done.stderr.strip().splitlines() or ["no cause was given"])[-1]


def use_environment(missing: str) -> None:
    settings = environment_settings()
    if lacking(settings, OFFLINE):
        print(f"Installing from conda-forge into {ENVIRONMENT}, for {missing}", flush=True)
        if cause := install_environment() or lacking(settings, OFFLINE):
            sys.exit(f"Pumice needs {missing}, and could not get them from conda-forge ({cause})")
    os.environ.update(settings)


def repair(wheel: Path, folder: Path) -> str:
    """Copies the libraries of .env into the wheel, under names that clash with no others."""
    with tempfile.TemporaryDirectory() as staging:
        command = ["auditwheel", "repair", "--wheel-dir", staging, str(wheel)]
        command += ["--strip"] if shutil.which("strip") else []
        subprocess.run([sys.executable, "-m", *command], check=True)
        (repaired,) = Path(staging).iterdir()
        shutil.move(repaired, folder / repaired.name)
    return repaired.name


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    requires: list[str] = scikit.get_requires_for_build_wheel(config_settings)
    if may_use_conda():
        requires += ["auditwheel>=6.4", "patchelf"]
        if not any(map(shutil.which, ["micromamba", "mamba", "conda"])):
            requires.append("py-rattler")
    return requires


def build_editable(*_arguments: Any, **_options: Any) -> NoReturn:
    sys.exit("Pumice has no editable install: leave out -e, or use `./dev exec python` to develop")


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        sys.exit("Pumice needs Python's headers; on Debian or Ubuntu, `apt install python3-dev`")
    # An earlier build may have used another compiler or Python.
    shutil.rmtree(ROOT / "build-wheel", ignore_errors=True)

    def build(folder: str, definitions: dict[str, str]) -> str:
        settings = {f"cmake.define.{name}": value for name, value in definitions.items()}
        return str(
            scikit.build_wheel(folder, settings | (config_settings or {}), metadata_directory)
        )

    online = {"PUMICE_ARCHIVES": (ROOT / "build-archives").as_posix()}
    if not may_use_conda():
        return build(wheel_directory, OFFLINE if chosen_source() == "system" else online)
    missing = "its compiler and libraries" if chosen_source() else lacking({}, online)
    if not missing:
        return build(wheel_directory, online)
    use_environment(missing)
    with tempfile.TemporaryDirectory() as staging:
        return repair(Path(staging, build(staging, OFFLINE)), Path(wheel_directory))
