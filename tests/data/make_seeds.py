"""Saves the files that the fuzzers and damaged_graph_test.cpp start from."""

import collections
import io
import zipfile
from pathlib import Path

import torch
import torch.nn.functional as F
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower

Result = collections.namedtuple("Result", ["low", "parts"])
torch.utils._pytree._register_namedtuple(Result, serialized_type_name="Result")


class Counter(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.ones(4))

    def forward(self, x: torch.Tensor, count: int, flag: bool) -> list[torch.Tensor]:
        self.total.add_(x.sum(0))
        parts = (x * self.total * 0.5).split([1, 3], 1)
        return [torch.cat(parts[::-1], 1) + count, F.gelu(x).view(-1)]


class Autocast(Counter):
    def forward(self, x: torch.Tensor, count: int, flag: bool) -> Result:
        self.total.add_(1)
        with torch.autocast("cpu"):
            low = torch.cat([x @ x.T, x], 1) if x.shape[0] % 2 == 0 else x
        x.mul_(2)
        return Result(low, torch.zeros_like(x, memory_format=torch.contiguous_format).unbind(1))


class Operators(torch.nn.Module):
    """Those whose arguments are sizes, strides, counts or dimensions."""

    def forward(self, image, matrix, ids, scalar, empty, kernel):
        aten = torch.ops.aten
        return (
            F.conv2d(image, kernel, None, 2, 1, 2, 2),
            F.conv_transpose2d(image, kernel, None, 2, 1, 1, 2, 2),
            F.max_pool2d(image, 3, 2, 1, 2, True, True),
            F.avg_pool2d(image, 3, 2, 1, divisor_override=2),
            F.adaptive_avg_pool2d(image, 3),
            F.interpolate(image, scale_factor=1.5, mode="bilinear"),
            F.interpolate(image, (3, 4), mode="bicubic", antialias=True),
            F.pad(image, (1, 2, 0, 1), "reflect"),
            F.pad(image, (1, 2)),
            F.pixel_shuffle(image, 2),
            F.pixel_unshuffle(image, 2),
            F.channel_shuffle(image, 2),
            F.fold(F.unfold(image, 2, 2, 1, 2), (6, 6), 2, 2, 1, 2),
            F.group_norm(image, 2),
            F.layer_norm(matrix, (6,)),
            F.scaled_dot_product_attention(image, image, image, scale=0.5),
            F.embedding(ids, matrix),
            F.one_hot(ids, 4),
            matrix.split(2, 1),
            matrix.chunk(2, 1),
            matrix.tensor_split(2, 1),
            matrix.unfold(1, 2, 2),
            matrix.as_strided((2, 2), (3, 1), 1),
            matrix.repeat(2, 2),
            matrix.repeat_interleave(2, 1),
            matrix.roll(2, 1),
            matrix.diagonal(1),
            matrix.diag_embed(1),
            *matrix.topk(2),
            matrix.cumsum(1),
            matrix.var(1),
            matrix.view(2, -1),
            matrix[:, 1:5:2],
            matrix.index_add(0, ids, matrix[:2]),
            matrix @ matrix.T,
            torch.cat([matrix, empty], 1),
            scalar.expand(2, 3),
            aten.arange(1, 9, 2),
            aten.linspace(0, 1, 3),
            aten.eye(3),
        )


def save(program: torch.export.ExportedProgram, path: Path, compression: int = 0) -> None:
    """Without the paths of this machine, and without sample inputs."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            node.meta.pop("stack_trace", None)
            node.meta.pop("from_node", None)
    program.example_inputs = None
    torch.export.save(program, plain := io.BytesIO())
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))


if __name__ == "__main__":
    here = Path(__file__).parent
    inputs = [torch.ones(size) for size in [(1, 4, 6, 6), (3, 6), (), (3, 0), (4, 2, 3, 3)]]
    inputs.insert(2, torch.tensor([0, 2]))
    program = torch.export.export(Operators(), tuple(inputs))
    save(program, here / "operators.pt2", zipfile.ZIP_DEFLATED)

    inputs = (torch.ones(6, 4), 3, True)
    shapes = [{0: torch.export.Dim.AUTO}, None, None]
    save(torch.export.export(Autocast(), inputs, dynamic_shapes=shapes), here / "autocast.pt2")
    program = torch.export.export(Counter(), inputs)
    save(program.run_decompositions({}), here / "counter.pt2")
    for name, partitioner in [("vulkan", [VulkanPartitioner()]), ("portable", None)]:
        edge = to_edge_transform_and_lower(program, partitioner=partitioner)
        (here / f"counter_{name}.pte").write_bytes(edge.to_executorch().buffer)

    layer = torch.export.export(torch.nn.Linear(4, 2), (torch.ones(1, 4),))
    apart = ExecutorchBackendConfig(external_constants=lambda _: "linear")
    to_edge_transform_and_lower(layer).to_executorch(apart).write_tensor_data_to_file(str(here))
