"""What rounding needs to know of a layer's inputs, measured while the model runs."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pumice.llm._rounding import Feedback, Statistics

# So many tokens are widened to fp32 at a time.
_TOKENS = 1024
# Each column counts for at least this share of the mean, as other text may use it.
_DAMPING = 0.01


def _feedback(rows: Tensor, diagonal: Tensor) -> Feedback | None:
    """The columns that matter most come last, and so are rounded first."""
    count, width = rows.shape
    order = diagonal.argsort()
    moments = diagonal.new_zeros(width, width)
    # The fewer tokens there are for each column, the more of their correlation is chance.
    trust = 4 * count / (4 * count + width)
    for part in rows.split(_TOKENS):
        ordered = part[:, order].float()
        moments.addmm_(ordered.T, ordered, alpha=trust / count)
    moments.diagonal().copy_(diagonal[order])
    factor, failed = torch.linalg.cholesky_ex(moments)
    return None if failed else Feedback(order, factor.div_(factor.diagonal().clone()))


def measure(inputs: Tensor, correlations: bool) -> Statistics | None:
    """None if the inputs say nothing, being absent, all zero or not finite."""
    rows = inputs.reshape(-1, inputs.shape[-1])
    sums = [part.float().square().sum(0) for part in rows.split(_TOKENS)]
    squares = torch.stack(sums).sum(0) / len(rows)
    if not 0 < (mean := float(squares.mean())) < torch.inf:
        return None
    diagonal = squares + mean * (_DAMPING + 1 / len(rows))
    return Statistics(diagonal / mean, _feedback(rows, diagonal) if correlations else None)


class _Finished(Exception):
    pass


def _finish(*_: object) -> None:
    raise _Finished


def observe(
    model: Any,
    inputs: Mapping[str, Tensor],
    names: Iterable[str],
    correlations: bool,
    use: Callable[[str, Statistics | None], None],
) -> None:
    """Runs the model once, and calls `use` when it first reaches each of the named layers.

    All the text goes through as one batch. So a layer's statistics are complete at once and gone
    before the next one's, however the model arranges its layers.
    """
    waiting = set(names)
    # Queries, keys and values have one input, and so do a gate and what it gates.
    latest: list[Any] = []

    def reached(name: str, _: nn.Module, args: tuple[Any, ...]) -> None:
        if name not in waiting or not args:
            return
        waiting.remove(name)
        if not latest or latest[0] is not args[0]:
            latest.clear()
            latest.extend([args[0], measure(args[0], correlations)])
        use(name, latest[1])

    with ExitStack() as stack, suppress(_Finished):
        for name in waiting:
            layer = model.get_submodule(name)
            stack.enter_context(layer.register_forward_pre_hook(partial(reached, name)))
        # The logits of every token would take more memory than all the rest.
        stack.enter_context(model.get_output_embeddings().register_forward_pre_hook(_finish))
        model(**inputs, use_cache=False)
