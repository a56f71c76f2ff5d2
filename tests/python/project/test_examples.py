import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile
import scipy.signal
import torch

from harness import export_file, relative_error
from pretrained import photo, picture, skip_unless_downloaded

ROOT = Path(__file__).parents[3]
# Spoken by the Flite synthesiser, in its voice "slt" from the CMU ARCTIC recordings.
SPEECH = ROOT / "tests/data/speech.wav"


def run(*command, **environment):
    environment = {**os.environ, **environment}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def difference(output):
    return float(re.search(r"difference +(\S+)", output)[1])


def test_demo_without_a_network_uses_random_weights(tmp_path):
    done = run(sys.executable, "examples/demo.py", HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert done.returncode == 0, done.stderr
    assert "Could not download" in done.stdout and "random weights" in done.stdout
    assert difference(done.stdout) <= 2e-4


@pytest.mark.slow
def test_demo_labels_its_photograph():
    skip_unless_downloaded("timm/resnet18.a1_in1k")
    done = run(sys.executable, "examples/demo.py")
    assert done.returncode == 0, done.stderr
    assert "military uniform" in done.stdout and difference(done.stdout) <= 2e-4


@pytest.mark.slow
def test_demo_refuses_what_is_no_image():
    done = run(sys.executable, "examples/demo.py", "LICENSE")
    assert done.returncode == 2 and "cannot read the image" in done.stderr


def test_classification_in_cpp(tmp_path):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 4, 16, 16), torch.nn.Flatten(), torch.nn.Linear(4 * 14 * 14, 10)]
    module = torch.nn.Sequential(*layers)
    path = export_file(module, photo())
    picture().save(tmp_path / "photo.ppm")
    done = run("classify", path, tmp_path / "photo.ppm")
    shown = re.findall(r"class (\d+): (\S+)%", done.stdout)
    scores, classes = module(photo())[0].softmax(0).topk(5)
    assert [int(index) for index, _ in shown] == classes.tolist(), done.stderr
    assert [float(score) for _, score in shown] == pytest.approx((100 * scores).tolist(), abs=0.06)
    assert run("classify", path, path).returncode == 2


def test_upscaling_on_an_applications_device(tmp_path):
    from PIL import Image
    from torchvision.transforms.functional import to_tensor

    from examples.upscale import train

    if not shutil.which("upscale"):
        pytest.skip("this build has no such example")
    module, paths = train.train(30), [tmp_path / name for name in ["m.pt2", "l.png", "s.png"]]
    train.export(module, paths[0])
    layer = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
    checks = {"VK_LAYER_VALIDATE_SYNC": "1", "VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "1"}
    done = run("upscale", *paths, **layer, **checks)
    assert done.stdout.startswith("upscaled in") and "Validation" not in done.stdout + done.stderr
    large, small = (to_tensor(Image.open(path)) for path in paths[1:])
    assert small[:3].std() > 0.1 and (large[3] == 1).all()
    assert (large[:3] - module(small[None, :3])[0].clamp(0, 1)).abs().max() < 1 / 255


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"), [("f4", 1, 0), ("i4", 2**31, 0), ("u1", 128, 128)]
)
def test_wav_files_of_any_kind_read_alike(tmp_path, dtype, scale, offset):
    from examples.transcribe import read_mono

    expected = scipy.io.wavfile.read(SPEECH)[1] / 2**15
    finer = scipy.signal.resample_poly(expected, 44100, 16000)
    stereo = np.stack([0.8 * finer, 1.2 * finer], 1) * scale + offset
    stored = stereo if dtype == "f4" else stereo.round()
    scipy.io.wavfile.write(tmp_path / "speech.wav", 44100, stored.astype(dtype))
    samples = read_mono(tmp_path / "speech.wav", 16000)[: len(expected)]
    assert np.linalg.norm(samples - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.slow
def test_transcription(tmp_path):
    skip_unless_downloaded("openai/whisper-tiny")
    done = run(sys.executable, "examples/transcribe.py", SPEECH, "--file", tmp_path / "model.pt2")
    assert done.stdout == "The weather is very nice today.\n", done.stderr


def test_sentence_embeddings():
    from examples import embeddings

    skip_unless_downloaded(embeddings.NAME)
    module = embeddings.Embedder().eval()
    inputs = embeddings.tokenize(["A cat naps.", "The kitten is fast asleep.", "Stocks fell."])
    vectors = embeddings.compile_embedder(module)(*inputs)
    assert relative_error(vectors, module(*inputs)) <= 1e-3
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[2] + 0.3


@pytest.mark.slow
def test_benchmark(tmp_path):
    arguments = ["--only", "resnet18,select-buffer", "--peers", "cpu", "--cache", tmp_path]
    outputs = ["--json", tmp_path / "rows.json", "--chart", tmp_path / "chart.svg"]
    done = run(sys.executable, "-m", "bench", *arguments, *outputs)
    assert done.returncode == 0, done.stdout + done.stderr
    model, operator = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert all(model["values"][column] > 0 for column in ["host", "resident", "cpu"])
    assert model["values"]["error"] <= model["details"]["tolerance"]
    assert operator["values"]["GB/s"] > 0
    assert "resnet18" in (tmp_path / "chart.svg").read_text()
