"""Where a file rounds the operands of products to fp16."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def through_half(x: Tensor) -> Tensor:
    return x.half().float()


def overflows_half(model: Any, layer_name: str) -> bool:
    """Whether the model says that this layer needs fp32, as T5 does of its largest activations."""
    lists = ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict")
    kept = [name for key in lists for name in getattr(model, key, None) or ()]
    return any(f".{name}." in f".{layer_name}." for name in kept)


class HalfAttention(TorchFunctionMode):
    """Rounds attention's first `count` operands: queries, then keys and values if no cache does."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.scaled_dot_product_attention:
            args = (*map(through_half, args[: self.count]), *args[self.count :])
        return func(*args, **(kwargs or {}))
