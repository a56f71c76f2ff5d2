"""Images in a prompt, whose features take the place of the embeddings of placeholder tokens."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from torch.overrides import TorchFunctionMode
from transformers.cache_utils import Cache

from pumice._core import UnsupportedError
from pumice.llm._encoder import image_shape
from pumice.llm._source import Source, on_device_of, parameters_of

_PIXEL_MASK = "pixel_attention_mask"
_OTHER_MEDIA = ("pixel_values", "image_", "input_features", "input_values", "audio_")


class _WholeBatches(TorchFunctionMode):
    """Makes a list of a batch's items one piece that holds them all, as it would fix their number.

    Models return the features of images as such a list, only for their caller to join it again.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        lists = func in (Tensor.__len__, Tensor.unbind) and args[1:] in [(), (0,)] and not kwargs
        if lists and args[0].ndim == 3:
            return 1 if func is Tensor.__len__ else (args[0].flatten(0, 1),)
        return func(*args, **(kwargs or {}))


def _features(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    """A row for each placeholder, in their order."""
    pixels = {name: x for name, x in inputs.items() if name != "input_ids"}
    with _WholeBatches():
        pieces = model.get_image_features(**pixels, return_dict=True).pooler_output
    return torch.cat([x.flatten(0, -2) for x in ([pieces] if torch.is_tensor(pieces) else pieces)])


class _Reached(Exception):
    pass


def _language_inputs(model: Any, inputs: dict[str, Tensor]) -> dict[str, Any]:
    """What the model passes to its language model, which does not run."""
    found: dict[str, Any] = {}

    def note(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        found.update({k: x for k, x in kwargs.items() if isinstance(x, Tensor | list | dict)})
        raise _Reached

    with model.get_decoder().register_forward_pre_hook(note, with_kwargs=True), suppress(_Reached):
        model(**inputs, use_cache=False)
    return found


def _example_pixels(model: Any) -> dict[str, Tensor]:
    """Two images. A model that masks pixels takes them as one batch of several."""
    shape = image_shape(model.config.vision_config)
    pixels = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    if _PIXEL_MASK not in parameters_of(model):
        return {"pixel_values": pixels}
    mask = torch.ones(1, 2, *shape[1:], dtype=torch.int64)
    return {"pixel_values": pixels[None].clone(), _PIXEL_MASK: mask}


class Images(Source):
    role = "images"
    mismatch = "the prompt must have one image token for each feature of the images"

    def __init__(self, model: Any, max_tokens: int, dtype: torch.dtype) -> None:
        super().__init__()
        if "token_type_ids" in parameters_of(model):
            raise UnsupportedError("its images change which tokens attend to each other")
        self.token: int = model.config.image_token_id
        pixels = _example_pixels(model)
        width = self._check_merging(model, on_device_of(model, pixels))
        self.examples = {"input_ids": torch.zeros(1, 2, dtype=torch.int64), **pixels}
        is_masked = _PIXEL_MASK in pixels
        self.masks = {_PIXEL_MASK: ("pixel_values", [0, 1, 3, 4])} if is_masked else {}
        count = Dim.DYNAMIC(min=1, max=max_tokens)
        self.dynamic_shapes = {name: {int(is_masked): count} for name in pixels}
        self.dynamic_shapes["input_ids"] = {1: count}
        # By position in the prompt.
        self.features = nn.Buffer(torch.zeros(max_tokens, width, dtype=dtype))
        self.is_image = nn.Buffer(torch.zeros(max_tokens, dtype=torch.bool))

    def _check_merging(self, model: Any, pixels: dict[str, Tensor]) -> int:
        """Compares with what the model itself makes of the images. Returns a feature's size."""
        features = _features(model, pixels)
        ids = torch.full((1, len(features)), self.token, device=features.device)
        given = _language_inputs(model, {"input_ids": ids, **pixels})
        embeddings = given.pop("inputs_embeds")[0]
        if given or not torch.allclose(embeddings, features.to(embeddings), 1e-2, 1e-4):
            raise UnsupportedError("its images do more than replace the embeddings of tokens")
        return features.shape[1]

    def encode(self, model: Any, inputs: dict[str, Tensor]) -> None:
        features = _features(model, inputs)
        is_image = inputs["input_ids"][0] == self.token
        so_far = is_image.cumsum(0)
        # Tracing would draw conclusions from an equality, and fix the number of images.
        mismatch: Any = (so_far[-1] - features.shape[0]).abs().item()
        torch._check(mismatch <= 0)
        # A check holds only if something depends on its value.
        rows = (so_far - 1).clamp(min=mismatch)
        count = is_image.shape[0]
        self.features.narrow(0, 0, count).copy_(features[rows])
        self.is_image.zero_().narrow(0, 0, count).copy_(is_image)

    @contextmanager
    def step_inputs(
        self, model: Any, tokens: Tensor, position: int, cache: Cache
    ) -> Iterator[dict[str, Any]]:
        def with_images(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
            count = tokens.shape[1]
            is_image = self.is_image.narrow(0, position, count) & (tokens == self.token)
            features = self.features.narrow(0, position, count).float()
            merged = torch.where(is_image.unsqueeze(-1), features, kwargs["inputs_embeds"])
            return args, kwargs | {"inputs_embeds": merged}

        with model.get_decoder().register_forward_pre_hook(with_images, with_kwargs=True):
            yield {"input_ids": tokens, "cache": cache}


def takes_media(model: Any) -> bool:
    return any(name.startswith(_OTHER_MEDIA) for name in parameters_of(model))
