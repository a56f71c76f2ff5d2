import json
import os
import pty
import re
import shutil
import signal
import subprocess
import time
from subprocess import DEVNULL

import numpy as np
import pytest
import torch
from torch.export import Dim

import pumice
from harness import export_file

COMMANDS = ["devices", "check", "run", "generate", "chat", "bench", "profile", "tune", "shaders"]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 6)

    def forward(self, x, shift, count):
        y = self.layer(x).relu()
        return y, y.sum(0) + shift * count


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Models, good and bad, with inputs and PyTorch's outputs."""
    folder = tmp_path_factory.mktemp("cli")
    net, x, shift = Net(), torch.randn(3, 4), torch.randn(6)
    shapes = ({0: Dim("batch", max=8)}, None, Dim.DYNAMIC)
    shutil.copy(export_file(net, x[:2], shift, 4, dynamic_shapes=shapes), folder / "net.pt2")
    random = export_file(lambda x: torch.poisson(x) + torch.binomial(x, x), torch.rand(2))
    shutil.copy(random, folder / "random.pt2")
    whole = (folder / "net.pt2").read_bytes()
    (folder / "cut.pt2").write_bytes(whole[: len(whole) // 2])
    np.save(folder / "x.npy", x)
    np.save(folder / "shift.npy", shift)
    np.savez(folder / "all.npz", shift=shift, count=5, x=x)
    np.savez(folder / "expected.npz", *(y.detach() for y in net(x, shift, 5)))
    return folder


@pytest.fixture
def cli(folder):
    def run(line, status=0, **environment):
        command, environment = ["pumice", *line.split()], {**os.environ, **environment}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert (done.stderr == "") == (status == 0), done.stderr
        return done

    return run


def test_help_and_version(cli):
    overview = cli("--help").stdout
    assert all(command in overview for command in COMMANDS)
    assert cli("--version").stdout.strip() == pumice.__version__


def test_devices(cli):
    devices = json.loads(cli("devices --json").stdout)
    (best,) = [device for device in devices if device["default"]]
    (starred,) = [line for line in cli("devices").stdout.splitlines() if line.startswith("*")]
    assert best["name"] in starred


def test_check(cli, folder):
    report = json.loads(cli("check net.pt2 --json --no-fuse --tier baseline").stdout)
    assert report == pumice.load(folder / "net.pt2", fuse=False, tier="baseline").describe()
    text = cli("check net.pt2").stdout
    assert "x: float32 [s0=0..8, 4]" in text and "count: int64 number" in text


def test_complex_arrays_and_a_seed(cli, tmp_path):
    z = np.array([1 + 2j, -3.5j], ">c16")
    function = lambda z: (z * 1j, torch.randint(2**62, (1,)))
    path = export_file(function, torch.zeros(2, dtype=torch.complex64))
    np.save(tmp_path / "z.npy", z)
    text = cli(f"run {path} -i {tmp_path}/z.npy --seed 7 -o {tmp_path}/out.npz").stdout
    assert "-2+1j 3.5+0j" in text
    turned, drawn = np.load(tmp_path / "out.npz").values()
    np.testing.assert_array_equal(turned, (z * 1j).astype(np.complex64), strict=True)
    assert drawn == pumice.load(path, seed=7)(z)[1]
    cli(f"bench {path} --runs 1")


def test_check_lists_every_unsupported_operator_without_a_device(cli):
    done = cli("check random.pt2 --json", status=2, VK_DRIVER_FILES="absent.json")
    missing = ["aten.binomial.default", "aten.poisson.default"]
    assert json.loads(done.stdout) == {"unsupported": missing}
    assert all(name in done.stderr for name in missing)


@pytest.mark.parametrize(
    "inputs",
    ["-i x.npy -i shift.npy -i 5", "-i count=5 --input shift=shift.npy -i x.npy", "-i all.npz"],
)
def test_run(cli, folder, tmp_path, inputs):
    report = json.loads(cli(f"run net.pt2 {inputs} --output {tmp_path}/out.npz --json").stdout)
    with np.load(tmp_path / "out.npz") as outputs, np.load(folder / "expected.npz") as expected:
        assert list(outputs) == [output["name"] for output in report["outputs"]]
        for out, ref in zip(outputs.values(), expected.values(), strict=True):
            np.testing.assert_allclose(out, ref, rtol=1e-5, atol=1e-5, strict=True)


def test_run_writes_one_output_as_a_plain_array(cli, folder, tmp_path):
    x = np.load(folder / "x.npy")
    path = export_file(lambda x: x.t().bfloat16(), torch.from_numpy(x))
    cli(f"run {path} -i x.npy --output {tmp_path}/out.npy")
    expected = torch.from_numpy(x).t().bfloat16().float().numpy()
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected, strict=True)
    assert "an .npz" in cli(f"run net.pt2 -i all.npz -o {tmp_path}/two.npy", status=2).stderr
    assert not (tmp_path / "two.npy").exists()


def test_strict_guards(cli):
    shapes = [{0: Dim.AUTO}]
    path = export_file(
        lambda x: x * (2 if x.shape[0] != 6 else 3), torch.ones(4), dynamic_shapes=shapes
    )
    assert "!= 6" in cli(f"run {path} -i shift.npy --guards strict", status=2).stderr


def test_run_shows_the_first_values(cli, folder):
    shown = cli("run net.pt2 -i all.npz").stdout.splitlines()[1].split("]")[1].split()
    with np.load(folder / "expected.npz") as expected:
        np.testing.assert_allclose(np.array(shown, float), expected["arr_1"], rtol=1e-3, atol=1e-4)


def test_bench(cli):
    report = json.loads(cli("bench net.pt2 --runs 5 --input x=x.npy --json").stdout)
    for latency in [report["host"], report["resident"]]:
        assert latency["runs"] == 5
        assert 0 < latency["min_ms"] <= latency["median_ms"] <= latency["p90_ms"]
    assert "host to host" in cli("bench net.pt2 --runs 1 --precision fp16").stdout


def test_profile(cli, tmp_path):
    report = json.loads(cli(f"profile net.pt2 -i all.npz --json --trace {tmp_path}/t.json").stdout)
    linear = {"name": "linear", "op": "aten.linear.default", "module": "layer"}
    (product,) = [kernel for kernel in report["kernels"] if linear in kernel["sources"]]
    assert product["flops"] >= 2 * 3 * 4 * 6 and product["bytes"] > 0
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    spans = [(event["name"], event["dur"]) for event in events if event["ph"] == "X"]
    assert spans == [(kernel["name"], kernel["microseconds"]) for kernel in report["kernels"]]
    assert "layer: linear" in cli("profile net.pt2").stdout


def test_shaders_of_a_model(cli, tmp_path):
    shaders = json.loads(cli(f"shaders net.pt2 --output {tmp_path}/new/folder --json").stdout)
    assert len(list((tmp_path / "new/folder").iterdir())) == 2 * len(shaders) + 1 > 1
    for shader in shaders:
        with open(shader["glsl"]) as glsl, open(shader["spirv"], "rb") as spirv:
            assert "void main()" in glsl.read()
            assert spirv.read(4) == b"\x03\x02\x23\x07"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "check"),
        ("fly", "fly"),
        ("run", "MODEL"),
        ("check net.pt2 --speed 3", "--speed"),
        ("check net.pt2 --precision fp8", "fp8"),
        ("check net.pt2 --device 99", "99"),
        ("bench net.pt2 --runs 0", "--runs"),
        ("check absent.pt2", "absent.pt2"),
        ("check cut.pt2", "cut.pt2"),
        ("check x.npy", "x.npy"),
        ("check .", "folder"),
        ("run random.pt2", "aten.poisson"),
        ("run net.pt2 -i x.npy", "'shift' is missing"),
        ("run net.pt2 -i absent.npy", "absent.npy"),
        ("run net.pt2 -i net.pt2", "net.pt2"),
        ("run net.pt2 -i shift.npy -i x.npy -i 5", "'x'"),
        ("run net.pt2 -i all.npz -i y=x.npy", "no input 'y'"),
        ("run net.pt2 -i all.npz -i x=x.npy", "twice"),
        ("run net.pt2 -i all.npz -i x.npy", "too many"),
        ("run net.pt2 -i x=all.npz", "3 arrays"),
        ("run net.pt2 -i all.npz -o absent/out.npz", "absent/out.npz"),
        ("shaders net.pt2 -o x.npy", "x.npy"),
    ],
)
def test_a_bad_request_exits_with_2_and_names_its_cause(cli, line, cause):
    done = cli(line, status=2)
    assert cause in done.stderr and done.stdout == ""


@pytest.mark.parametrize("line", ["devices", "run net.pt2 -i all.npz"])
def test_no_driver_exits_with_3_and_says_what_to_install(cli, line):
    assert "install" in cli(line, status=3, VK_DRIVER_FILES="absent.json").stderr.lower()


def test_a_slow_first_load_shows_progress_only_on_a_terminal(tmp_path):
    functions = [torch.sin, torch.cos, torch.exp, torch.log, torch.tanh, torch.erf, torch.atan]
    fn = lambda x: [f(x).softmax(0) for f in functions] + [f(x) for f in functions]
    path = export_file(fn, torch.rand(9))

    def slow_load(stderr, cache):
        environment = os.environ | {"PUMICE_CACHE_DIR": str(cache)}
        command = ["pumice", "check", path]
        with subprocess.Popen(command, env=environment, stdout=DEVNULL, stderr=stderr) as process:
            # Held up after its first shader, it is slow on any machine.
            while not cache.exists() and process.poll() is None:
                time.sleep(0.001)
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.6)
            process.send_signal(signal.SIGCONT)
        assert process.returncode == 0

    screen, terminal = pty.openpty()
    slow_load(terminal, tmp_path / "first")
    os.close(terminal)
    shown = os.read(screen, 10_000).decode()
    os.close(screen)
    assert re.search(r"\rpumice: compiling shaders (\d+)/\1\r +\r$", shown)

    with open(tmp_path / "log", "w") as log:
        slow_load(log, tmp_path / "second")
    assert (tmp_path / "log").read_text() == ""
