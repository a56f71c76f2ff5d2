"""The encoder of an encoder-decoder model, which fills the cache of cross-attention once."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache

from pumice._core import UnsupportedError
from pumice.llm._cache import LayerCache, as_states, token_rows
from pumice.llm._source import Source, on_device_of, parameters_of, run

# The most frames that an encoder of sound may give, if its configuration has no limit.
_DEFAULT_FRAMES = 2048
_MASK = "encoder_attention_mask"


def image_shape(config: Any) -> tuple[int, ...]:
    size = config.image_size
    return getattr(config, "num_channels", 3), *((size, size) if isinstance(size, int) else size)


def _example(encoder: Any, name: str) -> tuple[Tensor, bool]:
    """An input of the encoder, and whether its dimension 1 is a length that may vary."""
    config = encoder.config
    if name == "input_ids":
        return torch.zeros(1, 2, dtype=torch.int64), True
    if name == "input_values":
        return torch.zeros(1, 4000), True
    if name == "pixel_values":
        return torch.zeros(1, *image_shape(config)), False
    if name == "input_features" and hasattr(config, "input_feat_per_channel"):
        return torch.zeros(1, 32, config.input_feat_per_channel * config.input_channels), True
    if name == "input_features" and hasattr(config, "num_mel_bins"):
        frames = config.max_source_positions
        for layer in encoder.children():
            frames *= layer.stride[0] if isinstance(layer, nn.Conv1d) else 1
        return torch.zeros(1, config.num_mel_bins, frames), False
    raise UnsupportedError(f"the shape of its encoder's input '{name}' is not known")


def _first_step(model: Any, inputs: dict[str, Tensor]) -> tuple[EncoderDecoderCache, Any, Any]:
    """The cache after one token, what the encoder gave, and the mask of that for the decoder."""
    cache, masks = EncoderDecoderCache(DynamicCache(), DynamicCache()), []
    output = model.get_encoder()(**inputs, return_dict=True)
    token = torch.zeros(1, 1, dtype=torch.int64, device=output[0].device)
    mask = {name: x for name, x in inputs.items() if name == "attention_mask"}
    with model.get_decoder().register_forward_pre_hook(
        lambda _, args, kwargs: masks.append(kwargs.get(_MASK)), with_kwargs=True
    ):
        run(model, cache, decoder_input_ids=token, encoder_outputs=output, **mask)
    return cache, output, masks[0]


class _Filled(DynamicLayer):  # type: ignore[misc]
    def __init__(self, cache: LayerCache) -> None:
        super().__init__()
        self.keys, self.values = as_states(cache.keys), as_states(cache.values)
        self.is_initialized = True


def _fill(buffer: Tensor, rows: Tensor) -> None:
    buffer.zero_().narrow(0, 0, rows.shape[0]).copy_(rows)


class Encoder(Source):
    role = "encoder"

    def __init__(self, model: Any, max_tokens: int, dtype: torch.dtype) -> None:
        super().__init__()
        encoder = model.get_encoder()
        name = encoder.main_input_name
        name = name if name in parameters_of(model) else model.main_input_name
        example, self.is_padded = _example(encoder, name)
        self.examples, self.dynamic_shapes, self.masks = {name: example}, {}, {}
        # Models cut a mask of samples down by arithmetic that would fix their number.
        if self.is_padded and name != "input_values":
            self.examples["attention_mask"] = torch.ones(example.shape[:2], dtype=torch.int64)
            self.masks["attention_mask"] = name, [0, 1]
        cache, output, _ = _first_step(model, on_device_of(model, self.examples))
        self.observed: Cache = cache.self_attention_cache
        self.output_type = type(output)
        _, self.capacity, self.width = output[0].shape
        if self.is_padded:
            self._allow_any_length(model, name, max_tokens)
        layers = cache.cross_attention_cache.layers
        if not layers or any(layer.keys is None for layer in layers):
            raise UnsupportedError("its cross-attention keeps nothing in transformers' Cache")
        self.cache = nn.ModuleList(LayerCache(x, self.capacity, dtype) for x in layers)

    def _allow_any_length(self, model: Any, name: str, max_tokens: int) -> None:
        """The step reads a padded cache through a mask, so that the host need not know a length."""
        if _MASK not in parameters_of(model.get_decoder()):
            raise UnsupportedError("its decoder takes no mask of the encoder's output")
        config = model.get_encoder().config
        if name == "input_ids":
            limit = getattr(config, "max_position_embeddings", None)
            self.capacity = min(max_tokens, limit or max_tokens)
            length = Dim.DYNAMIC(min=1, max=self.capacity)
        else:
            self.capacity = getattr(config, "max_source_positions", _DEFAULT_FRAMES)
            length = Dim.DYNAMIC
        self.dynamic_shapes = {key: {1: length} for key in self.examples}
        self.mask = nn.Buffer(torch.zeros(self.capacity, dtype=torch.bool))

    def _layers(self) -> list[LayerCache]:
        return [layer for layer in self.cache if isinstance(layer, LayerCache)]

    def encode(self, model: Any, inputs: dict[str, Tensor]) -> None:
        # Nothing reads the rest of the decoder's work, so that is never computed.
        cache, _, mask = _first_step(model, inputs)
        for own, layer in zip(self._layers(), cache.cross_attention_cache.layers, strict=True):
            _fill(own.keys, token_rows(layer.keys))
            _fill(own.values, token_rows(layer.values))
        if self.is_padded:
            length = cache.cross_attention_cache.get_seq_length()
            _fill(self.mask, torch.ones(length) if mask is None else mask[0])

    @contextmanager
    def step_inputs(
        self, model: Any, tokens: Tensor, position: int, cache: Cache
    ) -> Iterator[dict[str, Any]]:
        def with_mask(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
            return args, kwargs | {_MASK: self.mask[None]}

        # Only its shape is read. A model that did more would give no token, not a wrong one.
        unread = torch.full((1, self.capacity, self.width), torch.nan)
        hook = model.get_decoder().register_forward_pre_hook
        with hook(with_mask, with_kwargs=True) if self.is_padded else nullcontext():
            yield {
                "decoder_input_ids": tokens,
                "encoder_outputs": self.output_type(last_hidden_state=unread),
                "cache": EncoderDecoderCache(cache, Cache(list(map(_Filled, self._layers())))),
            }
