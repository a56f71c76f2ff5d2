"""Ranks sentences by how close they are in meaning to the first, with all-MiniLM-L6-v2.

./dev exec python examples/embeddings.py "A cat naps." "The kitten is asleep." "Stocks fell."
"""

import sys
from typing import Any

import torch
from torch.export import Dim
from transformers import AutoModel, AutoTokenizer

import pumice

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class Embedder(torch.nn.Module):
    """The mean over a sentence's tokens, scaled to length 1."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(NAME)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder(input_ids, attention_mask).last_hidden_state
        return torch.nn.functional.normalize((tokens * attention_mask[..., None]).sum(1))


def tokenize(sentences: list[str]) -> tuple[Any, Any]:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    batch = tokenizer(sentences, padding=True, truncation=True, return_tensors="pt")
    return batch["input_ids"], batch["attention_mask"]


def compile_embedder(module: Embedder) -> pumice.Model:
    """One model for any number of sentences of any length."""
    sizes = {0: Dim("sentences"), 1: Dim("tokens", max=512)}
    return pumice.compile(module, tokenize(["An example.", "Another one."]), (sizes, sizes))


def main(sentences: list[str]) -> None:
    embed = compile_embedder(Embedder().eval())
    vectors = embed(*tokenize(sentences))
    similarities = (vectors[1:] @ vectors[0]).tolist()
    for similarity, sentence in sorted(zip(similarities, sentences[1:], strict=True), reverse=True):
        print(f"{similarity:5.2f}  {sentence}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(sys.argv[1:])
