"""A finite value that overflows the fp16 which Pumice chose is noticed, and the call runs again."""

import contextlib
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import pumice
from harness import export_file, relative_error
from pretrained import skip_unless_downloaded

FP16_ERROR = 2e-3


@contextlib.contextmanager
def no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


@contextlib.contextmanager
def one_warning(match="too large for fp16"):
    with pytest.warns(UserWarning, match=match) as caught:
        yield
    assert len(caught) == 1


@torch.no_grad()
def assert_right(model, module, *inputs):
    assert relative_error(model(*inputs), module(*inputs)) < FP16_ERROR


def stored_dtypes(model):
    written = [tensor for kernel in model.describe()["kernels"] for tensor in kernel["outputs"]]
    return [tensor["dtype"] for tensor in written if tensor["role"] == "activation"]


class Stream(nn.Module):
    """A residual stream that `gain` makes large, between layers that stay small."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.ModuleList(nn.Linear(32, 32) for _ in range(5))

    def forward(self, x, gain):
        hidden = self.layers[0](x) * gain
        for layer in self.layers[1:4]:
            hidden = hidden + layer(F.layer_norm(hidden, (32,)))
        return self.layers[4](F.layer_norm(hidden, (32,)))


@pytest.fixture(scope="module")
def stream():
    module = Stream()
    shapes = ({0: Dim("rows")}, None)
    return module, export_file(module, torch.randn(6, 32), torch.ones(1), dynamic_shapes=shapes)


@pytest.mark.parametrize(
    "options",
    [{}, {"limits": "minimum"}, {"storage": "texture", "fuse": False}],
    ids=["default", "minimum", "textures"],
)
def test_any_call_may_be_the_first_to_overflow(stream, options):
    module, path = stream
    model = pumice.load(path, precision="fp16", **options)
    x, small, large = torch.randn(6, 32), torch.ones(1), torch.full((1,), 3e5)
    with no_warning():
        assert_right(model, module, x, small)
    narrow = stored_dtypes(model).count("float16")
    with one_warning(r"'mul' \(aten.mul.Tensor\) is too large for fp16"):
        assert_right(model, module, x, large)
    # The stream is wide, and the norms of it are not.
    assert 4 <= stored_dtypes(model).count("float16") < narrow
    with no_warning():
        for rows, gain in [(6, large), (1, large), (6, small)]:
            assert_right(model, module, x[:rows], gain)


def test_resident_tensors_heal_too(stream):
    module, path = stream
    x, gain = torch.randn(6, 32), torch.full((1,), 3e5)
    with one_warning():
        y = pumice.load(path, precision="fp16")(pumice.tensor(x), gain)
    assert relative_error(torch.from_numpy(y.numpy()), module(x, gain).detach()) < FP16_ERROR


def test_the_limit_is_exact_and_infinities_are_no_overflow():
    def twice_read(x):
        y = x * 2
        return y.sum(0), y.amax(1)

    x = torch.zeros(4, 8)
    x[0, :3] = torch.tensor([torch.inf, -torch.inf, torch.nan])
    model = pumice.load(export_file(twice_read, x), precision="fp16")
    assert "float16" in stored_dtypes(model)
    for half, warns in [(65519 / 2, no_warning), (-65520 / 2, one_warning)]:
        x[0, 3] = half
        with warns():
            results = model(x)
        torch.testing.assert_close(results, twice_read(x), rtol=1e-3, atol=0, equal_nan=True)


@pytest.mark.parametrize("kernels", ["", "coopmat_attention"])
def test_a_mean_of_the_largest_halves_stays_finite(monkeypatch, kernels):
    """Attention's weights are rounded, and so may add up to a little more than 1."""

    def attend(query, key, value):
        mixed = F.scaled_dot_product_attention(query, key, value)
        return mixed.amax(1), mixed.amin(2)

    monkeypatch.setenv("PUMICE_KERNELS", kernels)
    torch.manual_seed(0)
    inputs = *torch.randn(2, 40, 3, 8), torch.full((40, 3, 8), 65504.0)
    with no_warning():
        results = pumice.load(export_file(attend, *inputs), precision="fp16")(*inputs)
    torch.testing.assert_close(results, attend(*inputs), rtol=FP16_ERROR, atol=0)


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("precision", ["fp16", "fast"])
def test_a_mean_of_large_values_without_matrix_cores(queries, precision):
    def attend(query, key, value):
        mixed = F.scaled_dot_product_attention(query, key, value)
        return mixed + value[:, :1], mixed.amin(2)

    torch.manual_seed(0)
    inputs = torch.randn(2, queries, 8), torch.randn(2, 3, 8), 8e4 + 1e4 * torch.rand(2, 3, 8)
    model = pumice.load(export_file(attend, *inputs), precision=precision, tier="subgroup")
    with one_warning():
        results = model(*inputs)
    torch.testing.assert_close(results, attend(*inputs), rtol=FP16_ERROR, atol=0)


@pytest.mark.parametrize("kind", ["linear", "convolution", "attention"])
def test_an_input_that_matrix_cores_would_round(kind):
    torch.manual_seed(0)
    x = torch.randn(1, 8, 20, 32)
    module = {
        "linear": nn.Linear(32, 32),
        "convolution": nn.Conv2d(8, 8, 3),
        "attention": lambda v: F.scaled_dot_product_attention(v.sin(), v.cos(), v),
    }[kind]
    model = pumice.load(export_file(module, x), precision="fp16")
    x[0, 3, 5, 7] = 1e6
    with warnings.catch_warnings():
        # Only a device with matrices rounds it.
        warnings.filterwarnings("ignore", "a value of .* is too large for fp16")
        assert_right(model, module, x)


def test_a_chain_in_which_every_layer_overflows():
    torch.manual_seed(0)
    layers = [nn.Linear(16, 16, bias=False) for _ in range(40)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight)
    module, x = nn.Sequential(*layers), torch.randn(1, 16) * 1e7
    model = pumice.load(export_file(module, x), precision="fp16")
    with one_warning():
        assert_right(model, module, x)


def test_a_constant_that_overflows_is_widened_at_load():
    torch.manual_seed(0)
    weight = torch.randn(32, 32) * 1000
    scaled = lambda x: x @ (weight * 1000)
    x = torch.randn(4, 32)
    with no_warning():
        assert_right(pumice.load(export_file(scaled, x), precision="fp16"), scaled, x)


def test_quantised_weights_with_a_large_scale():
    torch.manual_seed(0)
    integers, scale = torch.randint(-128, 128, (32, 32), dtype=torch.int8), torch.rand(32, 1) * 2000
    linear = lambda x: F.linear(x, integers.float() * scale)
    x = torch.randn(20, 32)
    assert_right(pumice.load(export_file(linear, x), precision="fp16"), linear, x)


class Recurrent(nn.Module):
    """State that is written before the overflow and after it, small and large."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 32)
        self.register_buffer("position", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("total", torch.zeros(1024, 32))
        self.register_buffer("cache", torch.zeros(1024, 32))

    def forward(self, x, gain, row):
        self.total.add_(x)
        hidden = self.first(self.total[:1]) * gain
        self.cache.index_copy_(0, self.position, self.second(F.layer_norm(hidden, (32,))))
        self.position.add_(1)
        return self.cache[:8] + self.total[row] + self.position + hidden.tanh()


@pytest.mark.parametrize("options", [{}, {"limits": "minimum"}], ids=["default", "minimum"])
def test_state_is_as_if_the_call_had_run_once(options):
    x, row = torch.randn(1, 32), torch.tensor([3])
    path = export_file(Recurrent(), x, torch.ones(1), row)
    model, module = pumice.load(path, precision="fp16", **options), Recurrent()
    for gain, warns in [
        (1.0, no_warning),
        (1e6, one_warning),
        (1e6, no_warning),
        (1.0, no_warning),
    ]:
        with warns():
            assert_right(model, module, x, torch.tensor([gain]), row)


def test_a_bad_index_in_a_call_that_overflows_leaves_the_state_alone():
    x, row, large = torch.randn(1, 32), torch.tensor([3]), torch.tensor([1e6])
    model = pumice.load(export_file(Recurrent(), x, large, row), precision="fp16")
    with pytest.raises(pumice.InputError, match="index"):
        model(x, large, torch.tensor([5000]))
    assert_right(model, Recurrent(), x, large, row)


def test_an_index_that_only_the_overflow_made_bad_is_no_error():
    table = torch.randn(8, 4)

    def look_up(x):
        y = x * 1000
        return table[(y.amax(1) - y.amin(1) > 1e9).long() * 100], y.sum(0)

    x = torch.rand(4, 8) * 100
    model = pumice.load(export_file(look_up, x), precision="fp16")
    with one_warning():
        rows, sums = model(x)
    assert torch.equal(rows, table[[0] * 4])
    assert relative_error(sums, look_up(x)[1]) < FP16_ERROR


@pytest.mark.slow
def test_the_encoder_of_flan_t5():
    from transformers import AutoTokenizer, T5EncoderModel

    name = "google/flan-t5-small"
    skip_unless_downloaded(name)
    encoder = T5EncoderModel.from_pretrained(name).eval()
    text = "Translate to German: the harbour was quiet, and the boats lay still."
    ids = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
    model = pumice.compile(encoder, (ids,), precision="fp16")
    with one_warning():
        hidden = model(ids).last_hidden_state
    assert relative_error(hidden, encoder(ids).last_hidden_state.detach()) < 1e-2
    dtypes = stored_dtypes(model)
    assert dtypes.count("float16") > len(dtypes) / 2
