import importlib
import os
from pathlib import Path

import pytest

# `./dev test` sets these too; the defaults give a bare `pytest` the same checks.
os.environ.setdefault("PUMICE_VALIDATE", "1")
os.environ.setdefault("PUMICE_POISON", "1")
os.environ.setdefault("PUMICE_CACHE_DIR", str(Path(__file__).parents[2] / "build" / "cache"))

pytest.register_assert_rewrite("harness")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: a long sweep, run only by `./dev test --all`")


@pytest.fixture
def pte():
    """ExecuTorch's exporter. A machine that only runs a bundle may lack it."""
    pytest.importorskip("executorch")
    return importlib.import_module("bench.pte")
