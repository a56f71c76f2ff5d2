"""The command, the DLL and the examples, on lavapipe under Wine. PyTorch on Linux is the oracle."""

import json
import os
import pty
import re
import select
import shutil
import subprocess
import termios
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import pumice.llm
from builds import CROSS, ENVIRONMENT, ROOT, run
from decoders import greedy
from harness import assert_same, export_file
from models.test_chat import END, MODEL, TOKENIZER, answers_to
from small_models import convolutional_net, transformer

WINE = [CROSS, "windows", "run"]
TOOLS = ENVIRONMENT / "windows/tools/bin"
CONTROL_C, CONTROL_Z = b"\x03", b"\x1a"
STATUS_CONTROL_C_EXIT = 0xC000013A


def on_windows(argument):
    return "Z:" + str(argument).replace("/", "\\") if isinstance(argument, Path) else str(argument)


def wine(program, *arguments, feed=b"", status=0, **options):
    command = [*WINE, program, *map(on_windows, arguments)]
    done = subprocess.run(command, input=feed, capture_output=True, timeout=900, **options)
    assert done.returncode == status, (done.stdout + done.stderr).decode(errors="replace")[-6000:]
    return (done.stderr if status else done.stdout).decode()


@pytest.fixture
def exe(installed):
    return installed / "bin/pumice.exe"


@pytest.fixture(scope="module")
def linear():
    module, x = torch.nn.Linear(3, 4), torch.arange(6.0).reshape(2, 3)
    return Path(export_file(module, x)), x, module(x).detach()


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("chat") / "modèle.pt2"
    # It then never ends an answer by itself.
    MODEL.lm_head.weight.data[[END, MODEL.generation_config.eos_token_id or END]] = 0
    pumice.llm.export(MODEL, path, max_tokens=4000, weights="fp32", tokenizer=TOKENIZER)
    return path


def test_the_cpp_tests():
    report = wine("pumice_tests", "--gtest_brief=1", cwd=ROOT)
    print(report)
    assert int(re.findall(r"PASSED +\] (\d+) tests", report)[-1]) > 130


def test_the_zip_needs_only_what_windows_has(installed):
    for name in ["lib/libpumice.dll.a", "include/pumice/pumice.h", "share/doc/pumice/glslang"]:
        assert (installed / name).exists()
    for name in ["pumice.exe", "pumice.dll"]:
        headers = run(TOOLS / "x86_64-w64-mingw32-objdump", "-p", installed / "bin" / name)
        for library in re.findall(r"DLL Name: (.*)", headers):
            assert re.fullmatch(r"(api-ms-win-crt-.*|kernel32|shell32)\.dll", library.lower())


@pytest.mark.parametrize("make", [convolutional_net, transformer])
def test_a_model(exe, make):
    module, x = make()
    np.save("x.npy", x)
    wine(exe, "run", Path(export_file(module, x)), "--input", "x.npy", "--output", "y.npy")
    assert_same(np.load("y.npy"), module(x).detach())


def test_the_classifier():
    module, _ = convolutional_net()
    pixels = torch.randint(256, (24, 24, 3), dtype=torch.uint8)
    Path("größe.ppm").write_bytes(b"P6 24 24 255\n" + pixels.numpy().tobytes())
    x = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    x = x.permute(2, 0, 1)[None].contiguous()
    printed = wine("classify", Path(export_file(module, x)), "größe.ppm")
    assert list(map(int, re.findall(r"class (\d+)", printed))) == module(x)[0].topk(5)[1].tolist()


def test_the_denoiser_pipes_bytes():
    # Each sample holds a carriage return, a line feed and Ctrl-Z.
    samples = b"\r\n\x1a\x3f" * 700
    sizes = ({0: torch.export.Dim("n", min=128, max=1024)},)
    path = export_file(lambda x: x.abs(), torch.zeros(512), dynamic_shapes=sizes)
    command = [*WINE, "denoise", on_windows(Path(path))]
    done = subprocess.run(command, input=samples, capture_output=True, check=True)
    # It takes the first 128 for the model's lag.
    assert done.stdout == samples[4 * 128 :] + bytes(4 * 128)


def test_the_examples_of_language_models(chat_model):
    ids = greedy(MODEL, TOKENIZER.encode("Où"), 9)
    # The C library ends their lines in its own way.
    text = wine("complete", chat_model, "Où", 9).replace("\r\n", "\n")
    assert text == TOKENIZER.decode(ids, skip_special_tokens=True) + "\n"
    assert wine("decode", chat_model, 9, *TOKENIZER.encode("Où")).split() == list(map(str, ids))


def test_a_project_builds_against_the_zip(installed, linear, tmp_path):
    shutil.copytree(Path(__file__).parent / "project", "source")
    shutil.copy(ROOT / "examples/run_model.c", "source")
    toolchain = ["--toolchain", ROOT / "cmake/toolchains/windows.cmake"]
    found = f"-Dpumice_DIR={installed}/lib/cmake/pumice"
    run("cmake", "-S", "source", "-B", "app", "-G", "Ninja", *toolchain, found, cwd=tmp_path)
    run("cmake", "--build", "app", cwd=tmp_path)
    shutil.copy(installed / "bin/pumice.dll", "app")

    path, _, expected = linear
    printed = wine(tmp_path / "app/run_model.exe", path).split()
    np.testing.assert_allclose(np.array(printed, float), expected.flatten(), rtol=1e-4, atol=1e-4)
    # This program has no manifest, so its own code page is not UTF-8.
    shutil.copy(path, "模型.pt2")
    assert wine(tmp_path / "app/errors.exe").split() == ["loaded", "caught", "threads"]


def test_paths_that_are_long_and_not_ascii(exe, linear, tmp_path, monkeypatch):
    folder = tmp_path.joinpath(*["Übung данные 模型 🙂 " + "x" * 40] * 6)
    folder.mkdir(parents=True)
    path, x, expected = linear
    model = shutil.copy(path, folder / "модель.pt2")
    np.save(folder / "вход.npy", x)
    cache = folder / "кэш/inner"
    monkeypatch.setenv("PUMICE_CACHE_DIR", on_windows(cache))

    listed = json.loads(wine(exe, "shaders", model, "--output", folder / "着色器", "--json"))
    assert listed[0]["spirv"].startswith(on_windows(folder / "着色器"))
    files = ["--input", folder / "вход.npy", "--output", folder / "выход.npy"]
    wine(exe, "run", model, *files, "--shaders", folder / "着色器")
    assert_same(np.load(folder / "выход.npy"), expected)
    assert list(cache.iterdir())
    assert on_windows(folder / "нет.pt2") in wine(exe, "check", folder / "нет.pt2", status=2)


def test_weights_are_found_beside_a_long_path(exe, tmp_path, pte):
    folder = tmp_path.joinpath(*["x" * 60] * 6)
    module, x = torch.nn.Linear(3, 4), torch.randn(2, 3)
    folder.mkdir(parents=True)
    pte.export(
        module, (x,), folder / "model.pte", vulkan=False, config={"external_constants": True}
    )
    np.save("x.npy", x)
    wine(exe, "run", folder / "model.pte", "--input", "x.npy", "--output", "y.npy")
    assert_same(np.load("y.npy"), module(x).detach())


def test_two_processes_share_a_cache(exe, tmp_path, monkeypatch):
    module, x = transformer()
    np.save("x.npy", x)
    cache = tmp_path / "cache"
    monkeypatch.setenv("PUMICE_CACHE_DIR", on_windows(cache))
    call = ["run", on_windows(Path(export_file(module, x))), "--input", "x.npy", "--output"]
    both = [subprocess.Popen([*WINE, exe, *call, name]) for name in ["a.npy", "b.npy"]]
    assert [process.wait(900) for process in both] == [0, 0]

    def entries():
        return {file.name: file.stat().st_mtime_ns for file in cache.iterdir()}

    written = entries()
    assert len(written) > 4 and all(name.endswith(".pumice1") for name in written)
    wine(exe, *call, "c.npy")
    assert entries() == written
    for name in ["a.npy", "b.npy", "c.npy"]:
        assert_same(np.load(name), module(x).detach())


def test_a_chat_on_a_pipe_as_windows_writes_text(exe, chat_model):
    questions = ["Grüß dich 👋", "a\x1ab"]
    feed = "\r\n\r\n".join(questions).encode("utf-8-sig") + b"\r\n"
    output = wine(exe, "chat", chat_model, "--max-new-tokens", 12, feed=feed)
    assert output == "\n".join(answers_to(questions, 12)) + "\n"


class Console:
    """A program in a console, which Wine shows on a terminal."""

    def __init__(self, *command, **streams):
        self.terminal, theirs = pty.openpty()
        # Enter must stay a carriage return even if it comes before Wine starts to read.
        modes = termios.tcgetattr(theirs)
        modes[0] &= ~termios.ICRNL
        termios.tcsetattr(theirs, termios.TCSANOW, modes)
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs} | streams
        command = ["setsid", "--ctty", *WINE, command[0], *map(on_windows, command[1:])]
        self.process = subprocess.Popen(command, **streams)
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.terminal)

    def type(self, keys):
        os.write(self.terminal, keys)

    def wait_for(self, text):
        shown, end = b"", time.monotonic() + 300
        while text.encode() not in re.sub(rb"\x1b\[[?\d;]*\w|[\r\n]", b"", shown):
            assert select.select([self.terminal], [], [], max(0, end - time.monotonic()))[0], shown
            shown += os.read(self.terminal, 4096)


def test_a_console_shows_utf8(exe):
    with Console(exe, "check", "Größe-модель.pt2") as console:
        console.wait_for("'Größe-модель.pt2'")


def test_a_console_shows_an_answer(exe, chat_model):
    call = [exe, "generate", chat_model, "--prompt", "Où", "--max-new-tokens", 100]
    call += ["--temperature", 100, "--seed", 1]
    text = wine(*call)
    with Console(*call) as console:
        # Wine shows control characters in its own way, and U+FFFD would prove nothing.
        console.wait_for(next(c for c in text if c.isalpha() and not c.isascii()))


def test_a_console_takes_what_is_typed(exe, chat_model):
    flags = ["--max-new-tokens", 12]
    with Console(exe, "chat", chat_model, *flags, stdout=subprocess.PIPE) as console:
        console.wait_for(">")
        console.type("Grüß дом\r".encode())
        console.wait_for(">")
        console.type(CONTROL_Z + b"\r")
        assert console.process.wait(300) == 0
        assert console.process.stdout.read().decode() == answers_to(["Grüß дом"], 12)[0] + "\n"


def test_ctrl_c_ends_an_answer_and_at_the_prompt_the_chat(exe, chat_model):
    with Console(exe, "chat", chat_model, "--json", stdout=subprocess.PIPE) as console:
        for _ in range(2):
            console.wait_for(">")
            console.type(b"Hi\r")
            console.wait_for("Hi")
            # The answer would take thousands of tokens.
            time.sleep(2)
            console.type(CONTROL_C)
            assert json.loads(console.process.stdout.readline())["stop_reason"] == "cancelled"
        console.wait_for(">")
        console.type(CONTROL_C)
        assert console.process.wait(300) == STATUS_CONTROL_C_EXIT % 256
