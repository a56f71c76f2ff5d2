"""The operators on a second driver that executes, and with other subgroup sizes."""

import os

import pytest

from builds import ENVIRONMENT, run
from reruns import run_operators_again


def test_operators_on_swiftshader():
    manifest = str(ENVIRONMENT / "drivers/swiftshader/vk_swiftshader_icd.json")
    assert "SwiftShader" in run("pumice", "devices", env=os.environ | {"VK_DRIVER_FILES": manifest})
    run_operators_again(PUMICE_TEST_DRIVER=manifest)


@pytest.mark.parametrize("size", [4, 16])
def test_operators_on_lavapipe_with_subgroups_of(size):
    # At any width but its default, lavapipe's own lowering of cooperative matrices may crash.
    # So may a shader that Mesa's disk cache has kept from another width.
    run_operators_again(
        LP_NATIVE_VECTOR_WIDTH=str(32 * size),
        PUMICE_TEST_TIER="subgroup",
        MESA_SHADER_CACHE_DISABLE="true",
    )
