"""Language models with random weights: tokens per second, and GPU memory."""

import hashlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch.export.passes import move_to_device_pass

import pumice.llm
from bench.cases import LanguageCase
from bench.measure import Row
from bench.peers import run_probe
from bench.settings import Settings

MAX_TOKENS = 4096
# The calls that are checked: a prompt and single tokens, and the same far into the cache.
CHECKED_COUNTS = [512, 1, 1, 512, 1]


def folder_of(cache: Path, case: LanguageCase) -> Path:
    sources = [Path(__file__), *sorted(Path(pumice.llm.__file__).parent.glob("*.py"))]
    recipe = [repr(case), version("torch"), version("transformers"), *map(Path.read_text, sources)]
    return cache / hashlib.sha256("".join(recipe).encode()).hexdigest()[:12] / case.name


def _build(case: LanguageCase, device: str) -> torch.nn.Module:
    from transformers import AutoModelForCausalLM, LlamaConfig

    torch.manual_seed(0)
    config = LlamaConfig(**case.shape, tie_word_embeddings=True, max_position_embeddings=MAX_TOKENS)
    with torch.device(device):
        model: torch.nn.Module = AutoModelForCausalLM.from_config(config)
    return model


def make(cache: Path, case: LanguageCase) -> None:
    """Writes the model, and what PyTorch makes of that very file."""
    folder = folder_of(cache, case)
    if (folder / "reference.npz").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pumice.llm.export(_build(case, device), folder / "model.pt2", MAX_TOKENS, case.weights)
    oracle = move_to_device_pass(torch.export.load(folder / "model.pt2"), device).module()
    tokens = torch.randint(case.shape["vocab_size"], (1, sum(CHECKED_COUNTS)))
    logits, position = [], 0
    for piece in tokens.split(CHECKED_COUNTS, 1):
        inputs = piece, torch.tensor(position), torch.tensor(1)
        logits.append(oracle(*(x.to(device) for x in inputs))["logits"].cpu())
        position += piece.shape[1]
    np.savez(folder / "reference", tokens=tokens, counts=CHECKED_COUNTS, logits=torch.cat(logits))


def make_in_parallel(cache: Path, cases: list[LanguageCase]) -> None:
    """A failure here is left for the case itself to meet and report."""
    # Each takes several cores and gigabytes.
    workers = min(len(cases), len(os.sched_getaffinity(0)) // 4)
    if workers < 2:
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        for case in cases:
            pool.submit(make, cache, case)


def speed(row: Row, case: LanguageCase, settings: Settings) -> None:
    make(settings.cache, case)
    folder = folder_of(settings.cache, case)
    row.values, row.details = run_probe("language_probe", folder.resolve(), settings.device)
