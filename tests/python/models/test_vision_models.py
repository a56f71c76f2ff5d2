"""Whole CNNs, exported plainly, against PyTorch."""

from functools import cache

import pytest
import torch

import pumice
from bench.models import Workload
from bench.reference import Reference
from bench.whole_models import live_peak
from harness import export_file, relative_error
from pretrained import photo, resnet18

MODELS = ["resnet18", "resnet50", "mobilenet_v2"]
# Small and odd for the quick suite: the same layers, with partial tiles everywhere.
SMALL, FULL = (67, 49), (224, 224)


@cache
def prepared(name, size):
    workload = Workload(name, size=size)
    module = workload.build()
    return workload, module, export_file(module, *workload.inputs())


def check_model(name, size, options):
    workload, module, path = prepared(name, size)
    inputs = workload.inputs()
    reference = Reference(module, inputs, workload.inputs(2), options.get("precision") == "fp16")
    model = pumice.load(path, **options)
    output = model(*inputs)
    assert output.dtype == torch.float32
    assert relative_error(output, reference.output) <= reference.tolerance
    model(*workload.inputs(2))
    assert torch.equal(model(*inputs), output)
    return model, module


def describe(value):
    return "-".join(map(str, value.values())) or "default" if isinstance(value, dict) else None


@pytest.mark.parametrize("name", MODELS)
def test_fp32_with_every_epilogue_fused(name):
    model, module = check_model(name, SMALL, {})
    convolutions = sum(isinstance(layer, torch.nn.Conv2d) for layer in module.modules())
    # Pooling and the classifier add theirs; a norm, residual or activation adds none.
    assert model.stats.dispatches == convolutions + (2 if name == "mobilenet_v2" else 3)
    assert model.stats.uniform_bytes == 0
    assert model.stats.arena_bytes <= 1.25 * live_peak(model)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"limits": "minimum"}) for name in MODELS),
        ("mobilenet_v2", {"precision": "fp16"}),
        ("resnet18", {"storage": "texture"}),
    ],
    ids=describe,
)
def test_options(name, options):
    check_model(name, SMALL, options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"limits": "minimum"},
        {"precision": "fp16"},
        {"precision": "fp16", "tier": "matrix"},
        {"precision": "fp16", "limits": "minimum"},
        {"storage": "texture", "tier": "subgroup"},
        {"fuse": False},
    ],
    ids=describe,
)
@pytest.mark.parametrize("name", MODELS)
def test_full_size(name, options):
    check_model(name, FULL, options)


def test_pretrained_resnet18_in_fp16():
    module, x = resnet18(), photo()
    output, expected = pumice.load(export_file(module, x), precision="fp16")(x), module(x)
    assert relative_error(output, expected) <= 1e-2
    assert output.argmax() == expected.argmax()
