"""torchvision's operators for detection."""

import pytest
import torch
from torch.export import Dim
from torchvision import ops

import pumice
from formulas import normal
from harness import assert_same, check, export_file


def boxes(count):
    """Within the image, across its edges, outside it, inverted and far larger."""
    corners = normal(count, 4) * 15 + torch.tensor([10, 10, 25, 25])
    corners[:2] = torch.tensor([[-303.1, -210.7, 407.3, 230.9], [1, 3, 5, 3]])[:count]
    return torch.cat([(torch.arange(count) % 2)[:, None], corners], 1)


def test_regions_of_any_number_and_size():
    def function(x, boxes):
        # torchvision's aligned form does not take inverted boxes.
        upright = torch.cat([boxes[:, :3], boxes[:, 3:].maximum(boxes[:, 1:3])], 1)
        return (
            ops.roi_align(x, boxes, (3, 2), 0.5),
            ops.roi_align(x, upright, 2, 0.5, aligned=True),
            ops.roi_align(x, boxes, 3, 0.25, 2),
            *torch.ops.torchvision.roi_pool(x, boxes, 0.5, 3, 2),
        )

    shapes = [{2: Dim.AUTO, 3: Dim.AUTO}, {0: Dim.AUTO}]
    more = [(normal(2, 5, 1, 30), boxes(1)), (normal(2, 5, 9, 9), boxes(0))]
    check(function, normal(2, 5, 16, 13), boxes(40), dynamic_shapes=shapes, more=more)


def test_the_edges_of_bins_round_as_in_torchvision():
    x = torch.arange(400.0).view(1, 1, 1, -1) * torch.tensor([1.0, -1]).view(2, 1, 1)
    every_width = torch.eye(5)[3] * torch.arange(300.0)[:, None]
    check(lambda x, boxes: ops.roi_pool(x, boxes, (1, 7)), x, every_width, precision="fp16")


def test_boxes_keep_their_digits_in_fp16():
    function = lambda x, boxes: ops.roi_align(x.relu(), [boxes * 3.3], 2, 1, 1)
    box = torch.tensor([[900.1, 0, 901.2, 1]])
    check(function, normal(1, 4, 4, 3000), box, precision="fp16", limits="minimum")


def test_a_box_in_a_missing_image_is_an_error():
    x, good = normal(2, 1, 4, 4), boxes(3)
    model = pumice.load(export_file(lambda x, boxes: ops.roi_pool(x, boxes, 2), x, good))
    with pytest.raises(pumice.InputError, match="an image that the batch does not have"):
        model(x, good + torch.eye(5)[0])
    assert_same(model(x, good), ops.roi_pool(x, good, 2))


def test_deformable_convolution():
    plain = ops.DeformConv2d(4, 5, 3, bias=False)
    grouped = ops.DeformConv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), groups=2)

    def function(x, offset, mask):
        moves = offset[:, :, : (x.size(2) + 1) // 2]
        shares = mask[:, :, : moves.size(2)]
        return plain(x, offset[:, :18, 2:]), grouped(x, moves, shares)

    inputs = lambda n: (normal(n, 4, 7, 8), normal(n, 24, 7, 6) * 3, normal(n, 12, 7, 6))
    check(function, *inputs(2), dynamic_shapes=[{0: Dim.AUTO}] * 3, more=[inputs(3)])
