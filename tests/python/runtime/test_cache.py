"""The disk cache speeds up loading, and nothing that happens to it can break a model."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import pumice
from harness import SYSTEM_LAVAPIPE, assert_matches, export_file


def fn(x):
    return torch.softmax(x.cos() * 3, 0).T @ x


@pytest.fixture(scope="module")
def path():
    return export_file(fn, torch.randn(6, 7))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PUMICE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def load_and_check(path):
    assert_matches(pumice.load(path), fn, (torch.randn(6, 7),))


def identities(cache):
    return {file.name: (file.stat().st_ino, file.stat().st_mtime_ns) for file in cache.iterdir()}


def test_a_second_load_writes_nothing(path, cache):
    load_and_check(path)
    first = identities(cache)
    load_and_check(path)
    assert first
    assert identities(cache) == first


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[::-1], lambda data: b""],
    ids=["cut", "garbage", "empty"],
)
def test_damaged_entries_are_replaced(path, cache, damage):
    load_and_check(path)
    damaged = {file: damage(file.read_bytes()) for file in cache.iterdir()}
    for file, data in damaged.items():
        file.write_bytes(data)
    load_and_check(path)
    assert all(file.read_bytes() != data for file, data in damaged.items())


def test_a_folder_that_cannot_be_written(path, cache):
    cache.mkdir(mode=0o500)
    load_and_check(path)
    cache.rename(cache.with_name("old"))
    cache.write_text("a file in the folder's place")
    load_and_check(path)


def test_processes_fill_one_cache_at_once(path, cache):
    command = [sys.executable, "-c", "import pumice, sys; pumice.load(sys.argv[1])", path]
    processes = [subprocess.Popen(command) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    filled = identities(cache)
    load_and_check(path)
    assert identities(cache) == filled
    assert not list(cache.glob("*.partial"))


@pytest.mark.skipif(SYSTEM_LAVAPIPE is None, reason="the system has no lavapipe of its own")
def test_another_driver_uses_the_same_cache(path, cache, tmp_path):
    x = torch.randn(6, 7)
    np.save(tmp_path / "x.npy", x)
    command = ["pumice", "run", path, "--input", tmp_path / "x.npy", "-o", tmp_path / "y.npz"]
    for driver in [{}, {"VK_DRIVER_FILES": str(SYSTEM_LAVAPIPE)}, {}]:
        subprocess.run(command, env=os.environ | driver, check=True)
        torch.testing.assert_close(torch.tensor(np.load(tmp_path / "y.npz")["output"]), fn(x))
