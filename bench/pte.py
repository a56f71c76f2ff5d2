"""Writes .pte files with ExecuTorch's own exporter, which is slow to import."""

import functools
import re
from pathlib import Path
from typing import Any

import torch
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.backends.vulkan.patterns import fusable_patterns
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower

# The exporter traces the patterns that it looks for anew for every partition, which is slow.
for entry in fusable_patterns.values():
    entry.get_graphs_fn = entry.get_graphs_fn and functools.cache(entry.get_graphs_fn)


def lower(
    programs: Any, path: Path, *, vulkan: bool = True, config: Any = None, **options: Any
) -> Path:
    """Saves a program, or a dict of them by method. `options` are the partitioner's."""
    edge = to_edge_transform_and_lower(
        programs,
        partitioner=[VulkanPartitioner(options)] if vulkan else None,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    manager = edge.to_executorch(ExecutorchBackendConfig(**(config or {})))
    path.write_bytes(manager.buffer)
    manager.write_tensor_data_to_file(str(path.parent))
    return path


def export(
    module: torch.nn.Module, inputs: Any, path: Path, *, dynamic_shapes: Any = None, **options: Any
) -> Path:
    program = torch.export.export(module.eval(), inputs, dynamic_shapes=dynamic_shapes)
    return lower(program, path, **options)


def fused_operators(path: Path) -> set[str]:
    """The names of the et_vk operators in a file, so that a test can show that it meets them."""
    return {name.decode() for name in re.findall(rb"et_vk\.(\w+)\.default", path.read_bytes())}
