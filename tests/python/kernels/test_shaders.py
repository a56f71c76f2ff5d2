"""Every template, in every variant, is valid SPIR-V."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

TEMPLATES = Path(__file__).parents[3] / "src" / "kernels"


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shaders")
    listing = subprocess.check_output(["pumice", "shaders", "--output", folder, "--json"])
    return folder, {shader["name"]: shader for shader in json.loads(listing)}


def test_variants_are_complete_and_valid(variants):
    folder, shaders = variants
    declared = [
        path.stem for path in TEMPLATES.rglob("*.glsl") if "\n@variants" in path.read_text()
    ]
    assert {"map", "transpose", "fp32_gemm", "coopmat_gemm"} <= set(declared)
    for template in declared:
        assert any(name.startswith(f"{template}_") for name in shaders), template
    # Ten dtypes, two storages, three packings, two kinds of parameter.
    assert sum(name.startswith("map_") for name in shaders) == 10 * 2 * 3 * 2

    def source(name):
        return (folder / f"{name}.comp").read_text()

    assert "uimage2D" in source("map_int8_texture_height_push")
    assert "uimage2D" not in source("map_int8_buffer_height_push")
    assert "uniforms.quad_count" in source("map_float32_buffer_width_uniform")
    assert "uniform Uniforms" not in source("map_float32_buffer_width_push")

    if shutil.which("spirv-val") is None:
        pytest.skip("spirv-val is not installed")

    def validate(name):
        version = "vulkan1.3" if shaders[name]["tier"].startswith("matrix") else "vulkan1.1"
        command = ["spirv-val", "--target-env", version, folder / f"{name}.spv"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        return f"{name}: {result.stderr}" if result.returncode else None

    with ThreadPoolExecutor(2) as pool:
        assert [error for error in pool.map(validate, shaders) if error] == []
