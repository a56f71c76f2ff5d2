"""Builds the C and C++ programs of tests/release, and sees that nothing there has changed."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import pytest

from builds import ROOT, dynamic, run

RELEASE = ROOT / "tests/release"


def test_the_programs_and_files_are_unchanged():
    lines = [line.split() for line in (RELEASE / "SHA256SUMS").read_text().splitlines()]
    sums = {(RELEASE / name).resolve(): digest for digest, name in lines}
    present = {x for x in RELEASE.resolve().rglob("*") if x.is_file() and x.suffix != ".pyc"}
    assert [path.name for path in present - sums.keys()] == ["SHA256SUMS"]
    assert {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in sums} == sums


@pytest.mark.skipif("CXX" not in os.environ, reason="needs the compilers of ./dev")
@pytest.mark.parametrize(
    ("compiler", "standard", "source", "headers"),
    [
        # With the release's header, the program is the binary that its users still have.
        pytest.param("CC", "c99", "program.c", RELEASE / "include", id="C ABI"),
        pytest.param("CC", "c99", "program.c", ROOT / "include", id="C source"),
        pytest.param("CXX", "c++20", "program.cpp", ROOT / "include", id="C++ source"),
    ],
)
def test_compiled_programs(tmp_path, compiler, standard, source, headers):
    folder, program = Path(shutil.which("pumice")).parents[1] / "lib", tmp_path / "program"
    flags = [f"-std={standard}", f"-I{headers}", f"-L{folder}", f"-Wl,-rpath,{folder}"]
    flags.append(f"-Wl,-rpath,{sys.prefix}/lib,-rpath-link,{sys.prefix}/lib")
    run(os.environ[compiler], *flags, RELEASE / source, "-lpumice", "-o", program)
    assert "libpumice.so.0.1" in dynamic(program, "NEEDED")
    run(program, RELEASE / "files/total.pt2", RELEASE / "files/custom.pt2")
