"""What PyTorch's strides decide: which reshapes alias, and what `as_strided` reads."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import pumice
from formulas import NAMES, Formulas, normal
from harness import assert_same, check, export_file


def channels_last(*shape):
    return normal(*shape).contiguous(memory_format=torch.channels_last)


def reversed_order(*shape):
    return normal(*shape[::-1]).permute(*reversed(range(len(shape))))


LAYOUTS = pytest.mark.parametrize("make", [normal, channels_last, reversed_order])


def load_as_given(function, *inputs, sizes=None):
    """The harness would clone the inputs, and so lose their gaps and offsets."""

    class Model(torch.nn.Module):
        def forward(self, *tensors):
            return function(*tensors)

    return pumice.compile(Model(), inputs, dynamic_shapes=sizes and (sizes,))


def after_writes(text):
    """For each expression of `y`: both, after a write to the one and then to the other."""

    def function(x):
        results = []
        for line in text.strip().splitlines():
            y = x * 2
            other = eval(line, NAMES | {"y": y})
            other.add_(1)
            y.mul_(3)
            results += [y, other]
        return results

    return function


@LAYOUTS
def test_a_result_aliases_exactly_where_pytorchs_does(make):
    text = """
        y.flatten(1)
        y.flatten(2)
        y.reshape(2, 3, 2, 2, 5)
        y.permute(0, 2, 3, 1).reshape(-1, 3)
        y[:, 1].flatten(1)
        y[..., :2].reshape(-1)
        y.ravel()
        y.permute(3, 2, 1, 0).ravel()
        y.contiguous()
        y.contiguous(memory_format=torch.channels_last).flatten(2)
        y.to(memory_format=torch.contiguous_format)
        y[:, :, ::2].to(memory_format=torch.channels_last)
        y.float()
        y.half()
        y.clone().flatten(1)
    """
    check(after_writes(text), make(2, 3, 4, 5))


def test_operators_that_return_their_argument_or_a_view_of_it():
    text = """
        torch.atleast_3d(y + 1, y)[1]
        torch.broadcast_tensors(y[:1], y)[1]
        torch.meshgrid(y[0], y[0, :1], indexing="ij")[0]
        torch.cartesian_prod(y[1])
        torch.einsum("ij->ji", y)
        torch.einsum("ii->i", y)
        torch.einsum("ij->i", y)
        y.sum_to_size(3, 3)
        y.sum_to_size(1, 3)
    """
    check(after_writes(text), normal(3, 3))


def test_a_move_to_another_device_copies():
    def moved(x):
        y = x * 2
        elsewhere = y.to("meta")
        elsewhere.add_(1)
        return y

    check(moved, normal(3))


@pytest.mark.parametrize("make", [normal, channels_last])
def test_results_of_operators_lie_as_in_pytorch(make):
    text = """
        F.conv2d(x, w)
        F.conv2d(x.contiguous(), w)
        F.conv_transpose2d(x, w)
        F.max_pool2d(x, 2)
        F.adaptive_avg_pool2d(x, 2)
        F.batch_norm(x, w[:, 0, 0, 0], w[:, 0, 0, 1].abs()).relu()
        F.group_norm(x, 2)
        F.interpolate(x, scale_factor=2)
        F.pad(x, (1, 1))
        F.pixel_shuffle(x, 2)
        F.scaled_dot_product_attention(*[x.contiguous().transpose(1, 2)] * 3)
        torch.cat([x, x], 1)
        torch.cat([x, x.contiguous()], 1)
        torch.ones_like(x.mT).copy_(x.mT)
        torch.empty_permuted(x.shape, (3, 1, 0, 2)).copy_(x)
        x.mT.clone()
        x.mT.half().float()
        x.softmax(1)
        x.flip(1)
    """
    storages = [
        f"(y := {line}).as_strided((y.numel(),), (1,))" for line in text.strip().split("\n")
    ]
    Formulas("\n".join(storages), x=make(2, 4, 4, 6), w=make(4, 4, 2, 2)).check(exact=False)


@LAYOUTS
def test_as_strided_reads_and_writes_the_storage(make):
    def strided(x):
        y = x + 1
        y.as_strided((3, 2), (7, 2), 5).zero_()
        copy = y.transpose(1, 2).contiguous()
        copy.as_strided((4,), (3,)).neg_()
        scattered = torch.as_strided_scatter(y, x[0, 0, :2, :2], (2, 2), (9, 1), 3)
        return x.as_strided((5, 6), (4, 3), 2), y[1].as_strided((7,), (2,)), y, copy, scattered

    check(strided, make(2, 3, 4, 5))


def test_an_example_that_is_a_slice_keeps_its_offset_and_gaps():
    x = normal(6, 4)
    for function, example in [
        (lambda x: x.as_strided((3, 2), (2, 1), 9), x[2:]),
        (lambda x: (x.flatten().add_(1), x), x[:, :3]),
    ]:
        for out, ref in zip(
            load_as_given(function, example)(example), function(example), strict=True
        ):
            assert_same(out, ref)
    with pytest.raises(pumice.FormatError, match="the model has only 8 to 23"):
        load_as_given(lambda x: x.as_strided((3,), (1,), 0), x[2:])
    with pytest.raises(pumice.UnsupportedError, match="strides, which leave gaps"):
        load_as_given(lambda x: x.as_strided((3,), (1,)), x[:, 0])


def test_an_example_with_gaps_and_dynamic_sizes():
    function = lambda x: (x.contiguous().add_(1), x[0].flatten().add_(1), x * 1)
    sizes = (dict.fromkeys((0, 1), Dim.AUTO),)
    model = load_as_given(function, normal(2, 3, 8)[..., :4], sizes=sizes)
    x = normal(5, 6, 8)[..., :4]
    for out, ref in zip(model(x), function(x), strict=True):
        assert_same(out, ref)
    with pytest.raises(pumice.UnsupportedError, match="gaps of unknown size"):
        load_as_given(lambda x: x.as_strided((2,), (1,)), x, sizes=sizes)


class Buffers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", channels_last(2, 3, 2, 2))
        self.register_buffer("tail", normal(20)[6:])

    def forward(self, x):
        self.total.flatten(1).add_(100)
        self.total.flatten(2).add_(x)
        return self.total * 1, self.total.as_strided((9,), (2,)) + self.tail.as_strided(
            (9,), (1,), 8
        )


def test_weights_and_state_keep_their_strides():
    model, module = pumice.load(export_file(Buffers(), normal(4))), Buffers()
    for _ in range(2):
        for out, ref in zip(model(normal(4)), module(normal(4)), strict=True):
            assert_same(out, ref)


def test_dynamic_sizes_decide_at_each_call_whether_a_reshape_copies():
    text = """
        y.flatten(1)
        y.transpose(0, 2).flatten(0, 1)
        y[:, :, :2].flatten(2)
        y.mT.reshape(y.size(0), -1)
    """
    more = [
        (channels_last(n, 3, h, w),) for n, h, w in itertools.product([1, 2], [1, 2, 4], [1, 3])
    ]
    sizes = [dict.fromkeys((0, 2, 3), Dim.AUTO)]
    check(after_writes(text), channels_last(2, 3, 4, 5), dynamic_shapes=sizes, more=more)


@pytest.mark.parametrize(
    "function",
    [
        # With one matrix the reshape is a view, and so the product is transposed too.
        lambda x: [y := x.mT.flatten(0, 1) * 2, y.flatten().add_(1)],
        # And here the write would reach the input.
        lambda x: x.mT.flatten(0, 1).add_(1),
    ],
)
def test_sizes_at_which_the_strides_change_are_refused(function):
    sizes = [{0: Dim.AUTO}]
    model = check(function, normal(2, 3, 4), dynamic_shapes=sizes, more=[(normal(5, 3, 4),)])
    with pytest.raises(pumice.InputError, match="at these sizes PyTorch's strides"):
        model(normal(1, 3, 4))


def test_strides_that_the_export_misrecords_are_refused_only_where_they_matter():
    def normalised(x):
        y = F.batch_norm(x, torch.zeros(3), torch.ones(3)).relu()
        return y, y.flatten(1).add_(1)

    x = reversed_order(2, 3, 4)
    check(lambda x: normalised(x)[1], x)
    with pytest.raises(pumice.UnsupportedError, match="does not record reliably"):
        pumice.load(export_file(normalised, x))
