"""Operators whose result's size depends on the data."""

import json
import math
import subprocess
import zipfile

import pytest
import torch
import torchvision
from torch.export import Dim

import pumice
from harness import assert_matches, assert_same, check, export_file


def segments(model):
    return 1 + max(kernel["segment"] for kernel in model.describe()["kernels"])


def selections(x):
    mask = x > 0
    return (
        *(x[mask], x.nonzero(), *torch.where(mask), x.masked_select(mask[0]), mask.argwhere()),
        *(x[mask[:, 0]], x[:, mask[0]].sum(1), x[mask].sum(), x[0, 0].nonzero()),
        *(x[mask] * (x + 1)[mask], x[mask][x[mask] > 1], torch.nonzero_static(mask, size=7)),
        x[0].masked_select(mask),
    )


@pytest.mark.parametrize("options", [{}, {"limits": "minimum", "storage": "texture"}])
def test_masks_pick_some_all_or_nothing(options):
    x = torch.randn(6, 5)
    more = [(x.abs() + 1,), (x * 0,), (torch.randn(300, 5),), (x[:1],)]
    check(selections, x, dynamic_shapes=({0: Dim("n")},), more=more, **options)


def test_counts_that_do_not_depend_on_each_other_cost_one_wait():
    model = check(lambda x: (x[x > 0], x[x < 0], x[x > 1]), torch.randn(40))
    assert segments(model) == 2
    assert (model.outputs[0].shape[0].min, model.outputs[0].shape[0].max) == (0, 40)
    x = torch.randn(40)
    assert_same(model(pumice.tensor(x))[1].numpy(), x[x < 0])


def test_a_row_under_a_mask_needs_no_count():
    def put(x, row):
        y, z = x.clone(), x.clone()
        y[x[:, 0] > 0] = row
        z[:, row > 0] = x[:, :1]
        return y, z, x.index_put((x[:, 1] > 0,), row[None], accumulate=True)

    assert segments(check(put, torch.randn(9, 4), torch.randn(4))) == 1


def test_values_under_a_mask():
    def put(x, values):
        y, z, mask = x.clone(), x.clone(), x > 0
        y[mask] = x[mask].cumsum(0)
        z[mask[:, 0]] = values
        return y, z

    x, values = torch.randn(5, 3), torch.randn(2, 3)
    x[:, 0] = torch.tensor([1, -1, -1, 1, -1])
    model = check(put, x, values)
    with pytest.raises(pumice.InputError, match="index_put"):
        model(x.abs(), values)


def test_unique():
    def distinct(x, wide):
        both = {"return_inverse": True, "return_counts": True}
        return (
            *(x.unique(), *x.unique(**both), *x.unique_consecutive(**both)),
            *(*x.unique(dim=0, **both), *x.unique_consecutive(dim=1, **both)),
            *(*wide.unique(dim=0, **both), (x > 1).unique()),
        )

    wide = torch.randint(2, (4, 20))[torch.tensor([0, 1, 0, 2, 3, 1])]
    x = torch.randint(3, (40, 3)).float()
    check(distinct, x, wide, more=[(x * 0, wide * 0), (torch.randn(40, 3), -wide)])


def test_counting_and_repeating():
    def count(n, x):
        return (
            *(n.bincount(), n.bincount(x, minlength=9), x.repeat_interleave(n)),
            *(torch.repeat_interleave(n), x.histc(7), x.histc(4, -1, 1), n.float().histc(5, 0, 5)),
        )

    n, x = torch.randint(6, (50,)), torch.randn(50)
    model = check(count, n, x, more=[(n * 0, x * 0), (n * 30, x)])
    with pytest.raises(pumice.InputError, match="negative"):
        model(n - 1, x)
    with pytest.raises(pumice.InputError, match="not finite"):
        model(n, x / 0)


def test_item():
    def sized(x):
        n = x.argmax().item()
        return torch.arange(n), x[:n], x * x.max().item(), n + 1

    x = torch.randn(9)
    check(sized, x, more=[(x.sort().values,), (x.sort(descending=True).values,)])


def test_arithmetic_on_a_size_from_data():
    def function(x):
        return torch.ones(math.ceil(x[x > 0].shape[0] / 3)), *x.split(
            (x > 0).long().bincount(minlength=2)[:2].tolist()
        )

    x = torch.randn(9)
    model = pumice.compile(function, (x,))
    for case in (x, x.abs(), -x.abs()):
        assert_matches(model, function, (case,))


class Log(torch.nn.Module):
    """Its position is state, and what it returns has a size from data."""

    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 8))
        self.register_buffer("at", torch.zeros((), dtype=torch.int64))

    def forward(self, row, counts):
        at = self.at.item()
        torch._check(at >= 0)
        torch._check(at < 4)
        self.rows[at] = row
        self.at += 1
        return torch.ones(counts.sum().item()), self.rows[self.rows > 0]


def test_a_size_that_is_too_large_leaves_the_state_intact():
    module, row, counts = Log(), torch.randn(8), torch.tensor([1, 2])
    model = pumice.load(export_file(module, row, counts))
    for _ in range(4):
        with pytest.raises(pumice.UnsupportedError, match=r"\[3298534883328\].*limited to"):
            model(row, counts << 40)
        with pytest.raises(pumice.InputError, match=">= 0"):
            model(row, -counts)
        assert_matches(model, module, (torch.randn(8), counts))
    with pytest.raises(pumice.InputError, match="assertion failed"):
        model(row, counts)
    assert_same(model.state()["rows"], module.rows)


def detections(count, spread):
    corners = torch.rand(count, 2) * spread
    return torch.cat([corners, corners + 5 + torch.rand(count, 2) * 20], 1), torch.rand(count)


def test_nms():
    def best(boxes, scores):
        kept = torchvision.ops.nms(boxes, scores, 0.3)
        return kept, boxes[kept]

    # Each of these overlaps only its neighbours, so a round settles only one more.
    chain = torch.tensor([0, 0, 10, 10.0]) + torch.arange(30.0)[:, None] * torch.tensor(
        [4, 0, 4, 0]
    )
    more = [(chain, -torch.arange(30.0)), *(detections(n, 50) for n in (0, 1, 500))]
    shapes = ({0: Dim("n")}, {0: Dim("n")})
    check(best, *detections(40, 30), dynamic_shapes=shapes, more=more)


def test_an_export_assumes_nothing_of_how_many_boxes_stay():
    def best(boxes, scores):
        kept = torchvision.ops.nms(boxes, scores, 0.3)
        return boxes[kept[:3]], torch.cond(kept.shape[0] < 2, torch.neg, torch.exp, (scores,))

    model = pumice.compile(best, detections(20, 30))
    for spread in (90, 0):
        boxes, scores = detections(20, spread)
        assert_matches(model, best, (boxes + torch.tensor([0, 0, 90, 90]) * (spread == 0), scores))


def test_batched_nms_after_a_threshold_in_fp16():
    def best(boxes, scores, classes):
        keep = scores > 0.3
        shifted = boxes[keep] + 1000.0 * classes[keep][:, None]
        return torchvision.ops.nms(shifted, scores[keep], 0.4), torchvision.ops.batched_nms(
            boxes, scores, classes, 0.4
        )

    check(best, *detections(200, 40), torch.randint(5, (200,)), precision="fp16")


def test_an_export_takes_batched_nms_of_any_number_of_boxes():
    batched_nms, code = torchvision.ops.batched_nms, torchvision.ops.batched_nms.__code__

    def best(boxes, scores, classes):
        keep = scores > 0.3
        return batched_nms(boxes[keep], scores[keep], classes[keep], 0.4)

    (boxes, scores), classes = detections(1500, 90), torch.randint(5, (1500,))
    model = pumice.compile(best, (boxes, scores, classes))
    assert batched_nms.__code__ is code
    for scale in (0, 0.4, 2):
        assert_matches(model, best, (boxes.round(), scores * scale, classes))


def test_the_command_profiles_and_ships_all_segments(tmp_path, recwarn):
    x = torch.randn(100)
    path = export_file(lambda x: x[x > 0].softmax(0), x)
    profile = json.loads(subprocess.check_output(["pumice", "profile", path, "--json"]))
    assert "scan" in str(profile) and "softmax" in str(profile)
    subprocess.run(["pumice", "shaders", path, "--output", tmp_path], check=True)
    model = pumice.load(path, shaders=tmp_path)
    for case in (x, x.abs(), x - 2):
        assert_same(model(case), case[case > 0].softmax(0))
    assert not [warning for warning in recwarn if "shader" in str(warning.message)]


def test_a_bound_beyond_int64_is_no_bound(tmp_path):
    """PyTorch writes such bounds for products of sizes from data."""
    path = export_file(torch.sin, torch.ones(3), dynamic_shapes=({0: Dim("n", max=77)},))
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "wide.pt2", "w") as target:
        for name in source.namelist():
            wide = source.read(name).replace(b'"max_val": 77', b'"max_val": %d' % 2**126)
            target.writestr(name, wide)
    assert_matches(pumice.load(tmp_path / "wide.pt2"), torch.sin, (torch.ones(100),))
