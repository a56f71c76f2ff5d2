"""Reading at positions that a tensor gives."""

import pytest
import torch

import pumice
from formulas import LAYOUTS, Formulas, label, noise, normal
from harness import check

INDICES = torch.tensor([[2, 0, 1], [1, 1, 2]])


def test_gathers():
    text = """
        F.embedding(i, m), F.embedding(i.int(), m, padding_idx=1), F.embedding(i[0, 0], m)
        x.index_select(2, i[0]), x.index_select(-1, i[1, 2]), x.index_select(1, i[0, :0])
        m.gather(0, i), m.gather(1, i), x.gather(1, i[None, :, :, None]), m[0, 0].gather(0, i[0, 1])
        m.take(i * 30 - 40), m.take_along_dim(i[:1], 1), m.take_along_dim(i), F.one_hot(i, 4)
    """
    Formulas(text, x=noise(2, 3, 5, 7), m=noise(8, 9), i=INDICES).check()


@pytest.mark.parametrize("layout", [{}, LAYOUTS[2], LAYOUTS[3]], ids=label)
def test_advanced_indexing(layout):
    text = """
        x[:, i], x[..., -1 - i], x[:, i, i[0]], x[:, i[:, :1], :, i[1]], x[i % 2, :, i.int()]
        x[1, i[0, :0]], x[[1, 0], 1:, [4, -5]]
    """
    Formulas(text, x=noise(2, 3, 5, 7, dtype=torch.int16), i=INDICES).check(**layout)


def test_gather_through_a_guard_reads_no_index_past_the_end():
    text = """
        F.pad(m, (0, 0, 1, 1))[i], torch.cat([m[:1], m.flip(0)])[i.t()]
        F.pad(F.pad(m, (1, 0))[:, i], (2, 1, 1, 1))
        F.pad(m.tril()[i], (0, 0, 3, 0)).gather(0, i[None] % 2)
    """
    Formulas(text, m=noise(8, 9), i=INDICES).check()


def test_embedding_follows_the_length():
    formulas = Formulas(
        "F.embedding(i, m).mean(1)", {"i": [1]}, m=normal(70, 9), i=torch.arange(64)[None]
    )
    formulas.check({"i": torch.tensor([[69, 0, 3, 3, 8]])}, exact=False)


@pytest.mark.parametrize(
    ("text", "bad", "message"),
    [
        ("F.embedding(i, m)", [8, -1, 2**32 + 1], "outside the table"),
        ("F.embedding(i // 3, m[:1])", [3], "outside the table"),
        ("F.embedding(i, m[:1].expand(8, 9))", [8, -1], "outside the table"),
        ("F.embedding(i, torch.ones(8, 2)) * m[0, :2]", [8], "outside the table"),
        ("m[:, :1].expand(8, 9).contiguous()[:, i]", [9, -10], "out of bounds in dimension 1"),
        ("F.embedding_bag(i, m[:1].expand(8, 9), mode='max')", [8], "outside the table"),
        ("m.scatter(0, i, 1.0)", [8, -1, 2**32], "out of bounds in dimension 0"),
        (
            "m[:1].scatter(0, i[:1] // 8, 1.0), m[:1].index_fill(0, i.flatten() // 8, 1.0)",
            [8],
            "bounds",
        ),
        ("m.index_put((i,), m[0])", [8, -9], "out of bounds in dimension 0"),
        ("m[:, i] + 1", [9, -10, -(2**63)], "out of bounds in dimension 1"),
        ("m.gather(0, i)", [8, -1], "out of bounds in dimension 0"),
        ("F.one_hot(i, 3)", [3, -1], "class is out of range"),
    ],
)
def test_index_out_of_bounds_is_an_input_error(text, bad, message):
    formulas = Formulas(text, m=normal(8, 9), i=INDICES)
    model = formulas.check()
    for index in bad:
        with pytest.raises(pumice.InputError, match=message):
            model(formulas.inputs["m"], INDICES.where(INDICES != 0, index))
        formulas.compare(model)


def test_constant_mask():
    class Masked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", noise(3, 5, dtype=torch.bool))

        def forward(self, x):
            return x[:, self.mask], x[:, :, self.mask[0]], x[0, ..., 0].masked_select(~self.mask)

    check(Masked(), noise(2, 3, 5, 7), exact=True)


def test_repeat_interleave_by_counts():
    text = """
        m.repeat_interleave(i, 0, output_size=3), torch.repeat_interleave(i, output_size=3)
        m.repeat_interleave(torch.tensor([1, 0, 3, 2]), 1)
    """
    formulas = Formulas(text, m=noise(3, 4), i=INDICES[0])
    model = formulas.check({"i": torch.tensor([0, 0, 3])})
    with pytest.raises(pumice.InputError, match="output_size"):
        model(formulas.inputs["m"], torch.tensor([2, 2, 2]))


def test_embedding_bag():
    text = """
        [F.embedding_bag(i.flatten(), m, o, mode=mode) for mode in ("sum", "mean", "max")]
        F.embedding_bag(i, m, padding_idx=1)
        F.embedding_bag(i.flatten(), m, o, include_last_offset=True)
        F.embedding_bag(i, m, mode="sum", per_sample_weights=m[:2, :3])
    """
    Formulas(text, m=normal(8, 9), i=INDICES, o=torch.tensor([0, 2, 2, 6])).check(exact=False)


def test_only_a_products_real_results_are_checked_as_indices():
    table, weights = torch.randn(9), torch.randn(8, 32)

    def after_norm(x):
        places = (torch.nn.functional.layer_norm(x, (32,)) + 4).long()
        return (table[places] * 2) @ weights.T

    def after_product(x):
        return table[(x @ torch.ones(8, 4) - 800).long()] * 2

    check(after_norm, torch.linspace(500, 900, 32).view(1, 32))
    check(after_product, torch.full((5, 8), 100.5))
