import functools
import importlib
import os
import signal
import warnings
from pathlib import Path

import pytest

# `./dev test` sets these too; the defaults give a bare `pytest` the same checks.
os.environ.setdefault("PUMICE_VALIDATE", "1")
os.environ.setdefault("PUMICE_POISON", "1")
os.environ.setdefault("PUMICE_CACHE_DIR", str(Path(__file__).parents[2] / "build" / "cache"))
if driver := os.environ.get("PUMICE_TEST_DRIVER"):
    os.environ["VK_DRIVER_FILES"] = driver

# A background job inherits SIGINT as ignored, and Python then leaves it so, for its children too.
# The tests of Ctrl-C would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest.register_assert_rewrite("harness", "compiled")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: a long sweep, run only by `./dev test --all`")


@pytest.fixture(scope="session", autouse=True)
def default_options():
    """PUMICE_TEST_LIMITS and PUMICE_TEST_TIER hold for each model whose test names no others."""
    given = {name: os.environ.get(f"PUMICE_TEST_{name.upper()}") for name in ("limits", "tier")}
    options = {name: value for name, value in given.items() if value}
    pumice = importlib.import_module("pumice")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("load", "compile") if options else ():
            patch.setattr(pumice, name, functools.partial(getattr(pumice, name), **options))
        if program := os.environ.get("PUMICE_TEST_EXECUTORCH"):
            with_twins = importlib.import_module("executorch_app").with_twins
            patch.setattr(pumice, "load", with_twins(pumice.load, program))
        yield


@pytest.fixture
def pte():
    """ExecuTorch's exporter. A machine that only runs a bundle may lack it."""
    pytest.importorskip("executorch")
    return importlib.import_module("bench.pte")


@pytest.fixture
def loads(monkeypatch):
    """The models that torch.compile makes. An unexpected warning of Pumice's is an error."""
    torch, pumice = map(importlib.import_module, ["torch", "pumice"])
    torch.compiler.reset()
    torch.manual_seed(0)
    made, compile = [], pumice.compile

    def spy(*args, **options):
        made.append(compile(*args, **options))
        return made[-1]

    monkeypatch.setattr(pumice, "compile", spy)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*(Pumice|the export)")
        yield made
