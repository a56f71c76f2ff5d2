"""How CMake comes by the dependencies. The archives here are local files."""

import hashlib
import json
import re
import subprocess
import tarfile

import pytest

from builds import ENVIRONMENT, ROOT, needs_environment, run

pytestmark = needs_environment


def complaint(folder, *options):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ["fmt", "glslang"]]
    command = ["cmake", "-G", "Ninja", "-B", folder / "build", "-DPUMICE_PYTHON=OFF", *hidden]
    done = subprocess.run([*command, *options], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1
    return re.search("Pumice needs these, or later versions: (.*)", done.stderr)[1]


def test_what_is_missing_is_named_in_one_line(tmp_path):
    mirror = f"-DPUMICE_MIRROR=file://{tmp_path}"
    assert complaint(tmp_path, mirror, "-DPUMICE_FETCH=OFF") == "fmt 10, glslang 15"
    line = complaint(tmp_path, "-DPUMICE_FETCH=ON")
    archive = re.match(r"fmt 10, glslang 15; cannot download file://(\S+): \w", line)[1]

    (tmp_path / archive).parent.mkdir(parents=True)
    (tmp_path / archive).write_text("another archive")
    assert complaint(tmp_path).endswith(f"{archive}: its checksum is wrong")
    assert not list(tmp_path.glob("build/_deps/*.tar.gz*"))


def test_an_archive_is_unpacked_and_kept(tmp_path):
    archive = tmp_path / "thing.tar.gz"
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(ROOT / "LICENSE", "thing-1.0/include/thing.h")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(app NONE)
        include(FetchContent)
        include({ROOT}/cmake/sources.cmake)
        pin(Thing thing {hashlib.sha256(archive.read_bytes()).hexdigest()})
        fetch_source(Thing)
        file(READ ${{Thing_source}}/include/thing.h text)""")
    options = [f"-DPUMICE_MIRROR=file://{tmp_path}", f"-DPUMICE_ARCHIVES={tmp_path}/kept"]
    run("cmake", "-G", "Ninja", "-B", "first", *options, cwd=tmp_path)
    archive.unlink()
    run("cmake", "-G", "Ninja", "-B", "second", *options, cwd=tmp_path)


def test_every_dependency_is_pinned_and_in_the_manifest_of_vcpkg():
    def plain(names):
        return {re.sub("[-_]", "", name.lower()) for name in names}

    needed = re.findall(r"^ *need\((\w+) \d", (ROOT / "cmake/dependencies.cmake").read_text(), re.M)
    pinned = re.findall(r"^pin\((\w+) ", (ROOT / "cmake/sources.cmake").read_text(), re.M)
    manifest = json.loads((ROOT / "vcpkg.json").read_text())
    ports = [
        port if isinstance(port, str) else port["name"]
        for part in [manifest, *manifest["features"].values()]
        for port in part["dependencies"]
    ]
    assert plain(needed) - {"nanobind"} == plain(pinned) == plain(ports)


def test_a_package_that_is_too_old_leaves_no_targets_in_the_way(tmp_path):
    old = tmp_path / "lib/cmake/CLI11"
    old.mkdir(parents=True)
    (old / "CLI11Config.cmake").write_text('message(FATAL_ERROR "the old one was loaded")')
    (old / "CLI11ConfigVersion.cmake").write_text('set(PACKAGE_VERSION "2.1.0")')
    options = [f"-DCMAKE_PREFIX_PATH={tmp_path};{ENVIRONMENT}", "-DPUMICE_FETCH=OFF"]
    assert complaint(tmp_path, *options) == "fmt 10, glslang 15"


@pytest.mark.parametrize("preset", ["release", "vcpkg", "android"])
def test_cmake_reads_the_preset(preset):
    assert f'"{preset}"' in run("cmake", "--list-presets=build")
