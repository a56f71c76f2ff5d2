"""Has Clang read the code that meets the system or a path as for Windows, with MinGW's headers.

Only that code differs there, as the lint for MSVC keeps `long` out of the rest. This takes a
fraction of the time of a build, which `./dev test --windows` makes and runs.
"""

import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".env"
MINGW = ENVIRONMENT / "windows/tools"
TRIPLE = "x86_64-w64-mingw32"
# Most units include these, and they take most of the time.
COMMON_HEADERS = """algorithm filesystem functional future map memory mutex numeric optional set
span unordered_map variant fmt/ranges.h nlohmann/json.hpp"""


def differs(sources: list[Path]) -> bool:
    # The Python extension would need a Python for Windows, and the upscaler a Vulkan loader.
    return any(
        re.search(r"filesystem|fs::|platform[/:]|\bmain\(", path.read_text())
        for path in sources
        if path.is_relative_to(ROOT / "src") or path.parent in (ROOT / "cli", ROOT / "examples")
    )


def header_flags() -> list[str]:
    (library,) = MINGW.glob(f"lib/gcc/{TRIPLE}/*/include/c++")
    flags = [f"-stdlib++-isystem{folder}" for folder in [library, library / TRIPLE]]
    last = [MINGW / TRIPLE / "sysroot/usr/include", *ENVIRONMENT.glob("include/vma")]
    flags += [f"-idirafter{folder}" for folder in [*last, ENVIRONMENT / "include"]]
    return [*flags, "-nostdlibinc", "-isystem", "build/generated", "-I.", "-Iinclude", "-Isrc"]


def compiles(units: list[Path]) -> bool:
    subprocess.run([ROOT / "scripts/cross.sh", "windows", "install"], check=True)
    common = ["clang-22", f"--target={TRIPLE}", *header_flags(), "-Wall", "-Wextra", "-Werror"]
    common += ["-Wno-missing-field-initializers", "-DPUMICE_BUILDING", "-DPUMICE_GLSLANG"]
    common += ['-DPUMICE_VERSION=""', "-Wno-unused-command-line-argument"]
    with tempfile.TemporaryDirectory() as folder:
        header = Path(folder, "common.hpp")
        header.write_text("".join(f"#include <{name}>\n" for name in COMMON_HEADERS.split()))
        precompile = ["-std=c++20", "-fpch-instantiate-templates", f"{header}", f"-o{header}.pch"]
        subprocess.run([*common, *precompile], cwd=ROOT, check=True)

        def check(unit: Path) -> bool:
            cpp = ["-std=c++20", "-include-pch", f"{header}.pch"]
            language = ["-std=c99"] if unit.suffix == ".c" else cpp
            command = [*common, *language, "-fsyntax-only", str(unit)]
            return subprocess.run(command, cwd=ROOT).returncode == 0

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return all(list(pool.map(check, units)))
