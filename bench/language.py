"""Language models with random weights: tokens per second, and GPU memory."""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch.export.passes import move_to_device_pass
from torch.overrides import TorchFunctionMode

import pumice.llm
from bench import llama_cpp
from bench.artifacts import whole_or_absent
from bench.cases import LanguageCase
from bench.language_probe import GENERATED
from bench.measure import Row
from bench.peers import run_probe
from bench.reference import relative_error
from bench.settings import Settings
from bench.turns import alone

# The calls that are checked: a prompt and single tokens, and the same far into the cache.
CHECKED_COUNTS = [512, 1, 1, 512, 1]
# PyTorch copies the matrices that each token picks, so more would not fit a GPU.
CHECKED_WITH_EXPERTS = [40, 1, 1, 40, 1]
# Between the starts of two matrices. No row is a multiple of it.
_STRIDE = 8 * 10007


def folder_of(cache: Path, case: LanguageCase) -> Path:
    sources = [Path(__file__), *sorted(Path(pumice.llm.__file__).parent.rglob("*.py"))]
    recipe = [
        repr((case.shape, case.max_tokens)),
        version("torch"),
        version("transformers"),
        *map(Path.read_text, sources),
    ]
    return cache / hashlib.sha256("".join(recipe).encode()).hexdigest()[:12] / case.weights


def _build(case: LanguageCase, device: str) -> torch.nn.Module:
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    family = "qwen3_moe" if case.has_experts else "llama"
    settings = {"tie_word_embeddings": True, "max_position_embeddings": case.max_tokens}
    config = AutoConfig.for_model(family, **case.shape, **settings, norm_topk_prob=True)
    with torch.device("meta"):
        model: Any = AutoModelForCausalLM.from_config(config, dtype=torch.float16)
    # The matrices are overlapping stretches of one random vector, so any shape fits the device.
    parameters = dict(model.named_parameters())
    size = max(x.numel() for x in parameters.values()) + _STRIDE * len(parameters)
    pool = torch.randn(size, dtype=torch.float16, device=device).mul_(config.initializer_range)

    def draw(place: int, like: torch.Tensor) -> torch.Tensor:
        if like.ndim == 1:
            return pool.new_ones(like.shape)
        view = pool[place * _STRIDE :][: like.numel()].view(like.shape)
        # PyTorch cannot save overlapping tensors, so those that may stay unquantised are copies.
        return view.clone() if case.weights == "fp16" or like.numel() < 2**20 else view

    drawn = {name: draw(place, x) for place, (name, x) in enumerate(parameters.items())}
    model.load_state_dict(drawn, strict=False, assign=True)
    model.tie_weights()
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to(device)
    return cast(torch.nn.Module, model)


class _Int8Activations(TorchFunctionMode):
    """Rounds what goes into each linear layer and expert as `precision="fast"` may.

    A random network magnifies rounding, so this shows how much error to expect of that.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = func in (torch.ops.aten.linear.default, torch.ops.aten.matmul.default)
        # Rotary angles may be a product too, of one term.
        if is_product and args[0].shape[-1] % 32 == 0:
            groups = args[0].unflatten(-1, (-1, 32))
            scales = groups.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
            args = ((groups / scales).round() * scales).flatten(-2), *args[1:]
        return func(*args, **(kwargs or {}))


def _logits(oracle: torch.nn.Module, tokens: torch.Tensor, counts: list[int]) -> torch.Tensor:
    """Those of the last token of each checked call."""
    logits, position = [], 0
    for chunk in tokens.split(counts, 1):
        numbers = (torch.tensor(n, device=tokens.device) for n in (position, 1))
        logits.append(oracle(chunk, *numbers)["logits"].cpu())
        position += chunk.shape[1]
    return torch.cat(logits)


def make(cache: Path, case: LanguageCase) -> None:
    """Writes the model, and what PyTorch makes of that very file."""
    folder = folder_of(cache, case)
    if (folder / "reference.npz").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pumice.llm.export(_build(case, device), folder / "model.pt2", case.max_tokens, case.weights)
    oracle = move_to_device_pass(torch.export.load(folder / "model.pt2"), device).module()
    counts = CHECKED_WITH_EXPERTS if case.has_experts else CHECKED_COUNTS
    tokens = torch.randint(case.shape["vocab_size"], (1, sum(counts)))
    logits = _logits(oracle, tokens.to(device), counts)
    int8_error = 0.0
    if case.weights.startswith("int"):
        with _Int8Activations():
            rounded = _logits(oracle, tokens.to(device), counts)
        int8_error = max(map(relative_error, rounded, logits))
    np.savez(
        folder / "reference",
        tokens=tokens,
        counts=counts,
        logits=logits,
        int8_error=int8_error,
    )


def gguf_file(cache: Path, case: LanguageCase) -> Path:
    path = folder_of(cache, case) / "model.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with whole_or_absent(path) as draft:
            llama_cpp.write_model(case, draft)
    return path


def speed(row: Row, case: LanguageCase, settings: Settings) -> None:
    with row.attempt("pumice"):
        make(settings.cache, case)
        options = json.dumps({"device": settings.device, **case.options})
        folder = folder_of(settings.cache, case).resolve()
        torch.cuda.empty_cache()
        with alone():
            row.values, row.details = run_probe("language_probe", folder, options, case.prompt)
    if "llama.cpp" not in settings.peers:
        return
    # By column: the tokens of the prompt, those generated, and those already in the cache.
    runs = {"llama.cpp prompt": (case.prompt, 0, 0), "llama.cpp generation": (0, GENERATED, 0)}
    if case.prompt + GENERATED == case.max_tokens:
        runs["llama.cpp full cache"] = 0, GENERATED, case.prompt
    row.values |= dict.fromkeys(runs)
    with row.attempt("llama.cpp"):
        model, device = gguf_file(settings.cache, case), (settings.device, settings.device_name)
        matrices = case.options.get("tier") not in ("baseline", "subgroup")
        with alone():
            rates = llama_cpp.rates(model, list(runs.values()), device, matrices)
        row.values |= dict(zip(runs, rates, strict=True))
