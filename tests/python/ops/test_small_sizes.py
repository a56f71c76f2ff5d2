"""Dynamic sizes so small that a slice is cut short, and a dimension becomes 1 or 0."""

import pytest
from torch.export import Dim

import pumice
from formulas import Formulas, normal
from harness import check


def test_an_empty_diagonal_broadcasts():
    more = [(normal(1, n),) for n in (1, 2, 7)]
    check(lambda x: x + x.diagonal(1), normal(1, 4), dynamic_shapes=[{1: Dim.AUTO}], more=more)


def test_a_slice_that_is_cut_to_one_element_broadcasts():
    text = """
        x[:2] + w, w * x[:2], x[:2, 0] - w[:, 0]
        torch.where(x[:2] > 0, w, x[:2])
        w.clone().copy_(x[:2])
        x[:2, None] @ w[:, :, None], w[:, None] @ x[:2, :, None]
        torch.einsum("bi,bi->b", x[:2], w)
        w[(x[:2, 0] > 0).long(), (w[:, 0] > 0).long()]
        torch.broadcast_tensors(x[:2], w)
    """
    formulas = Formulas(text, {"x": [0]}, x=normal(5, 4), w=normal(2, 4))
    model = formulas.check({"x": normal(1, 4)}, {"x": normal(2, 4)}, exact=False)
    with pytest.raises(pumice.InputError, match="sizes 0 and 2 do not broadcast"):
        model(normal(0, 4), normal(2, 4))


def test_either_of_two_slices_may_be_the_one_that_stretches():
    text = "x[1:2] + x, x * x[1:2], x[:2] - x[1:2], x[-1:] + x[1:2]"
    Formulas(text, {"x": [0]}, x=normal(6)).check(*({"x": normal(n)} for n in (0, 1, 2, 3, 8)))


def test_a_squeeze_that_would_change_the_rank_is_refused():
    sizes = [{0: Dim.AUTO}]
    model = check(lambda x: x.squeeze().sum(0), normal(3, 1, 4), dynamic_shapes=sizes)
    with pytest.raises(pumice.InputError, match="cannot squeeze dimension 0"):
        model(normal(1, 1, 4))
    more = [(normal(1, 1, 4),)]
    check(lambda x: x.squeeze().view(-1, 4), normal(3, 1, 4), dynamic_shapes=sizes, more=more)


def test_a_dynamic_size_that_was_one_in_the_example_is_squeezed():
    function = lambda x: x[::4].squeeze(0)
    check(function, normal(3, 5), dynamic_shapes=[{0: Dim.AUTO}], more=[(normal(4, 5),)])
