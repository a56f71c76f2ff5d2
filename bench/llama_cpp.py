"""llama.cpp on Vulkan, as the peer for language models. Its weights are random too."""

import json
import os
import shutil
import statistics
import subprocess
from pathlib import Path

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


def _matrices(case: LanguageCase) -> dict[str, tuple[int, int]]:
    """By name, the rows and their length. The output layer is the embedding table."""
    shape = case.shape
    width, inner = shape["hidden_size"], shape["intermediate_size"]
    keys = width // shape["num_attention_heads"] * shape["num_key_value_heads"]
    layer = {
        "attn_q": (width, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, width),
        "ffn_gate": (inner, width),
        "ffn_up": (inner, width),
        "ffn_down": (width, inner),
    }
    layers = range(shape["num_hidden_layers"])
    table = {"token_embd": (shape["vocab_size"], width)}
    return table | {f"blk.{i}.{name}": size for i in layers for name, size in layer.items()}


def write_model(case: LanguageCase, context: int, path: Path) -> None:
    import gguf

    kinds = gguf.GGMLQuantizationType
    kind = {"fp16": kinds.F16, "int8": kinds.Q8_0, "int4": kinds.Q4_0}[case.weights]
    shape, width = case.shape, case.shape["hidden_size"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(shape["intermediate_size"])
    writer.add_block_count(shape["num_hidden_layers"])
    writer.add_head_count(shape["num_attention_heads"])
    writer.add_head_count_kv(shape["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape["vocab_size"])
    writer.add_tokenizer_model("none")

    # Quantising billions of weights would take minutes, so each matrix repeats some random rows.
    random = np.random.default_rng(0)
    made = {}
    for name, (rows, length) in _matrices(case).items():
        if (rows, length) not in made:
            some = gguf.quantize(0.02 * random.standard_normal((251, length), np.float32), kind)
            made[rows, length] = np.resize(some, (rows, some.shape[1]))
        writer.add_tensor(f"{name}.weight", made[rows, length], raw_dtype=kind)
    layers = range(shape["num_hidden_layers"])
    for name in ["output", *(f"blk.{i}.{part}" for i in layers for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rates(
    model: Path, prompt: int, generated: int, device: tuple[int, str], matrices: bool
) -> tuple[float, float]:
    """Tokens per second of the prompt, and of generation."""
    index, name = device
    flags = f"-ngl 999 -fa 1 -p {prompt} -n {generated} -r {REPEATS} -o json".split()
    done = subprocess.run(
        [shutil.which("llama-bench") or fetched(), "-m", model, *flags],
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
    reading, writing = json.loads(done.stdout)
    if name not in reading["gpu_info"]:
        raise RuntimeError(f"llama.cpp ran on '{reading['gpu_info']}', not on '{name}'")
    return statistics.median(reading["samples_ts"]), statistics.median(writing["samples_ts"])
