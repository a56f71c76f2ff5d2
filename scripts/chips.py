"""Runs a pumice command on Mesa's driver for a GPU that is not there, and lists what it compiled.

A drm-shim stands in for the kernel, so shaders compile for the real chip and nothing executes.
scripts/drivers.sh fetches the drivers. For example:

    ./dev exec python scripts/chips.py tgl,navi31 check model.pt2 --precision fp16
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

MESA = Path(__file__).resolve().parents[1] / ".env/drivers/mesa"
LIBRARIES = MESA / "usr/lib/x86_64-linux-gnu"


@dataclass(frozen=True)
class Chip:
    driver: str
    shim: str
    # Tells the shim which chip to be.
    environment: dict[str, str]


CHIPS = {
    **{
        name: Chip("intel", "intel", {"INTEL_STUB_GPU_PLATFORM": name})
        for name in ("tgl", "dg2", "bmg")
    },
    **{name: Chip("radeon", "amdgpu", {"AMDGPU_GPU_ID": name}) for name in ("navi21", "navi31")},
    "adreno750": Chip("freedreno", "freedreno", {"FD_GPU_ID": "750"}),
    "m1": Chip("asahi", "asahi", {}),
}


@dataclass(frozen=True)
class Pipeline:
    """What PUMICE_LOG_PIPELINES prints. A count that the driver does not tell is -1."""

    name: str
    subgroup_size: int
    seconds: float
    registers: int
    spills: int
    statistics: dict[str, int]

    @property
    def waves(self) -> int | None:
        """On AMD, how many subgroups fit one SIMD at a time."""
        count = self.statistics.get("Subgroups per SIMD")
        # The driver counts a subgroup of 64, which is its own choice, as two.
        return count if count is None or self.subgroup_size == 32 else count // 2

    def __str__(self) -> str:
        waves = "" if self.waves is None else f", {self.waves} waves"
        return (
            f"{self.name:38} subgroup {self.subgroup_size:3}, {self.seconds:5.2f} s,"
            f" {self.registers:3} registers, {self.spills:4} spills{waves}"
        )


def run_on(chip: Chip, *arguments: object) -> tuple[str, list[Pipeline]]:
    """The standard output of `pumice ARGUMENTS`, and the pipelines that it built."""
    (manifest,) = MESA.glob(f"usr/share/vulkan/icd.d/{chip.driver}_icd*.json")
    # The environment's own libdrm would not see the shim.
    preloaded = [f"lib{chip.shim}_noop_drm_shim.so", "libdrm.so.2", "libdrm_amdgpu.so.1"]
    preloaded += ["libstdc++.so.6"]
    # These drivers need a newer glibc than the system may have, so they bring their own.
    loader = [LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", LIBRARIES]
    loader += ["--preload", " ".join(str(LIBRARIES / name) for name in preloaded)]
    environment = {
        "VK_DRIVER_FILES": str(manifest),
        "VK_ADD_DRIVER_FILES": "",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "PUMICE_CACHE_DIR": os.devnull,
        "PUMICE_LOG_PIPELINES": "1",
        "PUMICE_VALIDATE": "0",
    }
    done = subprocess.run(
        list(map(str, [*loader, shutil.which("pumice"), *arguments])),
        env=os.environ | environment | chip.environment,
        capture_output=True,
        text=True,
    )
    lines = [line.partition(" ") for line in done.stderr.splitlines()]
    others = [first + gap + rest for first, gap, rest in lines if first != "pipeline"]
    # A shader that the driver refuses is only a warning, and the model falls to a lower tier.
    if done.returncode != 0 or any("using tier" in line for line in others):
        raise RuntimeError(f"exit status {done.returncode}: " + "\n".join(others[-20:]))
    logged = [json.loads(rest) for first, _, rest in lines if first == "pipeline"]
    return done.stdout, [Pipeline(**fields) for fields in logged]


def main() -> None:
    if len(sys.argv) < 3 or not set(names := sys.argv[1].split(",")) <= CHIPS.keys():
        sys.exit(f"usage: chips.py {','.join(CHIPS)} COMMAND...\n\n{__doc__}")
    for name in names:
        _, pipelines = run_on(CHIPS[name], *sys.argv[2:])
        for pipeline in sorted(pipelines, key=lambda each: each.name):
            print(f"{name:9} {pipeline}")


if __name__ == "__main__":
    main()
