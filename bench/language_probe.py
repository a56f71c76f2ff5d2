"""Measures one language model, in a process of its own so that its GPU memory can be told."""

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

PROMPT = 512
GENERATED = 128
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
        tokens = generator.generate(prompt, GENERATED + 1, **sampling)
        next(tokens)
        return once_ms(lambda: list(tokens))

    return GENERATED * 1e3 / float(np.median([milliseconds() for _ in range(3)]))


def main() -> None:
    folder, options = Path(sys.argv[1]), json.loads(sys.argv[2])
    reference = np.load(folder / "reference.npz")
    opener = pumice.tensor(np.zeros(1, np.float32), options["device"])
    idle = used_mib()
    generator = pumice.llm.Generator(folder / "model.pt2", **options)
    error = worst_error(generator.model, reference)
    usual = (
        max(TOLERANCE, reference["int8_error"]) if options.get("precision") == "fast" else TOLERANCE
    )
    require_close(error, tolerance_for(options, usual))

    text = np.resize(reference["tokens"], generator.max_tokens - GENERATED).tolist()
    values: dict[str, float | None] = {
        "prompt": PROMPT * 1e3 / median_ms(lambda: list(generator.generate(text[:PROMPT], 1))),
        "full cache": generation_rate(generator, text),
        "sampling": generation_rate(generator, text[:1], temperature=0.8, top_k=40, top_p=0.95),
        "generation": generation_rate(generator, text[:1]),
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
