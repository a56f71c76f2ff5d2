"""What the benchmark measures. A new case is a new line here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import partial

import torch
from torch.nn.functional import interpolate, scaled_dot_product_attention

from bench import cliffs
from bench.heavy import HEAVY
from bench.models import Workload

FP16 = {"precision": "fp16"}
# As on a device without matrix cores, at its quickest.
FAST = {"precision": "fast", "tier": "subgroup"}


@dataclass(frozen=True)
class ModelCase:
    """The latency of a whole model, beside the peers."""

    group: str
    name: str
    workload: Workload
    options: Mapping[str, str] = field(default_factory=dict)

    @property
    def half(self) -> bool:
        return self.options.get("precision") in ("fp16", "fast")


@dataclass(frozen=True)
class PteCase(ModelCase):
    """The same from a .pte file that was lowered for ExecuTorch's Vulkan backend."""


@dataclass(frozen=True)
class LoadCase(ModelCase):
    """Load time with empty and with warm caches, and the peak of host memory."""


@dataclass(frozen=True)
class NewLengthCase(ModelCase):
    """The cost of a sequence length that the model has not seen."""


@dataclass(frozen=True)
class KernelCase:
    """The GPU time of one operator's own kernels."""

    group: str
    name: str
    function: Callable[..., torch.Tensor]
    shapes: list[tuple[int, ...]]
    options: Mapping[str, str] = field(default_factory=dict)
    dtype: torch.dtype = torch.float32
    # The share of the inputs that must be read; a cache line counts whole.
    read: float = 1
    # Set for a case that arithmetic limits, not memory.
    flops: int = 0
    # Relative error. Pure movement is exact.
    tolerance: float = 0


@dataclass(frozen=True)
class OperatorCase:
    """A whole call of one operator, beside a CUDA graph of it."""

    group: str
    name: str
    function: Callable[..., torch.Tensor]
    arguments: list[cliffs.Argument]
    dtype: torch.dtype
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class HostStepCase:
    """What one more wait for the GPU adds to a call, with the small kernels around it."""

    group: str
    name: str
    function: Callable[..., torch.Tensor]
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class StreamCase:
    """Frames of this dtype through a small upscaler, with several calls in flight."""

    group: str
    name: str
    dtype: torch.dtype
    size: tuple[int, int] = (1080, 1920)
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LanguageCase:
    """Tokens per second of a Llama of this shape, or of a Qwen3-MoE if it has experts."""

    group: str
    name: str
    shape: Mapping[str, int]
    weights: str
    options: Mapping[str, str] = field(default_factory=dict)
    max_tokens: int = 4096
    prompt: int = 512

    @property
    def has_experts(self) -> bool:
        return "num_experts" in self.shape


Case = ModelCase | KernelCase | OperatorCase | HostStepCase | StreamCase | LanguageCase

CNNS = ["mobilenet_v2", "resnet18", "resnet50"]
SIX = [*CNNS, "vit_b_16", "minilm", "bert_base"]
OTHERS = {
    "resnext50": Workload("resnext50"),
    "efficientnet_b0": Workload("efficientnet_b0"),
    "convnext_tiny": Workload("convnext_tiny"),
    "clip_text-77": Workload("clip_text", tokens=77),
    "resnet18-299x187": Workload("resnet18", size=(299, 187)),
    "mobilenet_v2-b3-161x161": Workload("mobilenet_v2", batch=3, size=(161, 161)),
    "minilm-b5-37": Workload("minilm", batch=5, tokens=37),
}


def _llama(
    width: int, inner: int, layers: int, heads: tuple[int, int], words: int
) -> dict[str, int]:
    return {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "vocab_size": words,
    }


SMOLLM2_135M = _llama(576, 1536, 30, (9, 3), 49152)
LLAMA_1B = _llama(2048, 8192, 16, (32, 8), 128256)
LLAMA_8B = _llama(4096, 14336, 32, (32, 8), 128256)
QWEN3_30B_A3B = _llama(2048, 6144, 48, (32, 4), 151936) | {
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}


def _movement(group: str, options: Mapping[str, str]) -> list[KernelCase]:
    def case(
        name: str,
        function: Callable[..., torch.Tensor],
        shape: tuple[int, ...],
        read: float = 1,
        tolerance: float = 0,
    ) -> KernelCase:
        name = f"{name}-{group}"
        return KernelCase(group, name, function, [shape], options, read=read, tolerance=tolerance)

    double = partial(interpolate, scale_factor=2)
    return [
        case("repeat", lambda x: x.repeat(1, 4, 2, 2), (1, 64, 256, 256)),
        case("repeat-ragged", lambda x: x.repeat(1, 3, 2, 3), (2, 48, 200, 216)),
        case("slice-width", lambda x: x[..., 1:511:2], (1, 256, 512, 512)),
        case("slice-channels", lambda x: x[:, 3:131], (1, 256, 512, 512), read=1 / 2),
        case("select", lambda x: x[3], (8, 64, 512, 512), read=1 / 8),
        case("nearest", double, (1, 64, 512, 512)),
        case("bilinear", partial(double, mode="bilinear"), (1, 64, 512, 512), tolerance=1e-6),
    ]


def _product(name: str, options: Mapping[str, str]) -> KernelCase:
    shapes: list[tuple[int, ...]] = [(4096, 4096)] * 2
    return KernelCase(
        "matmul", name, torch.mm, shapes, options, torch.float16, flops=2 * 4096**3, tolerance=1e-3
    )


def _attention(suffix: str, options: Mapping[str, str]) -> list[KernelCase]:
    def case(heads: int, tokens: int, size: int, causal: bool = False) -> KernelCase:
        return KernelCase(
            "attention",
            f"{'causal' if causal else 'attention'}-{size}{suffix}",
            partial(scaled_dot_product_attention, is_causal=causal),
            [(1, heads, tokens, size)] * 3,
            options,
            torch.float16,
            flops=(2 if causal else 4) * heads * tokens**2 * size,
            tolerance=1e-3,
        )

    full = [case(16, 4096, size) for size in (40, 64, 80, 128)]
    return [*full, case(16, 4096, 128, causal=True), case(8, 2048, 256)]


CASES: list[Case] = [
    *(ModelCase("models", name, Workload(name), FP16) for name in SIX),
    *(ModelCase("others", name, workload, FP16) for name, workload in OTHERS.items()),
    *(ModelCase("batch32", f"{name}-b32", Workload(name, batch=32), FP16) for name in SIX),
    *(ModelCase("heavy", f"{each.model}-heavy", each, FP16) for each in HEAVY),
    ModelCase("memory", "vae_decoder-1024", replace(HEAVY[1], size=(128, 128)), FP16),
    *(ModelCase("heavy-fast", f"{each.model}-fast", each, FAST) for each in HEAVY),
    *(ModelCase("fp32", f"{name}-fp32", Workload(name)) for name in SIX),
    *(
        ModelCase("phone", f"{name}-fp32-{s}", Workload(name), {"tier": "subgroup", "storage": s})
        for s in ("buffer", "texture")
        for name in CNNS
    ),
    *(
        ModelCase("tiers", f"{name}-{tier}", Workload(name), FP16 | {"tier": tier})
        for name in ("resnet50", "bert_base")
        for tier in ("baseline", "subgroup", "matrix")
    ),
    *(PteCase("executorch", f"{name}-pte", Workload(name), FP16) for name in CNNS),
    LanguageCase("llm", "smollm2-135m-fp16", SMOLLM2_135M, "fp16"),
    *(LanguageCase("llm", f"llama-1b-{kind}", LLAMA_1B, kind) for kind in ("fp16", "int8", "int4")),
    LanguageCase("llm", "llama-8b-int4", LLAMA_8B, "int4"),
    LanguageCase("llm", "qwen3-30b-a3b-int4", QWEN3_30B_A3B, "int4"),
    LanguageCase("llm-long", "llama-8b-int4-8192", LLAMA_8B, "int4", {}, 8192 + 128, 8192),
    LanguageCase("llm-fast", "llama-1b-int4-fast", LLAMA_1B, "int4", FAST),
    LanguageCase("llm-fast", "llama-8b-int4-fast", LLAMA_8B, "int4", FAST),
    LoadCase("load", "resnet50-load", Workload("resnet50"), FP16),
    LoadCase("load", "unet-load", HEAVY[0], FP16),
    NewLengthCase("dynamic", "minilm-new-length", Workload("minilm", dynamic_tokens=True), FP16),
    _product("matmul-4096", {}),
    _product("matmul-4096-fast", FAST),
    *_attention("", {}),
    *_attention("-fast", FAST),
    *(
        OperatorCase("operators", name, function, arguments, dtype)
        for dtype, table in [(torch.float16, cliffs.PRODUCTS), (torch.float32, cliffs.OTHERS)]
        for name, (function, arguments) in table.items()
    ),
    *(HostStepCase("steps", name, function) for name, function in cliffs.HOST_STEPS.items()),
    StreamCase("stream", "1080p-bytes", torch.uint8, options=FP16),
    StreamCase("stream", "1080p-floats", torch.float32, options=FP16),
    *_movement("buffer", {}),
    *_movement("texture", {"storage": "texture"}),
    KernelCase("transpose", "transpose-2d", torch.t, [(8192, 8192)]),
    KernelCase("transpose", "transpose-odd", torch.t, [(8191, 6007)]),
    KernelCase("transpose", "nchw-to-nhwc", lambda x: x.permute(0, 2, 3, 1), [(4, 64, 512, 512)]),
    *(
        KernelCase("sweep", f"flip-{mib}MiB", lambda x: x.flip(1), [(mib, 256, 1024)])
        for mib in (100, 256, 512, 1024, 2048)
    ),
]

# What runs by default on a software device, where the whole list would take hours.
QUICK = [*CNNS, "minilm", "resnet50-load"]


def select(patterns: list[str], option_sets: list[dict[str, str]]) -> list[Case]:
    """The cases whose names or groups match, each with every set of options."""

    def matches(case: Case, pattern: str) -> bool:
        return fnmatch(case.name, pattern) or fnmatch(case.group, pattern)

    for pattern in patterns:
        if not any(matches(case, pattern) for case in CASES):
            raise ValueError(f"no case or group matches '{pattern}'; see --list")
    return [
        replace(case, name=" ".join([case.name, *each.values()]), options={**case.options, **each})
        for case in CASES
        if any(matches(case, pattern) for pattern in patterns)
        for each in option_sets
    ]
