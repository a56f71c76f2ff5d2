"""Checks that the code keeps to the table of folders in docs/architecture.md."""

import re
from collections.abc import Iterator
from pathlib import Path

SOURCES = {".c", ".h", ".cpp", ".hpp", ".inc"}
# What only one folder may mention, whatever else a folder may use.
CONFINED = {
    "src/gpu": r"#\s*include <(vulkan/|vk_mem_alloc)",
    "src/shader": r"#\s*include <glslang/",
    "src/platform": r"#\s*include <(windows\.h|unistd\.h|dlfcn\.h|fcntl\.h|pthread\.h|sys/)"
    r"|#\s*(el)?if.*\b(_WIN32|__APPLE__|__ANDROID__|__linux__)\b",
}
# It marks exports, which each system does in its own way.
UNCONFINED = "include/pumice/api.hpp"


def read_table(page: str) -> dict[str, list[str]]:
    """For each folder, the folders and single headers that it may include."""
    rows = re.search(r"^\| Folder \|.*\n\|[-|]+\n((?:\|.*\n)+)", page, re.MULTILINE)
    if rows is None:
        raise ValueError("docs/architecture.md has no table of folders")
    allowed: dict[str, list[str]] = {}
    for row in rows[1].splitlines():
        folders, *_, cell = row.strip("| ").split(" | ")
        uses = ["include/pumice"]
        for name in cell.replace("`", "").split(", "):
            if name == "all above":
                uses += allowed
            elif name not in ("nothing", "the API"):
                uses.append(f"src/{name}")
        for folder in re.findall(r"`(.+?)`", folders):
            allowed[folder] = [folder, *uses]
    return allowed


def resolve(root: Path, file: Path, name: str) -> Path | None:
    """The project's own file that an #include names, if it is one."""
    for folder in [file.parent, root / "include", root / "src"]:
        if (folder / name).is_file():
            return (folder / name).resolve().relative_to(root.resolve())
    return None


def faults_of_file(root: Path, file: Path, uses: list[str]) -> Iterator[str]:
    path = file.relative_to(root)
    for number, line in enumerate(file.read_text().splitlines(), 1):
        for folder, pattern in CONFINED.items():
            if re.match(pattern, line) and not any(map(path.is_relative_to, [folder, UNCONFINED])):
                yield f"{path}:{number}: only {folder} may have `{line}`"
        if not (include := re.match(r'#\s*include ([<"])(.+?)[>"]', line)):
            continue
        header = resolve(root, file, include[2])
        if header and not any(map(header.is_relative_to, uses)):
            yield f"{path}:{number}: {uses[0]} may not use {header}"
        if not header and path.is_relative_to("include") and "/" in include[2]:
            yield f"{path}:{number}: a public header may not use {include[2]}"


def faults(root: Path) -> Iterator[str]:
    allowed = read_table((root / "docs/architecture.md").read_text())
    for top in ["include", "src", "cli", "python", "examples"]:
        for file in sorted(path for path in (root / top).rglob("*") if path.suffix in SOURCES):
            path = file.relative_to(root)
            if folder := next(filter(path.is_relative_to, allowed), None):
                yield from faults_of_file(root, file, allowed[folder])
            else:
                yield f"{path}: its folder is not in the table of docs/architecture.md"
