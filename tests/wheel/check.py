"""Checks an installed wheel on any system, with NumPy alone: `python check.py tests/data`.

On a machine without a Vulkan driver it checks all that needs none.
"""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import pumice
import pumice.llm

data = Path(sys.argv[1])
program = Path(sysconfig.get_path("scripts"), "pumice")
assert pumice.__version__ in subprocess.check_output([program, "--version"], text=True)

with tempfile.TemporaryDirectory() as parent:
    folder = Path(parent, "Größe 模型")
    # This reads a model, plans it and compiles its shaders.
    command = [program, "shaders", data / "llm_1_fp32.pt2", "--limits", "minimum", "-o", folder]
    subprocess.run(command, check=True)
    assert len(list(folder.glob("*.spv"))) > 5

try:
    generator = pumice.llm.Generator(data / "llm_1_fp32.pt2")
except pumice.DeviceError as error:
    assert "no Vulkan device" in str(error)
    print(f"did not run a model: {error}")
else:
    expected = np.load(data / "llm_1.npz")["fp32_tokens"].tolist()
    assert list(generator.generate(expected[:4], 8)) == expected[4:]
    print("ran a model")
