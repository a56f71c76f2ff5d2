"""LongRoPE, which rotates every token by other frequencies once a sequence is long.

The graph picks the frequencies by the last position of each call. For the cache to agree with
transformers, the generator must therefore choose where its calls end.
"""

import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# Their `generate` computes the whole cache anew when the sequence becomes long.
_REFILLING_FAMILIES = ("phi3", "phi4_multimodal", "phimoe")


@dataclass(frozen=True)
class LongRope:
    # A sequence is long beyond this many tokens. Kinds of layer may each have their own.
    lengths: tuple[int, ...] = ()
    refills_cache: bool = False

    def least_first_call(self, total: int) -> int:
        """The tokens that the first call needs, to be rotated as a sequence of `total` is."""
        return max((length + 1 for length in self.lengths if total > length), default=1)

    def invalidates(self, position: int) -> bool:
        """Whether the cache's first `position` tokens must be computed again with the next."""
        return self.refills_cache and position in self.lengths


def _refills(class_paths: list[str]) -> bool:
    return any(f".{family}." in path for path in class_paths for family in _REFILLING_FAMILIES)


def of_model(model: Any) -> LongRope:
    parameters = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    kinds = [parameters, *(value for value in parameters.values() if isinstance(value, dict))]
    long = [kind for kind in kinds if kind.get("rope_type") == "longrope"]
    lengths = sorted({int(kind["original_max_position_embeddings"]) for kind in long})
    refills = _refills([cls.__module__ for cls in type(model).__mro__])
    return LongRope(tuple(lengths), bool(lengths) and refills)


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph["nodes"]:
        yield node
        for argument in node["inputs"]:
            if subgraph := argument["arg"].get("as_graph"):
                yield from _nodes(subgraph["graph"])


def of_graph(archive: zipfile.ZipFile, root: str) -> LongRope:
    """For a file whose description does not say. Its rotary layers compare with the length."""
    if b"long_inv_freq" not in archive.read(f"{root}data/constants/model_constants_config.json"):
        return LongRope()
    graph = json.loads(archive.read(f"{root}models/model.json"))["graph_module"]["graph"]
    lengths, layers = set(), []
    for node in _nodes(graph):
        layer = node["metadata"].get("nn_module_stack", "").rpartition(",")[2]
        if node["target"] == "torch.ops.aten.gt.Scalar" and "Rotary" in layer:
            lengths.add(int(node["inputs"][1]["arg"]["as_int"]))
            layers.append(layer)
    return LongRope(tuple(sorted(lengths)), _refills(layers))
