"""Shaders compiled ahead of time, and the build that has no compiler."""

import functools
import json
import os
import shutil
import warnings

import numpy as np
import pytest
import torch
from torch.export import Dim

import pumice
from builds import build_without_glslang, dynamic, needs_environment, run, with_loader
from harness import assert_matches, export_file
from manual import example

NO_DEVICE = os.environ | {"VK_DRIVER_FILES": "absent.json"}
# Each side of where a product, a sum, a row, a scan and a sort change their kernel.
SIZES = [(1, 1), (2, 9), (1, 700), (3, 300), (1, 5000)]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 12)

    def forward(self, x):
        y = x.tanh()
        return (
            self.layer(x),
            y.softmax(1) + y.cumsum(1) / 100 + y.mean(1, True),
            y[..., 0].sort().values,
        )


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return Net()


@pytest.fixture(scope="module")
def path(net):
    sizes = {0: Dim("batch", max=4), 1: Dim("length")}
    return export_file(net, torch.randn(2, 9, 8), dynamic_shapes=(sizes,))


def ship(path, folder, *flags, env=NO_DEVICE):
    return json.loads(run("pumice", "shaders", path, "--output", folder, "--json", *flags, env=env))


@pytest.fixture(scope="module")
def shipped(path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped")
    ship(path, folder, "--limits", "minimum", "--tier", "subgroup")
    for source in folder.glob("*.comp"):
        source.unlink()
    return folder


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


def check_without_compiling(path, fn, inputs, **options):
    with warnings.catch_warnings():
        # A shader that the folder lacks is compiled, with a warning.
        warnings.simplefilter("error")
        model = pumice.load(path, **options)
        for x in inputs:
            assert_matches(model, fn, (x,), half=options.get("precision") == "fp16")
    return model


def test_shaders_written_without_a_device_serve_every_size(net, path, shipped):
    before = contents(shipped)
    inputs = [torch.randn(*sizes, 8) for sizes in SIZES]
    typical = check_without_compiling(path, net, [], shaders=shipped).stats.pipelines
    assert check_without_compiling(path, net, inputs, shaders=shipped).stats.pipelines > typical
    assert contents(shipped) == before


@pytest.mark.parametrize(
    ("options", "tier"),
    [({}, "subgroup"), ({"tier": "baseline"}, "baseline"), ({"limits": "minimum"}, "baseline")],
)
def test_a_gpu_takes_the_best_tier_that_it_may(net, path, shipped, monkeypatch, options, tier):
    monkeypatch.setenv("PUMICE_KERNELS", "gpu")
    model = check_without_compiling(path, net, [torch.randn(1, 1, 8)], shaders=shipped, **options)
    assert max(kernel["tier"] for kernel in model.describe()["kernels"]) == tier


def test_shaders_for_the_device_at_hand_and_two_models_in_one_folder(net, path, tmp_path):
    other = export_file(torch.sin, torch.randn(5))
    for model in [path, other]:
        ship(model, tmp_path, "--precision", "fp16", env=None)
    options = {"shaders": tmp_path, "precision": "fp16"}
    check_without_compiling(path, net, [torch.randn(2, 9, 8)], **options)
    check_without_compiling(other, torch.sin, [torch.randn(5)], **options)


def test_a_tensor_in_pieces_of_the_shipped_size(tmp_path):
    fn = lambda x: x[-3:] + x[:3]
    path = export_file(fn, torch.randn(9), dynamic_shapes=({0: Dim("n", min=8, max=1 << 26)},))
    ship(path, tmp_path, "--limits", "minimum")
    check_without_compiling(path, fn, [torch.arange(40_000_000.0)], shaders=tmp_path)


def test_the_device_at_hand_must_be_there(path, tmp_path):
    output = run("pumice", "shaders", path, "--output", tmp_path, status=3, env=NO_DEVICE)
    assert "`--limits minimum` needs no device" in output


def test_what_the_folder_lacks_is_compiled_with_a_warning(tmp_path):
    path = export_file(torch.acos, torch.rand(5))
    for shader in ship(path, tmp_path, "--limits", "minimum"):
        with open(shader["spirv"], "r+b") as file:
            file.seek(40)
            file.write(b"damage")
    with pytest.warns(UserWarning, match="lacks 1 of the shaders.*pumice shaders MODEL"):
        model = pumice.load(path, shaders=tmp_path)
    assert_matches(model, torch.acos, (torch.rand(5),))


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: None,
        lambda text: text[: len(text) // 2],
        lambda text: "[]",
        lambda text: text.replace('"binding_bytes": 134217728', '"binding_bytes": 0'),
    ],
    ids=["missing", "cut", "other", "edited"],
)
def test_a_bad_index_is_refused(path, shipped, tmp_path, damage):
    if text := damage((shipped / "shaders.json").read_text()):
        (tmp_path / "shaders.json").write_text(text)
    with pytest.raises(pumice.FormatError, match=r"shaders\.json.*pumice shaders MODEL"):
        pumice.load(path, shaders=tmp_path)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The build without glslang, installed."""
    prefix = tmp_path_factory.mktemp("lean")
    run("cmake", "--install", build_without_glslang(), "--prefix", prefix, "--strip")
    return prefix


@pytest.fixture
def lean(prefix):
    """Runs its command."""
    return functools.partial(run, prefix / "bin/pumice", env=with_loader(prefix))


@pytest.mark.slow
@needs_environment
class TestWithoutGlslang:
    def test_the_manuals_command_configures_it(self, tmp_path):
        first = example("docs/ahead-of-time.md", "sh", "build-lean").splitlines()[0]
        run(*first.replace("build-lean", str(tmp_path)).split()[2:])
        assert "PUMICE_GLSLANG:BOOL=OFF" in (tmp_path / "CMakeCache.txt").read_text()

    def test_the_library_is_small(self, prefix):
        library = prefix / "lib/libpumice.so"
        print({file.name: file.stat().st_size for file in [library, *prefix.glob("lib/pumice/*")]})
        assert library.stat().st_size < 5_000_000
        needed = " ".join(dynamic(library, "NEEDED")).lower()
        assert "libdeflate" in needed and "glslang" not in needed and "spirv" not in needed
        assert "pcre" not in needed and "utf8proc" not in needed

    @pytest.mark.parametrize("sizes", SIZES)
    def test_it_runs_every_size(self, lean, net, path, shipped, tmp_path, sizes):
        x = torch.randn(*sizes, 8)
        np.save(tmp_path / "x.npy", x)
        lean("run", path, "--shaders", shipped, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npz")
        for y, expected in zip(np.load(tmp_path / "y.npz").values(), net(x), strict=True):
            np.testing.assert_allclose(y, expected.detach(), rtol=1e-4, atol=1e-5)

    def test_an_overflow_is_an_error_that_names_the_node(self, lean, tmp_path):
        def twice_read(x):
            y = x * 1000
            return y.sum(0), y.sum(1)

        path = export_file(twice_read, torch.ones(4, 8))
        ship(path, tmp_path, "--limits", "minimum", "--precision", "fp16")
        call = ["run", path, "--precision", "fp16", "--shaders", tmp_path, "-i", tmp_path / "x.npy"]
        np.save(tmp_path / "x.npy", np.ones((4, 8), np.float32))
        lean(*call)
        np.save(tmp_path / "x.npy", np.full((4, 8), 100, np.float32))
        assert "'mul' (aten.mul.Tensor) is too large for fp16" in lean(*call, status=2)

    def test_it_names_a_remedy_that_works(self, lean, path, shipped, tmp_path):
        check = ["check", path, "--precision", "fp16"]
        remedy = "pumice shaders MODEL --precision fp16 --limits minimum --output DIR"
        assert remedy in lean(*check, status=2)
        assert remedy in lean(*check, "--shaders", shipped, status=2)
        run(*[{"MODEL": path, "DIR": tmp_path}.get(word, word) for word in remedy.split()])
        lean(*check, "--shaders", tmp_path)

    def test_it_names_the_shader_that_is_missing(self, lean, path, shipped, tmp_path):
        shutil.copytree(shipped, tmp_path, dirs_exist_ok=True)
        for file in tmp_path.glob("scan_*.spv"):
            file.unlink()
        output = lean("check", path, "--shaders", tmp_path, status=2)
        assert f"'{tmp_path}' lacks shader 'scan_" in output
