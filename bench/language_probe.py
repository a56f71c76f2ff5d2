"""Measures one language model, in a process of its own so that its GPU memory can be told."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import pumice
import pumice.llm
from bench.measure import median_ms, once_ms, require_close, tolerance_for
from pumice import _core

GENERATED = 128
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95}
# Products take fp16 operands, and a rounding that falls the other way spreads through the layers.
TOLERANCE = 5e-3


def used_mib() -> int | None:
    """As the driver counts it, so with pipelines and the allocator's slack."""
    if shutil.which("nvidia-smi") is None:
        return None
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query).split()))


def worst_error(model: pumice.Model, reference: Any) -> float:
    errors, position = [], 0
    for count, expected in zip(reference["counts"], reference["logits"], strict=True):
        _, logits = model(reference["tokens"][:, position : position + count], position, 1)
        errors.append(np.linalg.norm(logits - expected) / np.linalg.norm(expected))
        position += int(count)
    return float(np.max(errors))


def generation_rate(generator: pumice.llm.Generator, prompt: list[int], **sampling: Any) -> float:
    """Tokens per second after the first, which the prompt gives."""

    def milliseconds() -> float:
        tokens = generator.generate(prompt, GENERATED + 1, stop_ids=[], **sampling)
        next(tokens)
        return once_ms(lambda: list(tokens))

    return GENERATED * 1e3 / float(np.median([milliseconds() for _ in range(3)]))


def prompt_rate(generator: pumice.llm.Generator, prompt: list[int]) -> float:
    # Prompts that start alike would share the cache.
    prompts = itertools.cycle([[first, *prompt[1:]] for first in (0, 1)])
    milliseconds = median_ms(lambda: list(generator.generate(next(prompts), 1, stop_ids=[])))
    return len(prompt) * 1e3 / milliseconds


def main() -> None:
    folder, options = Path(sys.argv[1]), json.loads(sys.argv[2])
    prompt_length = int(sys.argv[3])
    reference = np.load(folder / "reference.npz")
    opener = pumice.tensor(np.zeros(1, np.float32), options["device"])
    idle = used_mib()
    generator = pumice.llm.Generator(folder / "model.pt2", **options)
    error = worst_error(generator.model, reference)
    # A Generator runs quantised weights, which have such an error, with "fast" by default.
    precision = options.get("precision", "fast" if reference["int8_error"] else "model")
    usual = max(TOLERANCE, reference["int8_error"]) if precision == "fast" else TOLERANCE
    require_close(error, tolerance_for({"precision": precision}, usual))

    text = np.resize(reference["tokens"], generator.max_tokens - GENERATED).tolist()
    values: dict[str, float | None] = {
        "prompt": prompt_rate(generator, text[:prompt_length]),
        "full cache": generation_rate(generator, text),
        "sampling": (sampling := generation_rate(generator, text[:1], **SAMPLING)),
        "generation": (greedy := generation_rate(generator, text[:1])),
        "sampling / greedy": sampling / greedy,
        "dispatches": generator.model.stats.dispatches,
    }
    memory, used = generator.model.describe()["memory"], used_mib()
    values["needed MiB"] = (
        sum(memory[f"{part}_bytes"] for part in ("weight", "state", "arena")) >> 20
    )
    values["used MiB"] = None if used is None or idle is None else used - idle
    values["error"] = error
    kernels = _core.profile(generator.model, np.array([text[:1]]), GENERATED // 2, 0)
    print(json.dumps([values, {"memory": memory, "kernels": kernels, "usual_error": float(usual)}]))
    del opener


if __name__ == "__main__":
    main()
