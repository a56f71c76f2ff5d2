"""Each operator that only moves data, bit for bit."""

import pytest
import torch

import pumice
from formulas import Formulas, noise, normal
from harness import check

STATIC = {
    "reshape": """
        x.view(6, -1), x.reshape(7, 2, 15), x.flatten(1, 2), x.unflatten(2, (-1, 1))
        x.transpose(1, 3).reshape(5, -1, 3), x.mT.ravel(), aten._unsafe_view(x, [-1])
        x.view_as(x.mT), x.mT.reshape_as(x), x.mT.contiguous(), x.clone(), x.detach()
        m[:, :1].squeeze(-1), m[:, :1].squeeze(0), m[None, :, None].squeeze((0, 1, 2))
        m[None, :1].squeeze(), m.unsqueeze(-1), s.squeeze(0), s.unsqueeze(0), s.flatten()
        torch.atleast_3d(v), torch.atleast_2d(s, m)
    """,
    "permute": """
        x.permute(2, -1, 0, 1), x.swapaxes(0, 2), x.swapdims(1, -1), m.t(), m.T, v.t()
        aten._reshape_copy(x.transpose(0, 1), [-1])
        x.movedim(1, -1), x.movedim((0, 3), (2, 0)), x.moveaxis(-1, 0), s.transpose(0, -1)
        m[:, :1].expand(2, -1, 5), s.expand(3, 2), v.broadcast_to(2, 9), v.expand_as(m)
        v[None].expand(0, 9), torch.broadcast_tensors(m[:, :1], v)
        torch.meshgrid(v, v[:3], s, indexing="ij"), torch.meshgrid(v, v[:3], indexing="xy")
    """,
    "slice": """
        m[-2:], m[:, 2:INT64_MAX], aten.slice(m, 1, -INT64_MAX - 1, 4), aten.slice(m)
        m[1:7:2, -8:-1:3], m[:, ::INT64_MAX // 2], m[-100:100, 8:], m[5:2], m[:, 9:], m[20:]
        x[1], x[:, -1], x[..., 6], x[1, 2, -5, 3], x.narrow(-1, -3, 2), x.narrow(1, 3, 0)
    """,
    "split": """
        m.split(4, 1), m.split([1, 0, 7]), m.split(20), v.chunk(4), x.unbind(1)
        v.tensor_split(4), m.tensor_split([2, -3, 1], 1), m.hsplit(3), m.vsplit([5])
        x.dsplit([1]), m[:0].chunk(2)
    """,
    "scatter": """
        m.slice_scatter(m[:, :3], 1, 1, None, 3), m.slice_scatter(m[:2], 0, -2)
        m.slice_scatter(m[:0], 0, 5, 2), m.select_scatter(v, 0, -3)
        m.diagonal_scatter(v[:7], 2), m.diagonal_scatter(v[:5], -3)
        m.as_strided_scatter(m[:2, :3], (2, 3), (2, 10), 5)
    """,
    "repeat": """
        m.repeat(2, 3), v.repeat(2, 1, 2), m.repeat(1, 0), m.repeat(1, 1), s.repeat(5)
        x.tile(2), v.tile(2, 2), m.repeat_interleave(3, 1), m.repeat_interleave(2)
        m.repeat_interleave(0, 0), s.repeat_interleave(3)
    """,
    "reorder": """
        x.flip(1, -1), m.fliplr(), m.flipud(), s.flip(0), m.flip(())
        m.roll(2, 1), m.roll(-20), x.roll((1, -9, 2), (2, 3, 2)), m.roll(9, 1), m[:0].roll(1, 0)
        m.rot90(), x.rot90(-1, (3, 1)), m.rot90(2), m.rot90(4)
        F.pixel_shuffle(m.view(8, 3, 3), 2), F.pixel_unshuffle(m.view(1, 2, 6, 6), 3)
        F.channel_shuffle(m.view(2, 6, 2, 3), 2), torch.cartesian_prod(v[:2], v[:3])
    """,
    "strided": """
        m.diagonal(), m.diagonal(3), m.diagonal(-20), x.diagonal(-1, 3, 1)
        m.diag(1), v.diag(-2), m.diag_embed(1, 2, 0), m[:2, :2].diagflat()
        m.tril(), m.triu(2), x.tril(-1), m.triu(-INT64_MAX // 2)
        m.unfold(1, 4, 2), x.unfold(1, 2, 5), s.unfold(0, 1, 1), v.unfold(0, 0, 3)
        m.as_strided((3, 4), (2, 5), 1), m[2:].t().as_strided((2, 2), (0, 3))
        F.unfold(x, (2, 3), dilation=(2, 1), padding=(1, 0), stride=(1, 2)), F.unfold(x[0], 2)
    """,
    "join": """
        torch.cat([m, v[None], m[:2]]), torch.cat([x, x[..., :2]], -1), torch.cat([m])
        torch.cat([m[:0], m, v[:0]]), torch.cat([m[:, :0], m[:, :0]]), torch.concat([v, v])
        torch.stack([v, m[1], m[3]], -1), torch.stack([s, v[2]]), torch.hstack([s, v])
        torch.vstack([v, m]), torch.dstack([m, m]), torch.column_stack([m, v[:8]])
        torch.block_diag(m[:2, :3], v, s)
    """,
    "pad": """
        F.pad(x, (1, 2, 3, 0)), F.pad(m, (-2, 3, 1, -4), value=-1.5), F.pad(m[:0], (0, 0, 2, 1))
        F.pad(m, (3, 8), "reflect"), F.pad(x, (-1, 5, 2, -2), "reflect")
        F.pad(x, (12, 1, -1, 2, 1, 1), "replicate"), F.pad(m, (-3, 2), "replicate")
        F.pad(x, (7, 2, 1, 3), "circular"), F.pad(x, (-2, 3, 1, -1), "circular")
        aten.constant_pad_nd(m, [1, 1], 7), aten.reflection_pad1d(m, [2, 1])
        aten.replication_pad2d(x, [1, 0, 0, 2])
    """,
    "copies": """
        torch.permute_copy(m, (1, 0)), torch.slice_copy(m, 1, 2, 7, 2), torch.select_copy(m, 0, 3)
        torch.view_copy(m, (6, 12)), torch.expand_copy(v, (2, 9)), torch.unsqueeze_copy(v, 1)
        torch.narrow_copy(m, 1, 2, 3), torch.split_copy(v, 5), torch.unbind_copy(x)
        torch.diagonal_copy(m), torch.unfold_copy(v, 0, 3, 3), torch.alias_copy(v)
        torch.as_strided_copy(m, (2, 2), (1, 2)), torch.squeeze_copy(m[:1]), torch.t_copy(m)
    """,
}


@pytest.mark.parametrize("family", STATIC)
def test_static(family):
    inputs = {"x": noise(2, 3, 5, 7), "m": noise(8, 9), "v": noise(9), "s": noise()}
    model = Formulas(STATIC[family], **inputs).check()
    assert model.stats.uniform_bytes == 0


DYNAMIC = """
    x.flatten(), x.transpose(0, 2).reshape(x.size(1), -1), x.permute(1, 2, 0)
    x[:, 1:], x[:, -1:], x[:, :-1:2], x[:, x.size(1) // 2 :], x[:, -1], x[x.size(0) - 1]
    x.repeat(1, 2, x.size(0)), x.repeat_interleave(x.size(1), 2), x[:, -1:].expand(-1, 3, -1)
    x[:, -1:].squeeze(1), x.flip(1), x.roll(x.size(0), 1), x.triu(1), x.diagonal()
    torch.cat([x, x[:, :1], x], 1), F.pad(x, (1, 0, 2, x.size(0)))
    F.pad(x, (0, 0, 1, 2), "replicate")
    x.split([1, x.size(1) - 1], 1), torch.where(x[:, :1] > 0, x, x.flip(0))
"""


@pytest.mark.parametrize("limits", ["device", "minimum"])
def test_dynamic_sizes_in_any_order_compile_nothing(limits):
    formulas = Formulas(DYNAMIC, {"x": [0, 1]}, x=normal(5, 8, 6))
    model = formulas.check(limits=limits)
    pipelines = model.stats.pipelines
    for shape in [(9, 13, 6), (1, 7, 6), (40, 31, 6), (2, 6, 6), (5, 8, 6)]:
        formulas.compare(model, x=normal(*shape))
    assert model.stats.pipelines == pipelines
    assert model.stats.uniform_bytes > 0


def test_dynamic_size_may_be_zero():
    text = "x.t(), x.repeat(2, 2), x[1:], x.roll(1, 0), torch.cat([x, y]), F.pad(x, (0, 0, 1, 1))"
    formulas = Formulas(text, {"x": [0]}, x=noise(5, 3), y=noise(2, 3))
    formulas.check({"x": noise(0, 3)}, {"x": noise(1, 3)})


def test_size_out_of_range_is_named():
    rows = torch.export.Dim("rows", min=3, max=8)
    model = check(lambda x: x.t(), noise(4, 3), dynamic_shapes=[{0: rows}], exact=True)
    with pytest.raises(pumice.InputError, match="size 9 in dimension 0"):
        model(noise(9, 3))


def test_dynamic_split_keeps_its_number_of_parts():
    formulas = Formulas("x.split(4)", {"x": [0]}, x=noise(11, 2))
    model = formulas.check({"x": noise(12, 2)})
    with pytest.raises(pumice.InputError, match="13"):
        model(noise(13, 2))


@pytest.mark.parametrize("wrap", [int, torch.tensor], ids=["integer", "item"])
def test_new_position_neither_compiles_nor_records(wrap):
    text = "x.select(1, p), x.narrow(2, p, 4), x[:, :, p : p + 3], x.select_scatter(x[:, 0], 1, p)"
    if wrap is int:
        formulas = Formulas(text, {"p": True}, x=noise(3, 10, 17), p=3)
    else:
        formulas = Formulas(f"(lambda p: ({text}))(p.item())", x=noise(3, 10, 17), p=wrap(3))
    model = formulas.check({}, {})
    before = model.stats.pipelines, model.stats.recordings
    for position in (9, 0, 4, 1):
        formulas.compare(model, p=wrap(position))
    assert (model.stats.pipelines, model.stats.recordings) == before
    with pytest.raises(pumice.InputError, match=r"(index|value) 10"):
        model(formulas.inputs["x"], wrap(10))
    formulas.compare(model, p=wrap(2))


def test_run_time_bounds_follow_python():
    text = "x[a.item() : b.item()], x[a.item() :: 2], x[:, : b.item()]"
    formulas = Formulas(text, x=noise(8, 9), a=torch.tensor(2), b=torch.tensor(6))
    bounds = [
        (-3, 100),
        (0, -1),
        (5, 2),
        (-100, 3),
        (8, 8),
        (-(2**63), 2**63 - 1),
        (2**40, -(2**40)),
    ]
    formulas.check(*({"a": torch.tensor(a), "b": torch.tensor(b)} for a, b in bounds))


def test_run_time_index_counts_from_the_end():
    formulas = Formulas("x[p.item()]", x=noise(8, 9), p=torch.tensor(2))
    model = formulas.check({"p": torch.tensor(-1)}, {"p": torch.tensor(-8)})
    for index in (-9, 8, 2**32, 2**63 - 1):
        with pytest.raises(pumice.InputError, match=f"index {index} is out of bounds"):
            model(formulas.inputs["x"], torch.tensor(index))


def test_chain_is_one_dispatch_and_none_before_a_consumer():
    chain = "x[:, 1:, ::2].permute(2, 0, 1).repeat(2, 1, 3)[1]"
    assert Formulas(chain, x=noise(4, 6, 10)).check().stats.dispatches == 1
    consumed = Formulas(f"({chain} * 2).relu()", x=normal(4, 6, 10))
    assert consumed.check(exact=False).stats.dispatches == 1


@pytest.mark.parametrize("limits", ["device", "minimum"])
def test_cat_of_many_inputs(limits):
    parts = [noise(1, 3 + i)[:, :3].clone() for i in range(32)]
    check(lambda *x: (torch.cat(x), torch.stack(x, 2)), *parts, exact=True, limits=limits)


def test_cat_promotes():
    text = "torch.cat([b, b]), torch.cat([b, i]), torch.cat([i, x]), torch.stack([x.half(), x])"
    Formulas(text, b=noise(5, dtype=torch.bool), i=torch.arange(5), x=normal(5)).check()


def test_writes_through_views():
    def write(x, v):
        y = x.clone()
        y[1:, ::2] = v[:5]
        y.t()[3].neg_()
        y.diagonal(1).copy_(v[:8])
        y.view(6, 12)[2:4].unsqueeze(0).add_(1)
        y.unfold(1, 2, 3).mul_(2)
        y.as_strided((2, 3), (20, 2), 4).zero_()
        y.chunk(2)[1][:, -1].fill_(5)
        return y

    check(write, normal(8, 9), normal(9))


def test_fold_sums_overlapping_patches():
    text = """
        F.fold(x, (4, 5), 2), F.fold(x[0], (5, 7), (2, 2), dilation=(2, 1), padding=1, stride=2)
    """
    Formulas(text, x=normal(2, 8, 12)).check(exact=False)
