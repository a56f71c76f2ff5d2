"""`./dev lint`: runs every checker, or those named as arguments, and fails if any does."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import windows_check
from folders import faults
from msvc import faults_of_shader, faults_of_source

ROOT = Path(__file__).resolve().parents[1]
CPP_FOLDERS = ["include", "src", "cli", "python", "delegate", "examples", "tests"]
# These have code for other compilers alone, behind an #if.
NOT_FOR_MSVC = {"api.hpp", "older_libstdcxx.cpp"}


@cache
def cpp_files(pattern: str) -> list[Path]:
    paths = (path for folder in CPP_FOLDERS for path in (ROOT / folder).rglob(pattern))
    # A release's programs never change, whatever a newer checker thinks of them.
    return sorted(path for path in paths if not path.is_relative_to(ROOT / "tests/release"))


def passes(*command: str | Path) -> bool:
    return subprocess.run(command, cwd=ROOT).returncode == 0


def clang_format() -> bool:
    return passes(
        "clang-format", "--dry-run", "--Werror", *cpp_files("*.[ch]pp"), *cpp_files("*.[ch]")
    )


def gcc_headers() -> list[str]:
    """Flags that show Clang the C and C++ libraries of the environment's GCC."""
    command = [os.environ["CXX"], "-print-sysroot"]
    sysroot = subprocess.check_output(command, text=True).strip()
    flags = [f"--sysroot={sysroot}", f"--gcc-toolchain={sys.prefix}"]
    return [f"--extra-arg={flag}" for flag in flags]


def write_compile_commands(folder: Path) -> list[Path]:
    """The build's own, without the precompiled header, which only GCC can read.

    Returns the files that they compile, most of which include the sources of a whole folder.
    """
    commands = (ROOT / "build" / "compile_commands.json").read_text()
    without = re.sub(r" -include \S*cmake_pch\.hxx", "", commands)
    (folder / "compile_commands.json").write_text(without)
    return sorted({Path(command["file"]) for command in json.loads(without)})


def sources_of(unit: Path) -> list[Path]:
    """The project's C++ files among a compiled file and those that it includes whole."""
    included = re.findall(r'^#include "(.+\.cpp)"', unit.read_text(), re.MULTILINE)
    paths = [unit, *(ROOT / name for name in included)]
    return [path for path in paths if path in cpp_files("*.cpp")]


def clang_tidy() -> bool:
    # A folder that passed is not checked again until it, a header or the checks change.
    passed = ROOT / "build" / "tidy"
    passed.mkdir(exist_ok=True)
    units = {unit: sources_of(unit) for unit in write_compile_commands(passed)}
    unbuilt = set(cpp_files("*.cpp")).difference(*units.values())
    # The environment lacks the headers of ExecuTorch 1.6.
    units |= {path: [path] for path in unbuilt if "#include <executorch/" not in path.read_text()}
    included = [*cpp_files("*.h*"), *cpp_files("*.inc"), *cpp_files("*.fbs")]
    common = b"".join(path.read_bytes() for path in [ROOT / ".clang-tidy", *included])
    command = ["clang-tidy", "--quiet", "-p", str(passed), *gcc_headers()]

    def check(unit: Path) -> bool:
        text = b"".join(path.read_bytes() for path in units[unit])
        stamp = passed / hashlib.sha256(common + text).hexdigest()
        if not stamp.exists():
            result = subprocess.run([*command, unit], capture_output=True, text=True)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
                return False
            stamp.touch()
        return True

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, [unit for unit, sources in units.items() if sources]))
    return all(results)


def report(found: list[str]) -> bool:
    print(*found, sep="\n", end="\n" if found else "")
    return not found


def folders() -> bool:
    return report(list(faults(ROOT)))


def msvc() -> bool:
    sources = [*cpp_files("*.[ch]pp"), *cpp_files("*.[ch]"), *cpp_files("*.inc")]
    checks = [(path, faults_of_source) for path in sources if path.name not in NOT_FOR_MSVC]
    checks += [(path, faults_of_shader) for path in ROOT.glob("src/**/*.glsl")]
    return report(
        [
            f"{path.relative_to(ROOT)}:{line}: {fault}"
            for path, check in checks
            for line, fault in check(path.read_text())
        ]
    )


def windows() -> bool:
    commands = json.loads((ROOT / "build" / "compile_commands.json").read_text())
    units = sorted({Path(command["file"]) for command in commands})
    sources = {unit: [unit] if unit.suffix == ".c" else sources_of(unit) for unit in units}
    return windows_check.compiles([unit for unit in units if windows_check.differs(sources[unit])])


def ruff() -> bool:
    return passes("ruff", "check", "--quiet") & passes("ruff", "format", "--check", "--quiet")


def mypy() -> bool:
    return passes("mypy", "--no-error-summary")


CHECKERS: dict[str, Callable[[], bool]] = {
    "clang-format": clang_format,
    "ruff": ruff,
    "mypy": mypy,
    "folders": folders,
    "msvc": msvc,
    "windows": windows,
    "clang-tidy": clang_tidy,
}


def main(names: list[str]) -> int:
    if set(names) - set(CHECKERS):
        print(f"usage: ./dev lint [{'] ['.join(CHECKERS)}]", file=sys.stderr)
        return 2
    failed = False
    for name in names or CHECKERS:
        clean = CHECKERS[name]()
        print(f"{name}: {'clean' if clean else 'FAILED'}", flush=True)
        failed |= not clean
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
