"""Finds the first node of a model whose result departs from PyTorch's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Interpreter, Node
from torch.utils import _pytree as pytree

from pumice._compile import CompiledModel
from pumice._core import UnsupportedError


@dataclass(frozen=True)
class Comparison:
    """The first node that departs if there is one, and otherwise the one that comes closest to."""

    matches: bool
    node: str
    operator: str
    module: str
    # Relative for floats. For integers and bools, the share of elements that differ.
    error: float
    tolerance: float

    def __str__(self) -> str:
        where = f"{self.node} ({self.operator}{f' in {self.module}' if self.module else ''})"
        if self.matches:
            return f"every node matches PyTorch; the largest error is {self.error:.2g}, at {where}"
        return (
            f"{where} is the first to depart from PyTorch: "
            f"error {self.error:.2g}, tolerance {self.tolerance:.2g}"
        )


class _Recorder(Interpreter):
    def __init__(self, graph: GraphModule) -> None:
        super().__init__(graph)
        self.nodes: list[Node] = []
        self.results: list[torch.Tensor] = []

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        undefined = "empty" in str(n.target)
        if n.op == "call_function" and isinstance(result, torch.Tensor) and not undefined:
            self.nodes.append(n)
            # A later node may write to it.
            self.results.append(result.clone())
        return result


class _EveryResult(torch.nn.Module):
    def __init__(self, graph: GraphModule) -> None:
        super().__init__()
        self.traced = graph

    def record(self, inputs: Sequence[Any]) -> _Recorder:
        recorder = _Recorder(self.traced)
        recorder.run(*inputs, enable_io_processing=False)
        return recorder

    def forward(self, *inputs: Any) -> list[torch.Tensor]:
        return self.record(inputs).results


def _error(out: torch.Tensor, ref: torch.Tensor) -> float:
    if out.shape != ref.shape or out.dtype != ref.dtype:
        return math.inf
    if ref.is_complex():
        out, ref = torch.view_as_real(out), torch.view_as_real(ref.resolve_conj())
    if not ref.is_floating_point():
        return float((out != ref).sum()) / max(ref.numel(), 1)
    out, ref = out.double(), ref.double()
    # Attention masks hold the lowest float32, which fp16 can only approach.
    masked = (ref < -1e38) & (out < -6e4)
    equal = (out == ref) | (out.isnan() & ref.isnan()) | masked
    difference = torch.where(equal, 0, out - ref).norm()
    size = torch.where(ref.isfinite() & ~masked, ref, 0).norm()
    error = float(difference / size if size > 0 else difference)
    return math.inf if math.isnan(error) else error


def _judge(node: Node, out: torch.Tensor, ref: torch.Tensor, tolerance: float) -> Comparison:
    # A tuple's items are reported as the call that made them.
    source = node.all_input_nodes[0] if node.name.startswith("getitem") else node
    path, _ = [("", ""), *source.meta.get("nn_module_stack", {}).values()][-1]
    error = _error(out, ref)
    allowed = tolerance if ref.is_floating_point() or ref.is_complex() else 0
    return Comparison(error <= allowed, source.name, str(source.target), path, error, allowed)


def _copies(inputs: Any) -> Any:
    """The model may write to its inputs."""
    return pytree.tree_map_only(torch.Tensor, torch.clone, inputs)


def compare_program(
    program: ExportedProgram, tolerance: float | None, options: Mapping[str, Any]
) -> Comparison:
    args, kwargs = program.example_inputs
    inputs = tuple(pytree.tree_leaves((args, kwargs)))
    graph = program.module()
    probe = _EveryResult(graph)
    generator = torch.get_rng_state()
    with torch.no_grad():
        reference = probe.record(_copies(inputs))
    if not torch.equal(generator, torch.get_rng_state()):
        raise UnsupportedError(
            "the model draws random numbers, and Pumice's are not PyTorch's; to compare it, call "
            "eval(), or pass the noise as an input"
        )
    if tolerance is None:
        half = any(x.is_floating_point() and x.element_size() == 2 for x in reference.results)
        tolerance = 2e-2 if half or options.get("precision") in ("fp16", "fast") else 1e-3

    outputs = CompiledModel(torch.export.export(probe, inputs), probe, options)(*_copies(inputs))
    verdicts = [
        _judge(node, torch.as_tensor(out), ref, tolerance)
        for node, out, ref in zip(reference.nodes, outputs, reference.results, strict=True)
    ]
    # Returning every result changes what is fused, so the model as it is gets the last word.
    expected = dict(zip(reference.nodes, reference.results, strict=True))
    args, kwargs = _copies((args, kwargs))
    finals = pytree.tree_leaves(CompiledModel(program, graph, options)(*args, **kwargs))
    for node, out in zip(pytree.tree_leaves(graph.graph.output_node().args), finals, strict=True):
        if node in expected:
            verdicts.append(_judge(node, torch.as_tensor(out), expected[node], tolerance))

    nothing = Comparison(True, "output", "no operator", "", 0, tolerance)
    closest = max(verdicts, key=lambda verdict: verdict.error, default=nothing)
    return next((verdict for verdict in verdicts if not verdict.matches), closest)
