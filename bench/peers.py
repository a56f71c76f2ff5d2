"""The other runtimes. Each PyTorch peer gives a call that returns when its result is complete."""

import copy
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from bench import llama_cpp
from bench.cases import ModelCase
from bench.models import Inputs

Call = Callable[[], torch.Tensor]


def placed(module: nn.Module, inputs: Inputs, device: str, half: bool) -> tuple[nn.Module, Inputs]:
    """Copies on `device`, with images and their filters channels-last."""
    dtype = torch.float16 if half else torch.float32
    module = copy.deepcopy(module).to(device, dtype)
    inputs = tuple(x.to(device, dtype if x.is_floating_point() else x.dtype) for x in inputs)
    if inputs[0].dim() == 4:
        module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        inputs = (inputs[0].contiguous(memory_format=torch.channels_last), *inputs[1:])
    return module, inputs


def _eager(module: Callable[..., torch.Tensor], inputs: Inputs) -> Call:
    @torch.no_grad()
    def call() -> torch.Tensor:
        output = module(*inputs)
        if output.is_cuda:
            torch.cuda.synchronize()
        return output

    return call


class Replay:
    @torch.no_grad()
    def __init__(self, module: Callable[..., torch.Tensor], inputs: Inputs) -> None:
        # The graph holds only their addresses.
        self.alive = module, inputs
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                module(*inputs)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.output = module(*inputs)

    def __call__(self) -> torch.Tensor:
        self.graph.replay()
        torch.cuda.synchronize()
        return self.output


def cpu(module: nn.Module, inputs: Inputs, half: bool) -> Call:
    """Always in fp32, which is the faster on most processors."""
    return _eager(*placed(module, inputs, "cpu", False))


def cuda_eager(module: nn.Module, inputs: Inputs, half: bool) -> Call:
    return _eager(*placed(module, inputs, "cuda", half))


def cuda_graph(module: nn.Module, inputs: Inputs, half: bool) -> Call:
    return Replay(*placed(module, inputs, "cuda", half))


def cuda_compiled(module: nn.Module, inputs: Inputs, half: bool) -> Call:
    from torch._inductor import config

    torch.compiler.reset()
    module, inputs = placed(module, inputs, "cuda", half)
    with config.patch(freezing=True):
        return Replay(torch.compile(module, dynamic=False), inputs)


def run_probe(name: str, *arguments: object, environment: dict[str, str] | None = None) -> Any:
    """Runs a module of this package in a process of its own, and returns the JSON it prints."""
    done = subprocess.run(
        [sys.executable, "-m", f"bench.{name}", *map(str, arguments)],
        cwd=Path(__file__).parents[1],
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    if done.returncode != 0:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr[-400:]}")
    return json.loads(done.stdout.splitlines()[-1])


def ncnn(folder: Path, inputs: Inputs, half: bool, device: str) -> tuple[torch.Tensor, float]:
    """The output, and the milliseconds from host to host."""
    with tempfile.TemporaryDirectory() as exchange:
        np.save(f"{exchange}/input.npy", inputs[0][0].numpy())
        milliseconds = run_probe("ncnn_probe", folder, exchange, device, "fp16" if half else "fp32")
        return torch.from_numpy(np.load(f"{exchange}/output.npy"))[None], milliseconds


PYTORCH = {"eager": cuda_eager, "graph": cuda_graph, "compiled": cuda_compiled, "cpu": cpu}
FOR_MODELS = ["eager", "graph", "compiled", "ncnn", "cpu"]
ALL = [*FOR_MODELS, "llama.cpp"]


def present(software_device: bool) -> list[str]:
    found = ["eager", "graph", "compiled"] if torch.cuda.is_available() else []
    if not software_device and find_spec("ncnn") and find_spec("pnnx"):
        found.append("ncnn")
    if software_device or not found:
        found.append("cpu")
    if not software_device and find_spec("gguf") and llama_cpp.is_at_hand():
        found.append("llama.cpp")
    return found


def applicable(case: ModelCase, chosen: list[str]) -> list[str]:
    # A forced tier or storage would only repeat the peers of another row.
    if type(case) is not ModelCase or case.options.keys() - {"precision"}:
        return []
    return [
        peer for peer in chosen if peer in PYTORCH or (peer == "ncnn" and case.workload.suits_ncnn)
    ]
