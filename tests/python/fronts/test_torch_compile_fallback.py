"""What Pumice lacks stays in PyTorch, and all around it runs on the GPU."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from compiled import assert_like_eager, compiled, computed_on_the_cpu, notices

pytestmark = pytest.mark.usefixtures("loads")


@torch.library.custom_op("pumice_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@torch.library.custom_op("pumice_tests::count", mutates_args=["x"])
def count(x: torch.Tensor) -> None:
    x += 1


twice.register_fake(torch.empty_like)


def counted(x):
    count(x)
    return x


@pytest.mark.parametrize(
    ("middle", "name"),
    [
        (lambda x: torch.linalg.svd(x).U.abs(), "aten._linalg_svd"),
        (lambda x: torch.fft.fft(x).abs(), "aten._fft_r2c"),
        (lambda x: (x.double() + 1e9 - 1e9).float(), "aten.add.Tensor (float64)"),
        (lambda x: x[x > 0], "aten.index"),
        (lambda x: torch.full_like(x, x.sum().item()), "aten.full_like"),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "higher_order.cond"),
        (twice, "pumice_tests.twice"),
        (counted, "pumice_tests.count"),
        # Pumice has this operator, but for orders up to 12.
        (lambda x: torch.polygamma(13, x + 3), "aten.polygamma"),
        # This one decomposes into others that Pumice lacks.
        pytest.param(
            lambda x: torch.gcd((9 * x).int(), x.int() + 6), "aten.gcd", marks=pytest.mark.slow
        ),
    ],
)
def test_one_operator_stays_behind(middle, name):
    function = lambda x: middle(x.tanh()).sigmoid()
    with notices() as texts:
        fast = assert_like_eager(function, [(x,) for x in torch.randn(2, 4, 4)], fullgraph=True)
    assert len(texts) == 1
    assert name in texts[0]
    assert not {"tanh", "sigmoid"} & computed_on_the_cpu(fast, torch.randn(4, 4))


def test_one_warning_and_few_models_for_all_layers_sizes_and_graphs(loads):
    layer = nn.Linear(4, 4)

    def function(x):
        for _ in range(2):
            x = twice(layer(x)).reshape(x.shape[0] * 2, 2).relu().view(-1, 4)
        torch._dynamo.graph_break()
        return twice(x)

    with notices() as texts:
        assert_like_eager(function, [(torch.randn(n, 4),) for n in (5, 6, 9)], dynamic=True)
    assert texts == ["Pumice leaves these operators to PyTorch: pumice_tests.twice.default"]
    assert len(loads) == 3


def test_an_inverse_runs_on_the_gpu_and_raises_as_in_eager():
    fast = assert_like_eager(torch.linalg.inv, [(torch.randn(4, 4) + 4 * torch.eye(4),)])
    assert "linalg_inv_ex" not in computed_on_the_cpu(fast, torch.eye(4))
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        fast(torch.ones(4, 4))


def test_random_numbers_are_those_of_eager():
    function = lambda x: F.dropout(x.tanh(), 0.5) + torch.randn(9) * torch.rand_like(x)
    x, results = torch.randn(9), []
    with pytest.warns(UserWarning, match="aten.randn"):
        for run in (compiled(function), function):
            torch.manual_seed(1)
            results.append([run(x), run(x)])
    torch.testing.assert_close(*results)


def test_tensors_on_another_device():
    with pytest.warns(UserWarning, match=r"aten.cos.default \(on meta\)$"):
        out = compiled(lambda x, y: (x.sin(), y.cos()))(torch.ones(3), torch.ones(2, device="meta"))
    torch.testing.assert_close(out[0], torch.ones(3).sin())
    assert out[1].is_meta


def test_a_sparse_operand():
    function = lambda x, y: torch.sparse.mm(x, y.tanh()).relu()
    inputs = torch.eye(3).to_sparse(), torch.randn(3, 2)
    with notices():
        torch.testing.assert_close(compiled(function)(*inputs), function(*inputs))


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"norm_first": True, "activation": "gelu"}, marks=pytest.mark.slow)],
)
def test_a_transformer_encoder_runs_on_the_gpu(loads, options):
    layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, **options)
    module = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False).eval()
    x, causal = torch.randn(3, 5, 8), nn.Transformer.generate_square_subsequent_mask(5)
    padding = torch.arange(5) >= torch.tensor([[5], [3], [0]])
    function = lambda x, causal, padding: (
        module(x),
        module(x, causal, is_causal=True),
        module(x, src_key_padding_mask=padding),
    )
    fast = assert_like_eager(function, [(x, causal, padding)])
    assert computed_on_the_cpu(fast, x, causal, padding) == set()
    assert len(loads) == 1


def test_a_call_that_pumice_refuses():
    function = lambda x, k: x * k
    with pytest.warns(UserWarning, match="some calls"):
        assert_like_eager(function, [(torch.randn(3), k) for k in (-2, -3)], dynamic=True)
