"""Products in which each row picks its matrix, as in a mixture of experts."""

import pytest
import torch
from torch.export import Dim

import pumice
from decoders import random_decoder
from harness import assert_matches, check
from pumice.llm._matrices import stored


def ends(*sizes):
    return torch.tensor(sizes).cumsum(0).int()


def test_grouped_mm_in_each_of_its_forms():
    def products(rows, stack, offsets):
        return (
            torch._grouped_mm(rows, stack, offsets),
            torch._grouped_mm(stack.mT, rows.T, offsets),
            torch._grouped_mm(rows.T, rows, offsets),
            torch._grouped_mm(stack, stack.mT),
        )

    torch.manual_seed(0)
    rows, stack = torch.randn(24, 16).bfloat16(), torch.randn(3, 16, 8).bfloat16()
    check(products, rows, stack, ends(8, 0, 16))


class Experts(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.matrix, self.bias = stored("", torch.randn(5 * 10, 64) / 8, kind), torch.randn(10)

    def forward(self, rows, ids):
        picked = self.matrix().view(5, 10, 64)[ids]
        return ((picked @ rows.unsqueeze(-1)).squeeze(-1) + self.bias).relu()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("int4", {}),
        pytest.param("fp32", {}, marks=pytest.mark.slow),
        pytest.param("int8", {"limits": "minimum"}, marks=pytest.mark.slow),
        pytest.param("int4", {"precision": "fast", "tier": "subgroup"}, marks=pytest.mark.slow),
        pytest.param("fp16", {"storage": "texture"}, marks=pytest.mark.slow),
    ],
)
def test_few_rows_read_their_matrices_in_place_and_many_are_grouped(kind, options):
    torch.manual_seed(0)
    module, count = Experts(kind), {0: Dim("rows")}
    example = torch.randn(2, 64), torch.tensor([4, 0])
    model = pumice.compile(module, example, (count, count), **options)
    tolerance = 3e-2 if "precision" in options else 2e-3
    one_group, gaps = torch.full((40,), 4), torch.randint(2, (33,)) * 2 + 1
    for ids in (torch.tensor([3]), example[1], one_group, gaps, torch.randint(5, (700,))):
        assert_matches(model, module, (torch.randn(len(ids), 64), ids), atol=tolerance)
        shaders = [kernel["shader"] for kernel in model.describe()["kernels"]]
        assert any("gemm" in shader for shader in shaders) == (len(ids) > 2)
        assert options or len(ids) > 2 or shaders[0] == "gemv"
    for count in (1, 40):
        with pytest.raises(pumice.InputError, match="out of bounds"):
            model(torch.randn(count, 64), torch.full((count,), 5))


@pytest.mark.parametrize("implementation", ["grouped_mm", "batched_mm"])
def test_the_experts_of_transformers_export_as_they_are(implementation):
    model = random_decoder("mixtral", num_hidden_layers=1)
    model.set_experts_implementation(implementation)
    block = model.model.layers[0].mlp
    compiled = pumice.compile(block, (torch.randn(1, 3, 64),), ({1: Dim.DYNAMIC},))
    for count in (2, 30):
        assert_matches(compiled, block, (torch.randn(1, count, 64),), atol=1e-4)
