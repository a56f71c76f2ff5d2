"""LongRoPE, whose frequencies depend on the length of the whole sequence."""

import json
import zipfile

import numpy as np
import pytest
import torch

import pumice.llm
from decoders import VOCABULARY, greedy, random_decoder

ORIGINAL = 600


def long_rope_decoder(model_type):
    rope = {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "short_factor": [1.0] * 8,
        "long_factor": np.linspace(2, 9, 8).tolist(),
        "original_max_position_embeddings": ORIGINAL,
    }
    own = {"original_max_position_embeddings": ORIGINAL} if model_type == "phi3" else {}
    return random_decoder(model_type, rope_parameters=rope, **own)


def without_statement(path):
    """As the first release wrote it, with a description that does not mention LongRoPE."""
    older = path.with_name("older.pt2")
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(older, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("pumice_llm.json"):
                fields = json.loads(content)
                del fields["long_rope"]
                content = json.dumps(fields | {"format_version": 1})
            target.writestr(name, content)
    return older


# Phi-3 computes its cache anew as the sequence becomes long, and Llama keeps it.
@pytest.mark.parametrize("model_type", ["phi3", pytest.param("llama", marks=pytest.mark.slow)])
def test_tokens_are_those_of_transformers_around_the_original_length(tmp_path, model_type):
    model, path = long_rope_decoder(model_type), tmp_path / "model.pt2"
    pumice.llm.export(model, path, max_tokens=768, weights="fp32")
    generators = pumice.llm.Generator(path), pumice.llm.Generator(without_statement(path))
    for length in (700, ORIGINAL - 3, ORIGINAL, ORIGINAL + 1, 20):
        prompt = torch.randint(3, VOCABULARY, (length,)).tolist()
        expected = greedy(model, prompt, 8)
        for generator in generators:
            assert list(generator.generate(prompt, 8)) == expected
