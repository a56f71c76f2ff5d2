"""Installs conda-forge packages with py-rattler, for a machine without a conda client.

Usage: create_environment.py PREFIX SPEC...
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def create(prefix: Path, specs: list[str]) -> None:
    platform = rattler.Platform(os.environ.get("CONDA_SUBDIR") or str(rattler.Platform.current()))
    installed = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]
    # Whatever the solution lacks is removed, so it must hold what is there.
    specs = specs + [record.name.normalized for record in installed]
    records = await rattler.solve(
        ["conda-forge"],
        # Given as text, they would be read strictly, and name=version=build refused.
        [rattler.MatchSpec(spec) for spec in specs],
        platforms=[platform, "noarch"],
        locked_packages=installed,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, platform=platform, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        asyncio.run(create(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:  # rattler's errors share no base
        sys.exit(f"Could not install from conda-forge: {' '.join(str(error).split())}")
