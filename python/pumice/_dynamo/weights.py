"""Keeps loaded models in step with the host's weights."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pumice._core import InputError, Snapshot
from pumice._dynamo.loading import LoadedSegment
from pumice._dynamo.memory import span_bytes
from pumice._dynamo.writes import written_storages

# A weight of up to this many bytes is compared whole at every call, and a larger one is sampled.
_SMALL = 16 * 1024
# A load costs about as much as uploading the weights in this many calls.
_WORTH_A_LOAD = 100
# A weight that cuts this many models short in a row is passed as an input instead.
_STRIKES = 2


def _region(tensor: torch.Tensor, compare_all: bool) -> tuple[int, int, bool]:
    """Its address, its size, and whether to compare all of it."""
    size = span_bytes(tensor)
    if (
        size
        and tensor.storage_offset() * tensor.itemsize + size > tensor.untyped_storage().nbytes()
    ):
        raise InputError("a weight is larger than its storage, which may have been freed")
    # Samples of a tensor with gaps might all fall into them.
    return tensor.data_ptr(), size, compare_all or size <= _SMALL or size > tensor.nbytes


class _Watch:
    """Notices changes to some tensors.

    Version counters alone miss writes through `.data` or NumPy, and to inference tensors.
    """

    def __init__(self, tensors: Sequence[torch.Tensor], compare_all: bool) -> None:
        # While these live, no other tensor can come to lie at the same address.
        self._storages = [x.untyped_storage() for x in tensors]
        regions = [_region(x, compare_all) for x in tensors]
        self._snapshot = Snapshot(regions)
        sampled = [i for i, (_, _, whole) in enumerate(regions) if not whole]
        self._counted = [i for i in sampled if not tensors[i].is_inference()]
        self._versions = self._read_versions(tensors)

    def _read_versions(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        return [tensors[i]._version for i in self._counted]

    def changed(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        """The indices of those that differ. They must have the sizes and strides they had."""
        if changed := self._snapshot.changed(list(map(torch.Tensor.data_ptr, tensors))):
            return changed
        versions = self._read_versions(tensors)
        if versions == self._versions:
            return []
        pairs = zip(self._counted, versions, self._versions, strict=True)
        return [index for index, new, old in pairs if new != old]


@dataclass
class Instance:
    """One set of weights, and the model that holds them."""

    watch: _Watch
    # By position, the tensors that tell this instance from others. It ends with the first of them.
    identity: dict[int, weakref.ref[torch.Tensor]]
    known_writes: int
    model: LoadedSegment | None = None
    calls: int = 1


class Instances:
    """The sets of weights that one segment has met: a graph serves every instance of a module."""

    def __init__(self, candidates: Sequence[int], compare_all: bool) -> None:
        # The positions of the arguments that the models hold. The others are passed at each call.
        self.weights = list(candidates)
        self._compare_all = compare_all
        self._identifying: list[int] = []
        self._by_identity: dict[tuple[int, ...], Instance] = {}
        self._ended: list[tuple[dict[int, weakref.ref[torch.Tensor]], int]] = []
        self._strikes = dict.fromkeys(candidates, 0)
        # For a weight that is passed as an input, the call at which it gets another chance.
        self._returns: dict[int, float] = {}
        self._calls = 0

    def find(self, values: Sequence[Any]) -> Instance:
        """The instance for these arguments. It has no model if its weights are new or changed."""
        self._calls += 1
        if self._returns and self._calls >= min(self._returns.values()):
            self._returns = {i: call for i, call in self._returns.items() if call > self._calls}
            self._by_identity.clear()
        key = self._identify(values)
        instance = self._by_identity.get(key)
        if instance is not None and self._is_current(instance, values):
            instance.calls += 1
            return instance
        self._by_identity.pop(key, None)
        self._choose_weights(values)
        return self._add(values)

    def _identify(self, values: Sequence[Any]) -> tuple[int, ...]:
        return tuple([id(values[i]) for i in self._identifying])

    def _is_current(self, instance: Instance, values: Sequence[Any]) -> bool:
        tensors = [values[i] for i in self.weights]
        if instance.known_writes != written_storages.additions:
            instance.known_writes = written_storages.additions
            if any(x in written_storages for x in tensors):
                return False
        changed = instance.watch.changed(tensors)
        for index in changed:
            self._strike(self.weights[index], instance.calls)
        return not changed

    def _strike(self, position: int, calls_served: int) -> None:
        strikes = self._strikes[position] + 1 if calls_served < _WORTH_A_LOAD else 0
        self._strikes[position] = strikes
        if strikes >= _STRIKES:
            # Ever longer waits keep the loads few if the weight never comes to rest.
            self._returns[position] = self._calls + _WORTH_A_LOAD * 8 ** (strikes - _STRIKES)

    def _choose_weights(self, values: Sequence[Any]) -> None:
        """Leaves out the tensors that keep changing, and those that a compiled graph writes."""
        while self._ended:
            identity, calls = self._ended.pop()
            for position, tensor in identity.items():
                if tensor() is None and position not in self._returns:
                    self._strike(position, calls)
        self._returns |= {i: math.inf for i in self._strikes if values[i] in written_storages}
        weights = [i for i in self._strikes if i not in self._returns]
        # A small buffer that is replaced is a change to its module, not a sign of another one.
        identifying = [
            i
            for i in weights
            if isinstance(values[i], torch.nn.Parameter) or values[i].nbytes > _SMALL
        ]
        if (weights, identifying) != (self.weights, self._identifying):
            self.weights, self._identifying = weights, identifying
            self._by_identity.clear()

    def _add(self, values: Sequence[Any]) -> Instance:
        key = self._identify(values)

        def end(_: object) -> None:
            if ended := self._by_identity.pop(key, None):
                self._ended.append((ended.identity, ended.calls))

        watch = _Watch([values[i] for i in self.weights], self._compare_all)
        identity = {i: weakref.ref(values[i], end) for i in self._identifying}
        self._by_identity[key] = instance = Instance(watch, identity, written_storages.additions)
        return instance
