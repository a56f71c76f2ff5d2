"""From a Dynamo graph to a callable, by way of AOTAutograd.

AOTAutograd gives a graph of ATen operators in which nothing is written in place, except by a
`copy_` to each changed input at the end. Around that graph it keeps the rest of PyTorch's
contract: autocast, tensor subclasses, and outputs that are views of inputs.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, nop
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException
from torch._export.utils import _special_op_to_preserve_cia
from torch._guards import TracingContext
from torch._prims_common import clone_preserve_strides
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from pumice._dynamo import transformer, writes
from pumice._dynamo.notices import Notices, current_notices
from pumice._dynamo.partition import mark_weight
from pumice._dynamo.segment import with_segments
from pumice._dynamo.settings import Settings

aten = torch.ops.aten

# AOTAutograd would break these up, or pick a CPU kernel for them, where Pumice runs them faster
# whole. Only an operator that never returns a view of its argument may be listed.
_KEPT_WHOLE = (
    aten.linear.default,
    aten.matmul.default,
    aten.rms_norm.default,
    aten.scaled_dot_product_attention.default,
    aten.upsample_bicubic2d.vec,
    aten.upsample_bilinear2d.vec,
    aten.upsample_linear1d.vec,
    aten.upsample_nearest1d.vec,
    aten.upsample_nearest2d.vec,
    aten.upsample_nearest3d.vec,
    aten.upsample_trilinear3d.vec,
)


def compile_graph(
    graph: GraphModule, examples: Sequence[Any], settings: Settings
) -> Callable[..., Any]:
    notices = current_notices()
    in_pytorch = functools.partial(_run_in_pytorch, graph, notices)
    try:
        compiled = _trace(graph, examples, settings, notices)
    except TorchDynamoException:
        raise  # Among these are requests that Dynamo trace the function again.
    except Exception as error:
        return functools.partial(in_pytorch, f"it cannot be traced: {error}")

    drops_gradients = _is_tracked_by_autograd(graph)

    def run(*values: Any) -> Any:
        if drops_gradients:
            notices.warn(
                "Pumice is for inference: its results carry no gradient. "
                "Call the model under torch.no_grad(), and train it without this backend"
            )
        try:
            outputs = compiled(*values)
        except writes.OverlapError:
            return in_pytorch("it writes to a tensor whose memory another input shares", *values)
        notices.flush()
        return outputs

    return run


def _run_in_pytorch(graph: GraphModule, notices: Notices, reason: str, *values: Any) -> Any:
    notices.warn(f"Pumice leaves a whole graph to PyTorch, as {reason}")
    return graph(*values)


def _is_tracked_by_autograd(graph: GraphModule) -> bool:
    results = [n.meta.get("example_value") for n in graph.graph.nodes if n.op != "placeholder"]
    return any(getattr(x, "grad_fn", None) for x in pytree.tree_leaves(results))


def _trace(
    graph: GraphModule, examples: Sequence[Any], settings: Settings, notices: Notices
) -> Callable[..., Any]:
    compiler = aot_autograd(
        inference_compiler=lambda aten_graph, _: _compile_aten(aten_graph, settings, notices),
        fw_compiler=nop,
        decompositions={aten._transformer_encoder_layer_fwd.default: transformer.encoder_layer},
        keep_inference_input_mutations=True,
    )
    kept_whole = dict.fromkeys(_KEPT_WHOLE, _special_op_to_preserve_cia)
    with _override_composite_implicit_decomp(kept_whole):
        return compiler(graph, _independent(examples))


def _independent(examples: Sequence[Any]) -> list[Any]:
    """The examples, changed so that none requires grad or shares memory with another.

    Dynamo does not guard on how inputs overlap, so the graph must not depend on how the examples
    happen to. `writes.Writes` checks each call instead.
    """
    context = TracingContext.get()
    mode, storages = context.fake_mode, set()
    assert mode is not None

    def stand_in(example: Any) -> Any:
        if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
            return example
        is_shared = example.untyped_storage() in storages
        storages.add(example.untyped_storage())
        if not is_shared and not example.requires_grad:
            return example
        sizes = context.tensor_to_context.get(example)
        source = sizes and sizes.tensor_source
        fake = mode.from_tensor(example, symbolic_context=sizes, source=source)
        with mode:
            return clone_preserve_strides(fake.detach()) if is_shared else fake.detach()

    return list(map(stand_in, examples))


def _compile_aten(graph: GraphModule, settings: Settings, notices: Notices) -> Callable[..., Any]:
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    inputs = graph.graph.find_nodes(op="placeholder")
    # Operators with side effects pass tokens along, which come before the inputs.
    first = len(inputs) - len(metadata.input_info)
    written = [first + i for i, info in enumerate(metadata.input_info) if info.mutates_data]
    # Dynamo calls the parameters, buffers and tensor attributes of modules static.
    for index in set(metadata.static_input_indices).difference(written):
        if _has_fixed_layout(inputs[index].meta.get("val")):
            mark_weight(inputs[index])

    writes.simplify(graph)
    checks, host = writes.Writes(written), with_segments(graph, settings, notices)

    def run(*values: Any) -> Any:
        checks.announce(values)
        return host(*values)

    return make_boxed_func(run)  # type: ignore[no-any-return]


def _has_fixed_layout(traced: Any) -> bool:
    if not isinstance(traced, torch.Tensor) or traced.layout != torch.strided:
        return False
    return all(isinstance(number, int) for number in (*traced.shape, *traced.stride()))
