"""llama.cpp on Vulkan, as the peer for language models. Its weights are random too."""

import json
import os
import shutil
import statistics
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bench.cases import LanguageCase

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / ".env/tools/llama.cpp"
PACKAGE = "llama.cpp=9222"
# Its first runs are slow, so the median needs many.
REPEATS = 11
WITHOUT_MATRICES = {"GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}


def is_at_hand() -> bool:
    return shutil.which("llama-bench") is not None or (ROOT / ".env").exists()


def fetched() -> Path:
    """llama-bench from conda-forge, in an environment of its own."""
    path = FOLDER / "bin/llama-bench"
    if not path.exists():
        subprocess.run([ROOT / "scripts/conda.sh", FOLDER, PACKAGE], check=True)
    return path


def _head_size(shape: Mapping[str, int]) -> int:
    return shape.get("head_dim", shape["hidden_size"] // shape["num_attention_heads"])


def _matrices(case: LanguageCase) -> dict[str, tuple[int, ...]]:
    """By name: the experts if any, the rows, and their length. The embedding is the output too."""
    shape = case.shape
    width, inner = shape["hidden_size"], shape["intermediate_size"]
    queries = _head_size(shape) * shape["num_attention_heads"]
    keys = _head_size(shape) * shape["num_key_value_heads"]
    stack, suffix = [], ""
    if case.has_experts:
        stack, suffix, inner = [shape["num_experts"]], "_exps", shape["moe_intermediate_size"]
    layer = {
        "attn_q": (queries, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, queries),
        f"ffn_gate{suffix}": (*stack, inner, width),
        f"ffn_up{suffix}": (*stack, inner, width),
        f"ffn_down{suffix}": (*stack, width, inner),
    }
    layers = range(shape["num_hidden_layers"])
    table = {"token_embd": (shape["vocab_size"], width)}
    return table | {f"blk.{i}.{name}": size for i in layers for name, size in layer.items()}


def _add_routing(writer: Any, shape: Mapping[str, int], random: np.random.Generator) -> None:
    """What a Qwen3-MoE has beside a Llama's kinds of tensor."""
    writer.add_expert_count(shape["num_experts"])
    writer.add_expert_used_count(shape["num_experts_per_tok"])
    writer.add_expert_feed_forward_length(shape["moe_intermediate_size"])
    for i in range(shape["num_hidden_layers"]):
        router = random.standard_normal((shape["num_experts"], shape["hidden_size"]), np.float32)
        writer.add_tensor(f"blk.{i}.ffn_gate_inp.weight", 0.02 * router)
        for name in ("attn_q_norm", "attn_k_norm"):
            writer.add_tensor(f"blk.{i}.{name}.weight", np.ones(_head_size(shape), np.float32))


def write_model(case: LanguageCase, path: Path) -> None:
    import gguf

    kinds = gguf.GGMLQuantizationType
    kind = {"fp16": kinds.F16, "int8": kinds.Q8_0, "int4": kinds.Q4_0}[case.weights]
    shape, width = case.shape, case.shape["hidden_size"]
    writer = gguf.GGUFWriter(path, "qwen3moe" if case.has_experts else "llama")
    writer.add_context_length(case.max_tokens)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(shape["intermediate_size"])
    writer.add_block_count(shape["num_hidden_layers"])
    writer.add_head_count(shape["num_attention_heads"])
    writer.add_head_count_kv(shape["num_key_value_heads"])
    writer.add_key_length(_head_size(shape))
    writer.add_value_length(_head_size(shape))
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape["vocab_size"])
    writer.add_tokenizer_model("none")

    # Quantising billions of weights would take minutes, so each matrix repeats some random rows.
    random = np.random.default_rng(0)
    made = {}
    for name, size in _matrices(case).items():
        if size not in made:
            some = gguf.quantize(0.02 * random.standard_normal((251, size[-1]), np.float32), kind)
            made[size] = np.resize(some, (*size[:-1], some.shape[1]))
        writer.add_tensor(f"{name}.weight", made[size], raw_dtype=kind)
    layers = range(shape["num_hidden_layers"])
    for name in ["output", *(f"blk.{i}.{part}" for i in layers for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(width, np.float32))
    if case.has_experts:
        _add_routing(writer, shape, random)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _run(model: Path, flags: str, device: tuple[int, str], matrices: bool) -> list[Any]:
    index, name = device
    flags = f"-ngl 999 -fa 1 {flags} -r {REPEATS} -o json"
    done = subprocess.run(
        [shutil.which("llama-bench") or fetched(), "-m", model, *flags.split()],
        env={
            **os.environ,
            "GGML_VK_VISIBLE_DEVICES": str(index),
            **({} if matrices else WITHOUT_MATRICES),
        },
        capture_output=True,
        text=True,
        timeout=600,
    )
    if done.returncode != 0:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr[-400:]}")
    results: list[Any] = json.loads(done.stdout)
    if name not in results[0]["gpu_info"]:
        raise RuntimeError(f"llama.cpp ran on '{results[0]['gpu_info']}', not on '{name}'")
    return results


def rates(
    model: Path, runs: list[tuple[int, int, int]], device: tuple[int, str], matrices: bool
) -> list[float]:
    """Tokens per second. A run is the tokens of a prompt, or to generate, and those before them."""
    found = {}
    # One start of the program takes a prompt and a generation at the same depth.
    for depth in {run[2] for run in runs}:
        prompt, generated = (max(run[i] for run in runs if run[2] == depth) for i in (0, 1))
        for result in _run(model, f"-p {prompt} -n {generated} -d {depth}", device, matrices):
            run = result["n_prompt"], result["n_gen"], depth
            found[run] = float(statistics.median(result["samples_ts"]))
    return [found[run] for run in runs]
