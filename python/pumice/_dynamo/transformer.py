"""`_transformer_encoder_layer_fwd`, the one operator of an nn.TransformerEncoderLayer in eval mode.

PyTorch has kernels for it but no decomposition. The arguments follow its schema.
"""

import math

import torch.nn.functional as F
from torch import Tensor

_PADDING_MASK = 1  # A `mask_type`: the mask is [batch, keys]. The others broadcast as they are.


def _attention(qkv: Tensor, heads: int, mask: Tensor | None, mask_type: int | None) -> Tensor:
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in qkv.chunk(3, -1))
    if mask is None:
        result = F.scaled_dot_product_attention(q, k, v)
    else:
        # As in PyTorch's kernel, any value but 0 hides a key, and a row with no key left is NaN.
        hidden = mask.bool()[:, None, None, :] if mask_type == _PADDING_MASK else mask.bool()
        result = F.scaled_dot_product_attention(q, k, v, ~hidden)
        result = result.masked_fill(hidden.all(-1, keepdim=True), math.nan)
    return result.transpose(1, 2).flatten(2)


def encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        x = _attention(F.linear(x, qkv_weight, qkv_bias), num_heads, mask, mask_type)
        return F.linear(x, proj_weight, proj_bias)

    def feed_forward(x: Tensor) -> Tensor:
        x = F.linear(x, ffn_weight_1, ffn_bias_1)
        return F.linear(F.gelu(x) if use_gelu else F.relu(x), ffn_weight_2, ffn_bias_2)

    x = src
    for block, weight, bias in [
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ]:
        if norm_first:
            x = x + block(F.layer_norm(x, [embed_dim], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), [embed_dim], weight, bias, eps)
    return x
