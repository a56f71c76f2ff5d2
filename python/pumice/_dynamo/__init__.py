"""The backend of `torch.compile(module, backend="pumice")`, for inference.

A graph from Dynamo passes through these files in turn:

    tracing     makes it a graph of ATen operators that writes to its inputs only at the end
    writes      tidies those writes
    placement   says of each node whether the GPU or PyTorch runs it
    partition   cuts out the segments: the stretches that run on the GPU
    segment     loads a segment when it is first called, and runs it
    weights     notices when a loaded segment's weights have changed
    refusals    finds the node at fault if a segment does not load
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from torch.fx import GraphModule

from pumice._core import InputError
from pumice._dynamo.settings import Settings
from pumice._dynamo.tracing import compile_graph


def backend(
    graph: GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are `check_weights` and those of `pumice.load`."""
    try:
        settings = Settings.parse(mode, options or {})
    except InputError as error:
        # Dynamo would wrap the error in one of its own, so it waits for the call.
        return functools.partial(_raise, error)
    return compile_graph(graph, examples, settings)


def _raise(error: InputError, *_: Any) -> NoReturn:
    raise error
