"""Checks that the code keeps to the table of folders in docs/architecture.md."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

SOURCES = {".c", ".h", ".cpp", ".hpp", ".inc"}
# What only one folder may mention, whatever else a folder may use.
CONFINED = {
    "src/gpu": r"#\s*include <(vulkan/|vk_mem_alloc)",
    "src/shader": r"#\s*include <glslang/",
    "src/text": r"#\s*include <(pcre2|utf8proc)",
    "src/platform": r"#\s*include <(windows\.h|unistd\.h|dlfcn\.h|fcntl\.h|pthread\.h|sys/)"
    r"|#\s*(el)?if.*\b(_WIN32|__APPLE__|__ANDROID__|__linux__)\b",
}
# Where else the same may stand. Each system marks exports and pipes bytes in its own way, and an
# application that embeds Pumice has a device of its own.
ALSO_IN = {
    "src/gpu": ["include/pumice/vulkan.h", "examples"],
    "src/platform": ["include/pumice/api.hpp", "examples/denoise.cpp"],
}
# It brings in Vulkan's headers, so the rest of the API and of the code must do without it.
VULKAN_API = Path("include/pumice/vulkan.h")
VULKAN_API_USERS = ["src/gpu", "src/runtime/api", "src/c", "examples"]


@dataclass
class Row:
    """What the files of one folder may include."""

    folder: Path
    # Folders with all that is below them, and single headers.
    trees: list[Path]
    # The folders above this one, without their other sub-folders.
    parents: list[Path]


def read_row(folder: Path, names: list[str], above: dict[Path, Row]) -> Row:
    parent = above.get(folder.parent)
    row = Row(folder, [Path("include/pumice")], [])
    if parent:
        row = Row(folder, [*parent.trees], [parent.folder, *parent.parents])
    for name in names:
        if name == "all above":
            row.trees += above
        elif name not in ("nothing", "the API", "its parent"):
            row.trees.append((parent.folder if parent else Path("src")) / name)
    return row


def read_table(page: str) -> dict[Path, Row]:
    lines = re.search(r"^\| Folder \|.*\n\|[-|]+\n((?:\|.*\n)+)", page, re.MULTILINE)
    if lines is None:
        raise ValueError("docs/architecture.md has no table of folders")
    table: dict[Path, Row] = {}
    for line in lines[1].splitlines():
        folders, *_, cell = line.strip("| ").split(" | ")
        for folder in map(Path, re.findall(r"`(.+?)`", folders)):
            table[folder] = read_row(folder, cell.replace("`", "").split(", "), table)
    return table


def row_of(path: Path, table: dict[Path, Row]) -> Row | None:
    """Where the table lists a folder's sub-folders, it must list them all."""
    folder = next(filter(table.__contains__, path.parents), None)
    if folder is None:
        return None
    divided = any(other.parent == folder for other in table)
    return None if divided and folder != path.parent else table[folder]


def may_use(row: Row, header: Path, table: dict[Path, Row]) -> bool:
    owner = row_of(header, table)
    is_own = owner is not None and owner.folder in [row.folder, *row.parents]
    return is_own or any(map(header.is_relative_to, row.trees))


def resolve(root: Path, file: Path, name: str) -> Path | None:
    """The project's own file that an #include names, if it is one."""
    for folder in [file.parent, root / "include", root / "src"]:
        if (folder / name).is_file():
            return (folder / name).resolve().relative_to(root.resolve())
    return None


def faults_of_file(root: Path, file: Path, row: Row, table: dict[Path, Row]) -> Iterator[str]:
    path = file.relative_to(root)
    for number, line in enumerate(file.read_text().splitlines(), 1):
        for folder, pattern in CONFINED.items():
            allowed = [folder, *ALSO_IN.get(folder, [])]
            if re.match(pattern, line) and not any(map(path.is_relative_to, allowed)):
                yield f"{path}:{number}: only {folder} may have `{line}`"
        if not (include := re.match(r'#\s*include ([<"])(.+?)[>"]', line)):
            continue
        header = resolve(root, file, include[2])
        is_barred = header == VULKAN_API and not any(map(path.is_relative_to, VULKAN_API_USERS))
        if header and (is_barred or not may_use(row, header, table)):
            yield f"{path}:{number}: {row.folder} may not use {header}"
        if (
            not header
            and path.is_relative_to("include")
            and "/" in include[2]
            and path != VULKAN_API
        ):
            yield f"{path}:{number}: a public header may not use {include[2]}"


def faults(root: Path) -> Iterator[str]:
    table = read_table((root / "docs/architecture.md").read_text())
    for top in ["include", "src", "cli", "python", "delegate", "examples"]:
        for file in sorted(path for path in (root / top).rglob("*") if path.suffix in SOURCES):
            path = file.relative_to(root)
            if row := row_of(path, table):
                yield from faults_of_file(root, file, row, table)
            else:
                yield f"{path}: its folder is not in the table of docs/architecture.md"
