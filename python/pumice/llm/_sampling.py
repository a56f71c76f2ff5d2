"""Drawing a token from logits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# A nucleus is seldom larger than this, and sorting a whole vocabulary takes longer than the model.
_FIRST_GUESS = 256
_ROWS = 16


def _likeliest(weights: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    """The places of the `count` largest weights, in falling order."""
    # Avoids sorting them all: at least `count` weights reach the `count`th largest of the columns'
    # maxima, and few more do.
    columns = weights.size // _ROWS
    bound = -np.inf
    if count <= columns:
        maxima = weights[: _ROWS * columns].reshape(_ROWS, columns).max(0)
        bound = np.partition(maxima, -count)[-count]
    places = np.flatnonzero(weights >= bound)
    return places[np.argsort(-weights[places], kind="stable")[:count]]


def _nucleus(weights: NDArray[np.float32], top_p: float) -> NDArray[np.intp]:
    """The fewest places whose weights make up `top_p` of all."""
    needed = top_p * weights.sum(dtype=np.float64)
    count = _FIRST_GUESS
    while True:
        places = _likeliest(weights, count)
        sums = np.cumsum(weights[places], dtype=np.float64)
        if sums[-1] >= needed or count >= weights.size:
            return places[: np.searchsorted(sums, needed) + 1]
        count *= 16


@dataclass(frozen=True)
class Sampler:
    """Temperature, then top-k, then top-p: the order that transformers uses."""

    temperature: float
    # 0 keeps all.
    top_k: int
    top_p: float
    random: np.random.Generator

    def draw(self, logits: NDArray[np.float32]) -> int:
        highest = logits.max()
        tokens = _likeliest(logits, self.top_k) if self.top_k else np.arange(logits.size)
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens] - highest) / np.float32(max(self.temperature, 1e-30)))
        if self.top_p < 1:
            kept = _nucleus(weights, self.top_p)
            tokens, weights = tokens[kept], weights[kept]
        sums = np.cumsum(weights, dtype=np.float64)
        return int(tokens[np.searchsorted(sums[:-1], self.random.random() * sums[-1], "right")])
