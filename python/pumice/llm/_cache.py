"""What a model keeps from call to call, as buffers, and transformers' view of those."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicLayer, LinearAttentionLayer

from pumice._core import UnsupportedError

# For a layer that keeps nothing. Earlier versions of transformers leave a linear one unused.
_EMPTY_LAYER: Any = getattr(cache_utils, "DummyLayer", LinearAttentionLayer)
_KNOWN_LAYERS = (
    _EMPTY_LAYER,
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)
_FORGOTTEN = -(2**30)


def _states_of(layer: Any, kind: str) -> dict[int, Tensor]:
    return {i: x for i, x in getattr(layer, f"{kind}_states", {}).items() if x is not None}


def _holds_keys(layer: Any) -> bool:
    return getattr(layer, "keys", None) is not None


def _is_used(layer: Any) -> bool:
    return _holds_keys(layer) or bool(_states_of(layer, "conv") or _states_of(layer, "recurrent"))


def token_rows(states: Tensor) -> Tensor:
    """From transformers' [1, heads, tokens, size] to [tokens, heads, size]."""
    return states[0].transpose(0, 1)


def as_states(rows: Tensor) -> Tensor:
    return rows.transpose(0, 1)[None].float()


class LayerCache(nn.Module):
    """Buffers like those of `layer`. Tokens come first, so that the filled part is contiguous."""

    def __init__(self, layer: Any, tokens: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.holds_keys = _holds_keys(layer)
        self.window: int | None = getattr(layer, "sliding_window", None)
        if self.holds_keys:
            self.keys = nn.Buffer(torch.zeros(tokens, *layer.keys[0, :, 0].shape, dtype=dtype))
            self.values = nn.Buffer(torch.zeros(tokens, *layer.values[0, :, 0].shape, dtype=dtype))
        self.state_count: int = getattr(layer, "number_of_states", 0)
        for kind in ("conv", "recurrent"):
            for index, state in _states_of(layer, kind).items():
                self.register_buffer(f"{kind}_{index}", torch.zeros(state.shape))

    def states(self, kind: str) -> dict[int, Tensor]:
        found = {i: getattr(self, f"{kind}_{i}", None) for i in range(self.state_count)}
        return {i: state for i, state in found.items() if state is not None}


def _write_ring(ring: Tensor, start: Any, rows: Tensor) -> None:
    slot, count = start % len(ring), rows.shape[0]
    head = torch.sym_min(count, len(ring) - slot)
    torch._check(head >= 1)
    torch._check(head <= count)
    torch._check(slot + head <= len(ring))
    torch._check(count - head <= len(ring))
    ring.narrow(0, slot, head).copy_(rows.narrow(0, 0, head))
    ring.narrow(0, 0, count - head).copy_(rows.narrow(0, head, count - head))


class _Keys(DynamicLayer):  # type: ignore[misc]
    """Shows transformers the first `position` tokens of a LayerCache as a cache that grows."""

    def __init__(self, cache: LayerCache, position: int, is_ring: bool) -> None:
        DynamicLayer.__init__(self)
        self.cache, self.length, self.is_initialized = cache, position, True
        self.is_sliding = is_ring
        # The earlier tokens that this call can see, and the first of them.
        self.past = torch.sym_min(position, (cache.window or 0) - 1) if is_ring else position
        self.first = position - self.past

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        start, count = self.length, keys.shape[-2]
        self.length = start + count
        filled = []
        for buffer, new in ((self.cache.keys, keys), (self.cache.values, values)):
            if self.is_sliding:
                _write_ring(buffer, start, token_rows(new))
                rows = buffer.roll(-self.first, 0)
            else:
                buffer.narrow(0, start, count).copy_(token_rows(new))
                rows = buffer
            filled.append(as_states(rows.narrow(0, 0, self.past + count)))
        self.keys, self.values = filled
        return tuple(filled)

    def get_seq_length(self) -> int:
        return self.length

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.past + query_length, self.first


class _States(LinearAttentionLayer):  # type: ignore[misc]
    """Copies of a LayerCache's states for transformers to change. At position 0 they are zeros."""

    def __init__(self, cache: LayerCache, position: int) -> None:
        LinearAttentionLayer.__init__(self, cache.state_count)
        self.cache, self.length = cache, position
        goes_on = torch.full((), position) > 0
        for index, state in cache.states("conv").items():
            self.conv_states[index] = torch.where(goes_on, state, 0)
            self.conv_kernel_size[index] = state.shape[-1]
            self.is_conv_states_initialized[index] = self.has_previous_state[index] = True
        for index, state in cache.states("recurrent").items():
            self.recurrent_states[index] = torch.where(goes_on, state, 0)
            self.is_recurrent_states_initialized[index] = self.has_previous_state[index] = True

    def get_seq_length(self) -> int:
        return self.length

    def write_back(self) -> None:
        for kind, changed in (("conv", self.conv_states), ("recurrent", self.recurrent_states)):
            for index, state in self.cache.states(kind).items():
                state.copy_(changed[index])


class _KeysAndStates(_Keys, _States):
    def __init__(self, cache: LayerCache, position: int, is_ring: bool) -> None:
        _Keys.__init__(self, cache, position, is_ring)
        _States.__init__(self, cache, position)


class _Nothing(_EMPTY_LAYER):  # type: ignore[misc]
    def __init__(self, position: int) -> None:
        super().__init__()
        self.length = position

    def get_seq_length(self) -> int:
        return self.length


def _layers_of(observed: Cache) -> list[Any]:
    layers = list(observed.layers)
    # The last layers may share the keys of earlier ones.
    while layers and not _is_used(layers[-1]):
        layers.pop()
    for layer in layers:
        if type(layer) not in _KNOWN_LAYERS:
            raise UnsupportedError(f"its cache has a {type(layer).__name__}")
    if not layers or not all(_is_used(x) or type(x) is _EMPTY_LAYER for x in layers):
        raise UnsupportedError("not every layer keeps its state in transformers' Cache")
    return layers


class ModelCache(nn.ModuleList):
    """Buffers for `max_tokens` tokens, like those that a model has left in `observed`."""

    def __init__(
        self, observed: Cache, max_tokens: int, dtype: torch.dtype, whole_prompts: bool
    ) -> None:
        """With `whole_prompts`, one call must be able to fill the cache."""
        super().__init__()
        layers = _layers_of(observed)
        self.max_tokens = self.longest_call = max_tokens
        # How far a call may go back. None for any distance.
        self.rewind: int | None = None
        windows = {x.sliding_window for x in layers if getattr(x, "is_sliding", False)}
        # A ring holds a window and the tokens of one call, which are written before it is read.
        slack = min(max(4 * max(windows, default=0), 64), 512)
        rings = {w: w + slack for w in windows if w + 2 * slack <= max_tokens and not whole_prompts}
        if rings:
            self.longest_call = self.rewind = slack
        self.has_states = any(_states_of(x, "conv") or _states_of(x, "recurrent") for x in layers)
        if self.has_states:
            self.rewind = 0
        # A model's code for longer calls loops over their tokens, which would fix their number.
        if any(_states_of(x, "recurrent") for x in layers):
            self.longest_call = 1
        if whole_prompts and self.longest_call < max_tokens:
            raise UnsupportedError("it has recurrent layers, and rotary ones that scale by length")
        for layer in layers:
            tokens = rings.get(getattr(layer, "sliding_window", None), max_tokens)
            self.append(LayerCache(layer, tokens, dtype))
        if self.rewind is not None:
            self.furthest = nn.Buffer(torch.zeros((), dtype=torch.int64))

    def checked(self, tokens: Tensor, position: int) -> Tensor:
        """Ids that no embedding takes, if the cache has forgotten what came before `position`.

        Only the device knows that, and a bad index is how it fails a call and keeps its state.
        """
        if self.rewind is None:
            return tokens
        start = torch.full((), position)
        furthest = torch.where(start > 0, self.furthest, 0)
        self.furthest.copy_(torch.maximum(furthest, start + tokens.shape[1]))
        return torch.where(furthest - start > self.rewind, _FORGOTTEN, tokens)

    def _view(self, cache: LayerCache, position: int) -> Any:
        if not cache.holds_keys:
            return _States(cache, position) if cache.state_count else _Nothing(position)
        is_ring = len(cache.keys) < self.max_tokens
        return (_KeysAndStates if cache.state_count else _Keys)(cache, position, is_ring)

    @contextmanager
    def at(self, position: int) -> Iterator[Cache]:
        """The cache as it was after `position` tokens, for one run of the model."""
        layers = [self._view(cache, position) for cache in self if isinstance(cache, LayerCache)]
        yield Cache(layers=layers)
        for layer in layers:
            if isinstance(layer, _States):
                layer.write_back()
