"""Scans, sorting, search and scatters."""

import pytest
import torch
from torch.export import Dim

import pumice
from harness import assert_matches, check, export_file


def test_scans():
    def scans(x, ids):
        return (
            x.cumsum(1),
            x.cumsum(0),
            (1 + x / 8).cumprod(-1),
            *x.cummax(1),
            x.logcumsumexp(1),
            (ids * 2**33).cumsum(1),
            (ids > 2).cumsum(-1),
        )

    x = torch.randn(3, 37)
    x[1, 20] = torch.nan
    check(scans, x, torch.randint(0, 6, (2, 9)))


def test_scan_of_any_length():
    def case(length):
        return (torch.randint(-9, 9, (2, length), dtype=torch.int32),)

    check(
        lambda x: x.cumsum(1, dtype=torch.int32),
        *case(10),
        dynamic_shapes=[{1: Dim("length")}],
        more=[case(1), case(1025), case(70_001)],
    )


def test_sorting_is_stable_and_puts_nan_last():
    def sorts(x, ids):
        return (
            *x.sort(stable=True),
            *x.sort(dim=0, descending=True, stable=True),
            x.topk(5).values,
            x.kthvalue(3).values,
            x.median(1).values,
            x.nanmedian(),
            *ids.sort(stable=True),
        )

    x = torch.randint(-3, 4, (4, 150)).float()
    x[0, :4] = torch.tensor([torch.nan, -0.0, torch.inf, -torch.inf])
    check(sorts, x, torch.randint(-5, 5, (40,)) * 2**32 + torch.randint(0, 2, (40,)))


def test_topk_of_any_length():
    cases = [(torch.randperm(length).float(),) for length in (20, 129, 5000)]
    check(
        lambda x: tuple(x.topk(7)), *cases[0], dynamic_shapes=[{0: Dim("n", min=8)}], more=cases[1:]
    )


@pytest.mark.parametrize("options", [{}, {"limits": "minimum"}])
def test_long_rows_are_merged_in_order(options):
    """Many keys are equal, and some are the largest of their type, as padding is."""

    def sorts(x, ids):
        return *x.sort(stable=True), *ids.sort(dim=0, descending=True, stable=True)

    x = torch.randint(-40, 40, (2, 11_001), dtype=torch.int32)
    x[:, ::97] = torch.iinfo(torch.int32).max
    x[1, :7000] = torch.arange(7000)
    ids = torch.randint(-2, 2, (4100, 3)) * 2**32 + torch.randint(0, 3, (4100, 3)) * 2**30
    ids[::50] = torch.iinfo(torch.int64).min
    check(sorts, x, ids, **options)


def test_topk_of_long_rows():
    def tops(x):
        return [part for k in (1, 50, 700, 3000) for part in x.topk(k, largest=k != 50)]

    check(tops, torch.randperm(2 * 20_011).view(2, -1).float())


def test_search():
    def search(x, edges):
        return torch.bucketize(x, edges), torch.searchsorted(edges, x, right=True)

    x = torch.tensor([[-9.0, 0.0, 0.5, 1.0, 3.0, 99.0, torch.nan]])
    check(search, x, torch.tensor([0.0, 1.0, 1.0, 2.0, 3.0]))


# Few writes are tried one by one, and many are sorted.
@pytest.mark.parametrize("writes", [6, 70])
def test_scatters(writes):
    def scatters(x, index, source, rows):
        return (
            x.scatter(1, index, source),
            x.scatter_add(1, index, source),
            x.scatter_reduce(1, index, source, "mean", include_self=False),
            x.index_put((rows % 4, rows), source[0, :writes], accumulate=True),
            x.index_copy(1, rows, source[:, :writes]),
        )

    torch.set_num_threads(1)  # With duplicates, only a serial PyTorch lets the last write win.
    index = torch.randint(0, 9, (3, writes))
    check(scatters, torch.randn(4, 9), index, torch.randn(4, writes + 1), index[0])


def test_assignment_by_index_and_by_mask():
    def assign(x, rows):
        y = x.clone()
        y[:, rows] = 2.0
        y[x > 0.5] = -1.0
        return y, x.masked_scatter(x < 0, x.flip(0)), x.index_fill(0, rows[:1], 7)

    check(assign, torch.randn(5, 4, 3), torch.tensor([-1, 1]), limits="minimum")


def test_scatter_out_of_range_is_an_input_error():
    def scatter(x, index):
        return x.scatter(0, index, 1.0)

    x = torch.zeros(4)
    model = pumice.load(export_file(scatter, x, torch.tensor([0, 1])))
    with pytest.raises(pumice.InputError, match="out of bounds in dimension 0"):
        model(x, torch.tensor([0, 4]))
    assert_matches(model, scatter, (x, torch.tensor([3, 1])))
