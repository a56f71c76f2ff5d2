"""What lowering does around the operators: aliases, weights, sizes, and refusals."""

import pytest
import torch
from torch.export import Dim

import pumice
from formulas import Formulas, normal
from harness import check, export_file


def test_writes_reach_the_base_and_its_other_views():
    def writes(x):
        y = x + 1
        row, columns, before = y[1], y.t()[::2], y.clone()
        y[:, 1:3] *= 2
        row.relu_()
        columns[0] = 7
        y.view(-1)[5:9].add_(x[0])
        y.diagonal().neg_()
        y.split(2, 1)[1].masked_fill_(x[:, :2] > 0, -3)
        y.unsqueeze_(0)
        return y, row, columns, before

    check(writes, normal(3, 4))


def test_writes_with_dynamic_sizes():
    def writes(x):
        y = torch.zeros_like(x)
        y[1:, -1] = x[:-1, 0]
        y.reshape(-1).mul_(3)
        return y

    check(writes, normal(4, 3), dynamic_shapes=[{0: Dim.AUTO, 1: Dim.AUTO}], more=[(normal(7, 5),)])


def test_in_place_and_out_forms_keep_the_dtype():
    def forms(x, i):
        total = torch.empty(3, dtype=torch.float16)
        torch.add(x, i, out=total)
        mask = i > 1
        mask &= x > 0
        return total, x.half().mul_(x), i.char().add_(i.long() * 100), mask, x.abs().pow_(x)

    check(forms, normal(3), torch.tensor([1, 2, 3], dtype=torch.uint8))


class Counter(torch.nn.Module):
    def __init__(self, observed):
        super().__init__()
        self.observed = observed
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x * self.calls if self.observed else x * 2


def test_a_buffer_that_no_output_depends_on_may_change():
    check(Counter(observed=False), normal(3), more=[(normal(3),)])
    check(torch.nn.BatchNorm1d(3).train(), normal(4, 3), more=[(normal(4, 3) + 5,)])


def test_tied_shared_and_strided_weights():
    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(11, 6)
            self.head = torch.nn.Linear(6, 11, bias=False)
            self.head.weight = self.table.weight
            storage = normal(8, 11)
            self.register_buffer("columns", storage.t()[:, 1::3])
            self.register_buffer("row", storage[2, :3], persistent=False)
            self.repeated = normal(3).expand(2, 3)

        def forward(self, ids):
            return self.head(self.table(ids)) @ self.columns + self.row * self.repeated

    check(Tied(), torch.tensor([10, 0]))


def test_outputs_may_be_inputs_constants_and_numbers():
    def outputs(x):
        n = x.shape[0]
        return x, x, torch.ones(2), n, 2 * n + 1, 7

    check(outputs, normal(3), dynamic_shapes=[{0: Dim.AUTO}], more=[(normal(6),)])


def test_arithmetic_on_sizes():
    text = """
        x + len_(x) // 2, x * (len_(x) % 3), x - (-len_(x)) // 4
        x + len_(x) // -2, x + len_(x) ** 2
        x * len_(x) ** -0.5, x / (len_(x) / 3), x + torch.sym_max(len_(x), 6), x + x.numel()
        x.new_ones(torch.sym_int(len_(x) * 1.5)), x + torch.sym_sqrt(len_(x))
    """.replace("len_(x)", "x.shape[0]")
    Formulas(text, {"x": [0]}, x=normal(5, 2)).check({"x": normal(11, 2)}, exact=False)


def test_item_of_an_input_is_a_size():
    def sized(x, n):
        count = (n.int()[0] + 1).item()
        torch._check(count >= 2)
        torch._check(count <= 6)
        return x[:count] * count

    x = normal(6)
    model = check(sized, x, torch.tensor([3]), more=[(x, torch.tensor([5]))])
    with pytest.raises(pumice.InputError):
        model(x, torch.tensor([6]))


def test_every_missing_operator_is_named_with_its_reason():
    def missing(x):
        torch.linalg.eigvals(x)
        return torch.poisson(x), torch.hash_tensor(x)

    with pytest.raises(pumice.UnsupportedError) as caught:
        pumice.load(export_file(missing, normal(3, 3)))
    message = str(caught.value)
    assert "aten.poisson.default (Pumice cannot draw from this distribution)" in message
    assert "aten.hash_tensor.default" in message
    assert "eig" not in message
