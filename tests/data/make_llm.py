"""Writes a tiny language model of each kind in the current format, with PyTorch's results.

Run it once for a new format version. The files of earlier versions stay as they are.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import pumice.llm
from pumice.llm._description import FORMAT_VERSION

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "python"))

from decoders import logits_in_calls, random_decoder  # noqa: E402

model = random_decoder(
    "llama", vocab_size=48, hidden_size=32, intermediate_size=32, num_hidden_layers=1
)
recorded = {}
for kind in ("fp32", "fp16", "int8", "int4"):
    path = HERE / f"llm_{FORMAT_VERSION}_{kind}.pt2"
    pumice.llm.export(model, path, max_tokens=16, weights=kind)
    oracle = torch.export.load(path).module()
    tokens = [1, 30, 7, 12]
    while len(tokens) < 12:
        tokens.append(int(logits_in_calls(oracle, tokens, len(tokens))[-1].argmax()))
    recorded[f"{kind}_tokens"] = tokens
    recorded[f"{kind}_logits"] = logits_in_calls(oracle, tokens, len(tokens))
np.savez(HERE / f"llm_{FORMAT_VERSION}", **recorded)
