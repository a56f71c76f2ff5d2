"""`./dev test --windows` builds the zip, and these tests run what it holds under Wine."""

import subprocess
import zipfile

import pytest

from builds import CROSS, ROOT


@pytest.fixture(scope="session", autouse=True)
def wine_is_running():
    """Wine's services would otherwise start for each program, and keep its pipes open."""
    subprocess.run([CROSS, "windows", "run", "wineboot"], check=True)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([CROSS, "windows", "run", "cmd"], stdin=subprocess.PIPE, **quiet):
        yield


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """The zip, unpacked where a user might."""
    folder = tmp_path_factory.mktemp("zip") / "Mes modèles 日本"
    (archive,) = ROOT.glob("build-windows/pumice-*.zip")
    zipfile.ZipFile(archive).extractall(folder)
    return folder / archive.stem


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Wine passes no layers on.
    monkeypatch.setenv("PUMICE_VALIDATE", "0")
    monkeypatch.setenv("PUMICE_CACHE_DIR", f"Z:{ROOT}/build-windows/cache")
