"""PyTorch's result for a model, and how far from it another may lie. The tests use it too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from bench.models import Inputs
from bench.peers import placed

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FP32_TOLERANCE = 2e-4


def relative_error(out: Any, ref: Any) -> float:
    """‖out - ref‖ / ‖ref‖. A NaN in either gives NaN, which is below no bound."""
    ref = torch.as_tensor(ref).detach().double()
    out = torch.as_tensor(out).detach().to(ref.device).double()
    if out.shape != ref.shape:
        raise ValueError(f"shape {list(out.shape)}, expected {list(ref.shape)}")
    return float((out - ref).norm() / ref.norm())


@contextmanager
def full_precision() -> Iterator[None]:
    """cuDNN would otherwise round fp32 operands to TF32."""
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


class Reference:
    def __init__(self, module: torch.nn.Module, inputs: Inputs, other: Inputs, half: bool) -> None:
        with full_precision():
            exact, placed_inputs = placed(module, inputs, DEVICE, False)
            self.output: torch.Tensor = exact(*placed_inputs)
            # How far another input moves the output.
            self.signal = relative_error(exact(*(x.to(DEVICE) for x in other)), self.output)
            self.tolerance = FP32_TOLERANCE
            if half:
                # Random networks amplify rounding, so the bound is twice PyTorch's own fp16 error.
                rounded, placed_inputs = placed(module, inputs, DEVICE, True)
                self.tolerance = 2 * relative_error(rounded(*placed_inputs), self.output)
        if not self.signal > 4 * self.tolerance:
            raise ValueError(
                f"the check could not fail: another input moves the output by {self.signal:.2g}, "
                f"and the tolerance is {self.tolerance:.2g}"
            )
