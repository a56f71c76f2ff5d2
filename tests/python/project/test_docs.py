"""The documentation's examples run, and its links lead somewhere.

test_install.py builds those of docs/cpp.md.
"""

import re
import shlex
import subprocess
import warnings

import numpy as np
import pytest
import torch

import pumice
from manual import ROOT, blocks, example
from pretrained import skip_unless_downloaded

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def run_examples(page, **names):
    """Runs the page's Python, and its lines of shell that call pumice, in order."""
    count = 0
    for language, text in blocks(page, "python", "sh"):
        if language == "python":
            with warnings.catch_warnings():
                warnings.filterwarnings("error", message=".*[Pp]umice")
                exec(compile(text, page, "exec"), names)
            count += 1
        # A chat needs a download, so it has a test of its own.
        for line in re.findall(r"^(?:\./dev exec )?(pumice (?!chat).*)", text, re.MULTILINE):
            done = subprocess.run(shlex.split(line, comments=True), capture_output=True, text=True)
            assert (done.returncode, done.stderr) == (0, ""), line
            count += 1
    assert count > 0
    return names


@pytest.fixture
def module(tmp_path, monkeypatch):
    """A model, which is also model.pt2 in the current folder, beside an input x.npy."""
    monkeypatch.chdir(tmp_path)
    module, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    pumice.export(module, (x,), "model.pt2")
    np.save("x.npy", x)
    return module


def assert_close(out, module, x, tolerance):
    expected = module(torch.as_tensor(x)).detach().numpy()
    assert np.linalg.norm(np.asarray(out) - expected) <= tolerance * np.linalg.norm(expected)


def test_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("README.md")
    assert_close(names["y"], names["module"], names["x"], 1e-2)


@pytest.mark.slow
def test_the_readmes_way_to_a_conversation(tmp_path):
    skip_unless_downloaded("HuggingFaceTB/SmolLM2-135M-Instruct")
    export, chat = map(shlex.split, example("README.md", "sh", "pumice chat").splitlines())
    subprocess.run(export, cwd=tmp_path, check=True)
    question = "What is the capital of France? Answer in one word."
    command = [*chat, "--max-new-tokens", "12"]
    assert "Paris" in subprocess.check_output(command, cwd=tmp_path, input=question, text=True)


def test_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/python.md")
    assert_close(names["y"], names["module"], names["x"], 1e-2)
    assert_close(names["result"], lambda x: names["module"](names["module"](x)), names["x"], 1e-2)


def test_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/state.md")
    names["module"].encode(names["x"])
    assert_close(names["scores"], names["module"].decode, names["query"], 1e-4)


def test_embedding(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/embedding.md")
    assert_close(names["results"][-1], names["module"], names["frames"][-1], 1e-4)


def test_control_flow():
    names = run_examples("docs/control-flow.md")
    assert torch.equal(names["best"], names["detect"](names["boxes"], names["scores"]))


@pytest.mark.slow
def test_kinds_of_language_model(tmp_path, monkeypatch):
    skip_unless_downloaded("google/flan-t5-small")
    monkeypatch.chdir(tmp_path)
    assert "dank" in run_examples("docs/llm-models.md")["answer"].lower()


def test_torch_compile(loads):
    names = run_examples("docs/torch-compile.md")
    assert_close(names["y"], names["module"], names["x"], 1e-2)
    assert len(loads) == 1


@pytest.mark.parametrize("page", ["docs/cli.md", "docs/ahead-of-time.md"])
def test_commands(module, page):
    run_examples(page, pumice=pumice)


def test_the_architectures_shader_is_the_real_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples("docs/architecture.md")
    ((_, excerpt),) = blocks("docs/architecture.md", "glsl")
    lines = {line.split("//")[0].strip() for line in excerpt.splitlines()} - {"..."}
    sources = [path.read_text() for path in tmp_path.glob("shaders/fp32_gemm*.comp")]
    assert any(lines <= set(map(str.strip, source.splitlines())) for source in sources)


def test_executorch(module, pte, tmp_path):
    x = np.load("x.npy")
    program = torch.export.export(module, (torch.from_numpy(x),))
    pte.lower({"forward": program, "encode": program}, tmp_path / "model.pte", vulkan=False)
    assert_close(run_examples("docs/executorch.md", pumice=pumice, x=x)["y"], module, x, 1e-4)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """So that no other test meets a tuning."""
    monkeypatch.setenv("PUMICE_CACHE_DIR", str(tmp_path / "cache"))


def test_tuning(module, own_cache):
    x = np.load("x.npy")
    assert_close(run_examples("docs/tuning.md", pumice=pumice)["model"](x), module, x, 1e-2)


def test_the_examples_of_help(module, own_cache):
    overview = subprocess.check_output(["pumice", "--help"], text=True).split("SUBCOMMANDS:")[1]
    commands = re.findall(r"^  (\w+) ", overview, re.MULTILINE)
    assert len(commands) >= 6
    # test_chat.py has a language model for the other two.
    for command in (name for name in commands if name not in ("generate", "chat")):
        text = subprocess.check_output(["pumice", command, "--help"], text=True)
        subprocess.run(re.search(r"Example:\n(.*)", text)[1].split(), check=True)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_verbs(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    verbs = re.findall(r"^  (\w+) ", subprocess.getoutput(f"{ROOT}/dev --help"), re.MULTILINE)
    assert set(re.findall(r"\./dev ([a-z]+)", re.sub(r"`\./dev`", "", page.read_text()))) <= set(
        verbs
    )


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"{page.relative_to(ROOT)})" not in readme] == []
