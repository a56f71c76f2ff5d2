"""Quantised models, against PyTorch running the same quantised graph."""

import importlib
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pumice
from harness import assert_matches, check, relative_error


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.pte"


def quantized(module, x, quantizer):
    pt2e = importlib.import_module("torchao.quantization.pt2e.quantize_pt2e")
    prepared = pt2e.prepare_pt2e(torch.export.export(module.eval(), (x,)).module(), quantizer)
    prepared(x)
    return pt2e.convert_pt2e(prepared)


def layers(outputs):
    named = OrderedDict(up=nn.Linear(128, 256), relu=nn.ReLU(), down=nn.Linear(256, outputs))
    return nn.Sequential(named)


def assert_stays_quantized(model, module, bits):
    count = sum(m.in_features * m.out_features for m in module if isinstance(m, nn.Linear))
    assert model.stats.weight_bytes < 1.6 * count * bits / 8


@pytest.mark.parametrize(("bits", "fused"), [(8, set()), (4, {"linear_qcs4w"})])
def test_linear_with_a_scale_per_channel(pte, path, bits, fused):
    vulkan = importlib.import_module("executorch.backends.vulkan.quantizer.vulkan_quantizer")
    config = vulkan.get_symmetric_quantization_config(weight_bits=bits)
    module, x = layers(30), torch.randn(5, 128)
    reference = quantized(module, x, vulkan.VulkanQuantizer().set_global(config))
    model = pumice.load(pte.lower(torch.export.export(reference, (x,)), path))
    assert fused <= pte.fused_operators(path)
    assert_matches(model, reference, (x,))
    assert_stays_quantized(model, module, bits)


@pytest.mark.parametrize("dynamic", [False, True], ids=["4w", "8da4w"])
def test_linear_with_grouped_4_bit_weights(pte, path, dynamic):
    ao = importlib.import_module("torchao.quantization")
    kind = ao.Int8DynamicActivationIntxWeightConfig if dynamic else ao.IntxWeightOnlyConfig
    # The exporter fails here on 30 outputs, and on layers that are named by number.
    module = layers(32)
    ao.quantize_(module, kind(torch.int4, ao.PerGroup(32)))
    shapes = ({1: torch.export.Dim("length", max=16)},)
    model = pumice.load(pte.export(module, (torch.randn(1, 5, 128),), path, dynamic_shapes=shapes))
    assert ("linear_dq8ca_q4gsw" if dynamic else "linear_q4gsw") in pte.fused_operators(path)
    for length in (5, 1, 16):
        x = torch.randn(1, length, 128)
        # An activation on the edge between two integers may round either way.
        assert relative_error(model(x), module(x)) < (1e-3 if dynamic else 1e-5)
    assert_stays_quantized(model, module, 4)


def test_embedding_with_4_bit_weights(pte, path):
    ao = importlib.import_module("torchao.quantization")
    module, ids = nn.Sequential(nn.Embedding(500, 64)), torch.randint(500, (2, 7))
    config = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))
    ao.quantize_(module, config, lambda layer, _: isinstance(layer, nn.Embedding))
    model = pumice.load(pte.export(module, (ids,), path))
    assert "embedding_q4gsw" in pte.fused_operators(path)
    assert_matches(model, module, (ids,))
    assert model.stats.weight_bytes < 500 * 64
    with pytest.raises(pumice.InputError, match="outside the table"):
        model(torch.full_like(ids, 500))


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 8, (3, 2), stride=2, padding=1)
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.pointwise = nn.Conv2d(8, 8, 1)
        self.grouped = nn.Conv2d(8, 16, 3, groups=2)
        self.head = nn.Linear(4, 6)

    def forward(self, x):
        x = F.relu(self.first(x))
        return self.head(self.grouped(x + self.pointwise(F.relu(self.depthwise(x)))))


@pytest.mark.slow
@pytest.mark.parametrize("vulkan", [True, False], ids=["vulkan", "portable"])
def test_int8_cnn(pte, path, vulkan):
    importlib.import_module("executorch.kernels.quantized")
    xnnpack = importlib.import_module("executorch.backends.xnnpack.quantizer.xnnpack_quantizer")
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    x = torch.randn(1, 3, 14, 10)
    reference = quantized(Cnn(), x, xnnpack.XNNPACKQuantizer().set_global(config))
    model = pumice.load(pte.lower(torch.export.export(reference, (x,)), path, vulkan=vulkan))
    if vulkan:
        kinds = {"conv2d", "conv2d_dw", "conv2d_pw", "add", "linear"}
        assert {f"q8ta_{kind}" for kind in kinds} <= pte.fused_operators(path)
    # Sums in another order may tip a few values over to the next integer.
    out, ref = model(x), reference(x)
    assert (out - ref).abs().max() < 1.5 * ref.unique().diff().min()
    assert ((out - ref).abs() > 1e-6).float().mean() < 0.02


@pytest.mark.usefixtures("pte")
def test_conversions():
    importlib.import_module("torchao.quantization")
    importlib.import_module("executorch.exir.passes._quant_patterns_and_replacements")
    q, ao, int8 = torch.ops.quantized_decomposed, torch.ops.torchao, (-128, 127, torch.int8)

    def conversions(x, scales, zeros, packed, ids):
        results = []
        for way, arguments in [
            ("per_tensor", (0.05, 3)),
            ("per_tensor", q.choose_qparams.tensor(x, -128, 127, 1e-6, torch.int8)),
            ("per_channel", (scales, zeros, 0)),
            ("per_token", q.choose_qparams_per_token_asymmetric(x, torch.int8)),
        ]:
            integers = getattr(q, f"quantize_{way}")(x, *arguments, *int8)
            types = (*int8, torch.float32) if way == "per_token" else int8
            results += [integers, getattr(q, f"dequantize_{way}")(integers, *arguments, *types)]
        for mapping in ("ASYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"):
            chosen = ao.choose_qparams_affine(x, mapping, [1, 4], torch.int8, -8, 7)
            integers = ao.quantize_affine(x, [1, 4], *chosen, torch.int8, -8, 7)
            results += [*chosen, ao.dequantize_affine(integers, [1, 4], *chosen, torch.int8, -8, 7)]
        groups = x[:, :2].contiguous()
        return (
            *results,
            q.embedding_byte(packed, groups, groups + 1, 0, 255, ids),
            q.embedding_4bit.dtype(packed, groups, None, -8, 7, ids, dtype=torch.float32),
            q.embedding_2bit.dtype(packed, groups, None, -2, 1, ids, dtype=torch.float32),
        )

    torch.manual_seed(0)
    packed = torch.randint(256, (6, 4), dtype=torch.uint8)
    parameters = torch.rand(6) / 20 + 0.01, torch.randint(-5, 5, (6,))
    check(conversions, torch.randn(6, 8), *parameters, packed, torch.tensor([5, 0, 2]))


@pytest.mark.usefixtures("pte")
def test_fused_operators_that_the_models_above_lack():
    """ExecuTorch defines each of these in terms of PyTorch's operators."""
    importlib.import_module("executorch.backends.vulkan.custom_ops_lib")
    importlib.import_module("executorch.exir.passes._quant_patterns_and_replacements")
    vk = torch.ops.et_vk

    def fused(x, angles, image, weights, scales):
        static = (0.02, 3, weights, scales, scales, 0.0371, -2, scales)
        window = ([1, 1], [2, 2], [0, 0], [1, 1], [1, 1])
        return (
            vk.sdpa(x, x + 1, x * 2, angles[:, :3], 0.3),
            vk.apply_rotary_emb_interleaved(x[0], angles),
            *vk.apply_rotary_emb_hf(x, x * 2, angles[:, :4], angles[:, 4:], 1),
            vk.grid_priors(x, 8, 0.5),
            vk.q8ta_relu(image, 0.1, 3, 0.07, -5),
            vk.q8ta_pixel_shuffle(image, 0.1, 3, 1 / 0.07, -5, 2),
            vk.q8ta_conv2d_transposed(image, *static, *window, 1, "relu"),
        )

    torch.manual_seed(0)
    image, weights = (torch.randint(-99, 99, s, dtype=torch.int8) for s in [(1, 8, 3, 2), (4, 8)])
    check(fused, torch.randn(1, 2, 3, 8), torch.randn(3, 8), image, weights, torch.rand(4) / 90)
