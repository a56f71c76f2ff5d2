"""The default kernels through Mesa's compilers for real GPUs. Nothing executes."""

import functools
import json

import numpy as np
import pytest
import torch
from torch.nn.functional import group_norm, scaled_dot_product_attention

from harness import export_file
from scripts.chips import CHIPS, run_on

LEAST_WAVES = 4
MOST_SECONDS = 3
HEAD_SIZES = [32, 40, 64, 80, 96, 128, 160, 192, 256]
PRECISIONS = ["model", "fp16", "fast"]

every_chip = pytest.mark.parametrize("chip", CHIPS)
every_precision = pytest.mark.parametrize("precision", PRECISIONS)


def assert_compiles_well(chip, *arguments):
    """Returns what the command printed."""
    output, pipelines = run_on(CHIPS[chip], *arguments)
    print(*pipelines, sep="\n")
    assert pipelines and all(each.registers >= 0 and each.spills >= 0 for each in pipelines)
    faults = [
        str(each)
        for each in pipelines
        if each.spills > 0
        or each.seconds > MOST_SECONDS
        or (
            CHIPS[chip].driver == "radeon" and "attention" in each.name and each.waves < LEAST_WAVES
        )
    ]
    assert not faults, "\n" + "\n".join(faults)
    return output


@functools.cache
def convolutional_net():
    """ResNet-18, and a block of MobileNetV2 for its depthwise convolution."""
    from torchvision.models import mobilenetv2, resnet18

    net = resnet18()
    net.layer1.append(mobilenetv2.InvertedResidual(64, 64, 1, 6))
    return export_file(net.eval(), torch.zeros(1, 3, 224, 224))


@functools.cache
def transformer():
    """A layer of BERT-base."""
    from bench.models import TEXT

    ids = torch.ones(1, 128, dtype=torch.int64)
    return export_file(TEXT["bert_base"](num_hidden_layers=1, vocab_size=512).eval(), ids, ids + 0)


@functools.cache
def spectra_and_statistics():
    """Fourier transforms of every radix, and a group norm in either layout."""

    def fn(planes, pixels, *signals):
        images = planes, pixels.permute(0, 3, 1, 2)
        return [*(group_norm(x, 32) for x in images), *map(torch.fft.fft, signals)]

    signals = (torch.zeros(64, length, dtype=torch.complex64) for length in (400, 840, 2048))
    return export_file(fn, torch.zeros(1, 128, 64, 64), torch.zeros(1, 64, 64, 320), *signals)


@functools.cache
def attention(queries):
    """At every head size: with a mask over keys that four heads share, and causal."""

    def each_size(mask, *inputs):
        triples = [inputs[i : i + 3] for i in range(0, len(inputs), 3)]
        attend = functools.partial(scaled_dot_product_attention, enable_gqa=True)
        masked = [attend(*triple, mask) for triple in triples]
        return masked + [attend(*triple, is_causal=True) for triple in triples if queries > 1]

    shapes = [(8, queries), (2, 1024), (2, 1024)]
    inputs = [torch.zeros(1, *shape, size) for size in HEAD_SIZES for shape in shapes]
    return export_file(each_size, torch.zeros(queries, 1024), *inputs)


@pytest.fixture(scope="module", params=["fp16", "int8", "int4"])
def decoder(request, tmp_path_factory):
    """A layer of Llama-3.2-1B."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    import pumice.llm
    from bench.cases import LLAMA_1B

    shape = LLAMA_1B | {"num_hidden_layers": 1, "vocab_size": 4096}
    model = AutoModelForCausalLM.from_config(LlamaConfig(**shape, tie_word_embeddings=True))
    path = tmp_path_factory.mktemp("decoder") / "model.pt2"
    pumice.llm.export(model, path, 2048, request.param)
    return path


@every_chip
@every_precision
@pytest.mark.parametrize("model", [convolutional_net, transformer, spectra_and_statistics])
def test_a_whole_model(model, precision, chip):
    output = assert_compiles_well(chip, "check", model(), "--precision", precision, "--json")
    kernels = json.loads(output)["kernels"]
    assert all(kernel["registers"] > 0 and kernel["spills"] == 0 for kernel in kernels)


@every_chip
@every_precision
@pytest.mark.parametrize("queries", [1, 1024], ids=["step", "prompt"])
def test_attention_at_each_head_size(queries, precision, chip):
    assert_compiles_well(chip, "check", attention(queries), "--precision", precision)


@every_chip
@pytest.mark.parametrize("precision", [each for each in PRECISIONS if each != "fp16"])
@pytest.mark.parametrize(("count", "position"), [(512, 0), (1, 1500)], ids=["prompt", "step"])
def test_a_decoder(decoder, count, position, precision, chip, tmp_path):
    flags = ["--precision", precision]
    for i, array in enumerate([np.ones((1, count), np.int64), position, 1]):
        np.save(tmp_path / f"{i}.npy", array)
        flags += ["--input", tmp_path / f"{i}.npy"]
    assert_compiles_well(chip, "run", decoder, *flags)
