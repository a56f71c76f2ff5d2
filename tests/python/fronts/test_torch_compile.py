"""The backend of torch.compile: sizes, outputs, modes and gradients."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import pumice
from compiled import assert_like_eager, compiled, computed_on_the_cpu, notices

pytestmark = pytest.mark.usefixtures("loads")


def block():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.GELU()).eval()


def test_one_model_serves_every_size(loads):
    module = block()
    function = lambda x, k: (module(x).reshape(x.shape[0] * 2, 3) + k, x.sum(0) / x.shape[0])
    calls = [(torch.randn(batch, 4), k) for batch, k in [(5, 3), (9, 7), (2, 11)]]
    fast = assert_like_eager(function, calls, dynamic=True)
    assert len(loads) == 1
    assert loads[0].stats.weight_bytes > 0
    assert computed_on_the_cpu(fast, *calls[0]) == set()
    assert "gelu" in computed_on_the_cpu(function, *calls[0])


def test_sizes_of_0_and_1_given_or_derived():
    function = lambda x: (x[1:] * 2).sum(1) + x[: x.shape[0] // 2].sum()
    assert_like_eager(function, [(torch.randn(n, 3),) for n in (6, 7, 2, 3, 1, 0, 9)])


def test_floats_graph_breaks_and_options(loads):
    def function(x, scale):
        y = x.sin() * scale
        return y + 1 if y.sum() > 0 else y - 1

    calls = [(torch.ones(3), scale) for scale in [0.5, -1.5, 2.5, 3.5]]
    assert_like_eager(function, calls, options={"fuse": False})
    assert loads[0].stats.dispatches >= 4


def test_numbers_and_none_as_outputs():
    function = lambda x, k: (x + k, x.shape[0] * k, x.shape[0] / 4, x.shape[0] > k, None)
    assert_like_eager(function, [(torch.randn(5), 3), (torch.randn(4), 7)], dynamic=True)


def test_graphs_without_outputs_or_without_inputs(loads):
    def function(x):
        x.sin()
        torch._dynamo.graph_break()
        return torch.arange(4, dtype=torch.bfloat16) * 2

    assert_like_eager(function, [(torch.ones(3),)])
    assert len(loads) == 1


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_outputs_have_the_strides_and_aliasing_of_eager(dynamic):
    convolution = nn.Conv2d(3, 4, 1)

    def function(image, x):
        y, turned = x.cos(), x.t() * 2
        pooled = convolution(image).mean((2, 3), keepdim=True)
        views = y.t(), y[1:, ::2], y[0].expand(2, -1), x, x[1], x.t()
        return convolution(image), pooled, turned, y, y, y.clone(), x.clone(), *views

    image = lambda n: torch.randn(2, 3, n, 5).contiguous(memory_format=torch.channels_last)
    calls = [(image(n), torch.randn(n + 1, 14)[1:, ::2]) for n in (4, 6)[: 1 + dynamic]]
    assert_like_eager(function, calls, dynamic=dynamic)


def test_views_after_a_graph_break_and_of_strides():
    def function(x):
        y = x.t() * 2
        torch._dynamo.graph_break()
        return y.t().view(-1) + 1, (y + 1).as_strided((2, 2), (1, 2), 1) * 3

    assert_like_eager(function, [(torch.randn(3, 4),)])


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"])
def test_modes(loads, mode):
    assert_like_eager(lambda x: x + 1, [(torch.ones(3),)], mode=mode)
    assert len(loads) == 1


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ({"mode": "fastest"}, "fastest"),
        ({"options": {"check_weights": "some"}}, "check_weights"),
        ({"options": {"triton.cudagraphs": True}}, "triton.cudagraphs"),
        ({"options": {"precision": "fp3"}}, "fp3"),
    ],
)
def test_a_bad_mode_or_option_is_named(arguments, word):
    with pytest.raises(pumice.InputError, match=word):
        compiled(lambda x: x + 1, **arguments)(torch.ones(3))


def test_an_index_out_of_range_is_an_error_that_changes_nothing(loads):
    def function(table, index, count):
        count.add_(1)
        return table[index]

    fast, table, count = compiled(function), torch.randn(4, 3), torch.zeros(())
    with pytest.raises(pumice.InputError):
        fast(table, torch.tensor([4]), count)
    assert torch.equal(fast(table, torch.tensor([3]), count), table[3:])
    assert (count, len(loads)) == (1, 1)


def test_autocast():
    module, x = nn.Linear(8, 8), torch.randn(2, 8)
    function = lambda x: (module(x), torch.nn.functional.mse_loss(module(x), x))
    fast = compiled(function)
    for enabled in (True, False):
        with torch.autocast("cpu", enabled=enabled):
            torch.testing.assert_close(fast(x), function(x), rtol=2e-2, atol=1e-2)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_results_carry_no_gradient_and_a_warning_says_so(requires_grad):
    module, x = block(), torch.randn(3, 4, requires_grad=requires_grad)
    fast = compiled(module)
    with torch.enable_grad(), notices() as texts:
        outputs = [fast(x), fast(x)]
        assert computed_on_the_cpu(fast, x) == set()
    torch.testing.assert_close(outputs[0].numpy(), module(x).numpy())
    assert len(texts) == 1
    assert "no gradient" in texts[0]


def test_a_function_that_turns_grad_off_itself(loads):
    module = block()

    def function(x):
        with torch.no_grad():
            return module(x)

    with torch.enable_grad():
        assert_like_eager(function, [(torch.randn(3, 4, requires_grad=True),)])
        assert torch.is_grad_enabled()
    assert len(loads) == 1


def test_threads_may_make_the_first_calls_together():
    module, inputs = nn.Linear(4, 4).requires_grad_(False), torch.randn(12, 2, 4)
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(compiled(module), inputs))
    torch.testing.assert_close(torch.stack(outputs), module(inputs))
