"""Attention with sinks: learned scores, one a head, that take a share of the softmax from the keys.

transformers appends them to the matrix of scores, which must then be stored. As the score of one
more key, whose value is zero, a sink runs in the ordinary attention kernels.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import repeat_kv
from transformers.masking_utils import sdpa_mask

from pumice.llm._half import through_half

_FULL, _HALF = "pumice_sinks", "pumice_half_sinks"


def _attend(
    half: bool,
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor,
    scaling: float,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    query = through_half(query) if half else query
    group = query.shape[1] // key.shape[1]
    key, value = (repeat_kv(nn.functional.pad(x, (0, 0, 1, 0)), group) for x in (key, value))
    scores = query @ key.mT * scaling
    if s_aux is not None:
        is_sink = torch.arange(key.shape[2]) == 0
        scores = torch.where(is_sink, s_aux.view(-1, 1, 1), scores)
    is_visible = nn.functional.pad(attention_mask, (1, 0), value=s_aux is not None)
    shares = torch.where(is_visible, scores, -torch.inf).softmax(-1)
    return (shares @ value).transpose(1, 2), None


def _mask(*args: Any, **kwargs: Any) -> Any:
    return sdpa_mask(*args, **kwargs | {"allow_is_causal_skip": False})


for _name in (_FULL, _HALF):
    AttentionInterface.register(_name, partial(_attend, _name == _HALF))
    AttentionMaskInterface.register(_name, _mask)


def fuse_sinks(model: Any, half: bool) -> None:
    """Gives the model this attention, if it has sinks and does nothing else to its scores."""
    has_sinks = any(isinstance(getattr(part, "sinks", None), Tensor) for part in model.modules())
    if has_sinks and not getattr(model.config, "attn_logit_softcapping", None):
        model.config._attn_implementation = _HALF if half else _FULL
