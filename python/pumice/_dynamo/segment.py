"""Runs one stretch of a graph on the GPU."""

import threading
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from pumice._core import InputError
from pumice._dynamo.loading import LoadedSegment, RefusedError, check_options, is_refusal
from pumice._dynamo.notices import Notices
from pumice._dynamo.partition import is_weight, partition
from pumice._dynamo.placement import left_behind, place_nodes
from pumice._dynamo.refusals import find_refused
from pumice._dynamo.settings import Settings
from pumice._dynamo.weights import Instance, Instances


def with_segments(
    module: GraphModule, settings: Settings, notices: Notices, refused: Collection[Node] = ()
) -> GraphModule:
    """A graph that does what `module` does, with all that it can on the GPU."""
    places = place_nodes(module.graph, refused)
    notices.stayed_behind(left_behind(places))
    return partition(module, places, lambda part: Segment(part, settings, notices))


class Segment(torch.nn.Module):
    """It writes to nothing and draws no random numbers, so a failed call may be made again."""

    def __init__(self, module: GraphModule, settings: Settings, notices: Notices) -> None:
        super().__init__()
        self.in_pytorch, self.settings, self.notices = module, settings, notices
        inputs = module.graph.find_nodes(op="placeholder")
        weights = [i for i, node in enumerate(inputs) if is_weight(node)]
        self.instances = Instances(weights, settings.compare_all_weights)
        self.parts: GraphModule | None = None
        self.lock = threading.Lock()

    def forward(self, *values: Any) -> Any:
        with self.lock:
            if self.parts is None:
                try:
                    return self._run(self.instances.find(values), values)
                except RefusedError:
                    self.parts = self._split(values)
                    self.instances = Instances([], compare_all=False)
        return self.parts(*values)

    def _split(self, values: Sequence[Any]) -> GraphModule:
        check_options(self.settings.load_options)
        refused = find_refused(self.in_pytorch, values, self.settings.load_options)
        return with_segments(self.in_pytorch, self.settings, self.notices, set(refused))

    def _run(self, instance: Instance, values: Sequence[Any]) -> Any:
        if instance.model is None:
            weights, options = self.instances.weights, self.settings.load_options
            instance.model = LoadedSegment(self.in_pytorch, values, weights, options)
        try:
            return instance.model(values)
        except Exception as error:
            if not is_refusal(error):
                raise
            return self._run_refused_call(values, error)

    def _run_refused_call(self, values: Sequence[Any], refusal: Exception) -> Any:
        try:
            results = self.in_pytorch(*values)
        except Exception as error:
            # The arguments are at fault, as with an index out of range.
            if isinstance(refusal, InputError):
                raise refusal from error
            raise
        self.notices.warn("Pumice leaves some calls to PyTorch", f"the first because of: {refusal}")
        return results
