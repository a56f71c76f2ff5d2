"""Saves mixed.pte: Vulkan delegates with a kernel call between them, and a dynamic batch."""

from pathlib import Path

import torch
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.exir import to_edge_transform_and_lower


class Mixed(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = torch.nn.Conv1d(3, 4, 2)
        self.head = torch.nn.Linear(12, 2)

    def forward(self, x: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
        return self.head(self.conv(x).relu().log1p().flatten(1)) + shift


if __name__ == "__main__":
    torch.manual_seed(0)
    shapes = [{0: torch.export.Dim("batch", max=7)}] * 2
    inputs = (torch.randn(2, 3, 4), torch.randn(2, 2))
    program = torch.export.export(Mixed(), inputs, dynamic_shapes=shapes)
    edge = to_edge_transform_and_lower(program, partitioner=[VulkanPartitioner()])
    Path(__file__).with_name("mixed.pte").write_bytes(edge.to_executorch().buffer)
