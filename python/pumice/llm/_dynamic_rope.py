"""Dynamic rotary scaling, whose frequencies follow the length of the sequence once that is long.

transformers branches on the length. Here the frequencies of every length are rows of a table.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS


def _scaled_layers(model: nn.Module) -> Iterator[tuple[Any, str | None]]:
    """Each rotary module with each kind of layer that it scales. None stands for all kinds."""
    for module in model.modules():
        kinds = getattr(module, "rope_type", "")
        for layer_type, kind in kinds.items() if isinstance(kinds, dict) else [(None, kinds)]:
            if kind == "dynamic":
                yield module, layer_type


def is_dynamic(model: nn.Module) -> bool:
    return any(_scaled_layers(model))


class DynamicRope:
    def __init__(self, model: nn.Module, max_tokens: int) -> None:
        """Changes the model's rotary modules, which from now on run only within `at_length`."""
        # Each module with the name of its frequencies, and the length up to which those are plain.
        self._tables: list[tuple[Any, str, int]] = []
        for module, layer_type in list(_scaled_layers(model)):
            plain = module.original_max_seq_len
            if max_tokens > plain:
                self._tabulate(module, layer_type, torch.arange(plain, max_tokens + 1))
            unscaled = module.rope_type | {layer_type: "default"} if layer_type else "default"
            module.rope_type = unscaled
        self.scaled_beyond = min((plain for *_, plain in self._tables), default=None)

    def _tabulate(self, module: Any, layer_type: str | None, lengths: torch.Tensor) -> None:
        name = f"{layer_type}_inv_freq" if layer_type else "inv_freq"
        formula = ROPE_INIT_FUNCTIONS["dynamic"]
        table, _ = formula(module.config, "cpu", seq_len=lengths[:, None], layer_type=layer_type)
        delattr(module, name)
        module.register_buffer(f"{name}_by_length", table)
        self._tables.append((module, name, int(lengths[0])))

    @contextmanager
    def at_length(self, length: int) -> Iterator[None]:
        with ExitStack() as stack:
            for module, name, plain in self._tables:
                table = getattr(module, f"{name}_by_length")
                row = torch.sym_max(length - plain, 0)
                torch._check(row < len(table))
                frequencies = table.narrow(0, row, 1)[0]
                stack.enter_context(patch.object(module, name, frequencies, create=True))
            yield
