"""Models as people have them, exported plainly, against PyTorch. `-rP` shows the errors."""

import pytest
import torch

import pumice
from bench.reference import DEVICE, full_precision
from harness import export_file, relative_error
from pretrained import is_downloaded
from zoo import MODELS

# In fp32 the largest error is 5e-6, and in fp16 the smallest is 4e-4.
TOLERANCES = {"model": 2e-5, "fp16": 2e-2}
MOST_DISPATCHES = {"all-MiniLM-L6-v2": 60, "bert-base-uncased": 115, "u-net": 17, "upscaler": 4}
QUICK = ["all-MiniLM-L6-v2", "u-net", "upscaler"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in MODELS]
)
def test_model(name):
    entry = MODELS[name]
    pretrained = bool(entry.repository) and is_downloaded(entry.repository)
    module = entry.build(pretrained)
    calls = [entry.make_inputs(*sizes) for sizes in entry.sizes]
    path = export_file(module, *calls[0], dynamic_shapes=entry.dynamic_shapes)

    module.to(DEVICE)
    with full_precision():
        other, *expected = (
            module(*(x.to(DEVICE) for x in inputs)).cpu()
            for inputs in [entry.make_inputs(*entry.sizes[0]), *calls]
        )
    signal = relative_error(other, expected[0])
    for precision, tolerance in TOLERANCES.items():
        model = pumice.load(path, precision=precision)
        errors = [relative_error(model(*x), y) for x, y in zip(calls, expected, strict=True)]
        error = float(torch.tensor(errors).max())
        weights = "pretrained" if pretrained else "random"
        print(f"{name} {weights} {precision}: {error:.1e}, {model.stats.dispatches} dispatches")
        assert error <= tolerance
        assert model.stats.dispatches <= MOST_DISPATCHES.get(name, 250)
        assert signal > 10 * error, "another input hardly changes the output"
    path.unlink()
