"""A Python program of release 0.1.0 that starts from PyTorch's modules."""

import inspect

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import pumice
import pumice.llm


class Nested(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)

    def forward(self, x, *, pair, scale=2.0):
        y = self.linear(x) * scale
        return {"sum": y + pair[0], "rest": [y * pair[1], None]}


class Opaque(torch.nn.Module):
    def forward(self, x):
        return torch.ops.pumice_released.opaque(x)


@torch.library.custom_op("pumice_released::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x + 1


opaque.register_fake(torch.empty_like)

KWARGS = {"pair": [torch.ones(3), torch.arange(3.0)]}
SHAPES = {"x": {0: Dim("batch", max=9)}, "pair": [None, None]}


@pytest.fixture
def module():
    torch.compiler.reset()
    return Nested().eval()


def test_export(module, tmp_path):
    x, path = torch.randn(5, 4), tmp_path / "model.pt2"
    pumice.export(module=module, args=(x,), path=path, dynamic_shapes=SHAPES, kwargs=KWARGS)
    expected = module(x[:3], **KWARGS)
    total, rest = pumice.load(path)(x[:3], **KWARGS)
    assert_close((total, rest), (expected["sum"], expected["rest"][0]))
    assert not total.requires_grad
    assert_close(torch.export.load(path).module()(x[:3], **KWARGS), expected)

    pumice.export(module.linear, (x,), str(path), ({0: Dim.AUTO},))
    assert_close(pumice.load(path)(x[:2]), module.linear(x[:2]))


def test_compile(module):
    x, kwargs = torch.randn(5, 4), KWARGS | {"scale": 0.5}
    model = pumice.compile(
        module=module, args=(x,), dynamic_shapes=SHAPES | {"scale": None}, kwargs=kwargs, fuse=False
    )
    assert isinstance(model, pumice.Model)
    assert_close(model(x[:3], **kwargs), module(x[:3], **kwargs))
    assert isinstance(model(pumice.tensor(x), **kwargs)["sum"], pumice.Tensor)
    assert [port.name for port in model.inputs] == ["x", "pair_0", "pair_1"]
    assert model.stats.dispatches > 0
    assert model.describe()["kernels"]
    model.reset()
    with pytest.raises(pumice.InputError):
        model(x, **KWARGS, scale=0.25)

    model = pumice.compile(module.linear, [x], ({0: Dim.AUTO},))
    expected = module.linear(x[:2]).detach().numpy()
    module.linear.bias.data += 1  # The model has its own copy.
    np.testing.assert_allclose(model(x[:2].numpy()), expected, atol=1e-5)
    with pytest.raises(pumice.UnsupportedError, match="opaque"):
        pumice.compile(Opaque(), (x,))


def test_compare(module):
    x = torch.randn(5, 4)
    result = pumice.compare(module, (x,), kwargs=KWARGS)
    assert (result.matches, result.tolerance) == (True, 1e-3)
    result = pumice.compare(module=module.linear, args=(x,), tolerance=1e-9, precision="fp16")
    assert (result.matches, result.node, result.operator) == (
        False,
        "linear",
        "aten.linear.default",
    )
    assert result.error > result.tolerance == 1e-9
    assert isinstance(result.module, str)
    assert result.node in str(result)


@pytest.mark.filterwarnings("ignore:.*Pumice")
def test_torch_compile(module):
    fast = torch.compile(module, backend="pumice", dynamic=True, options={"tier": "baseline"})
    # This program leaves grad mode on, and takes the results for NumPy all the same.
    for batch, scale in [(5, 2.0), (3, 2.0), (3, 0.5)]:
        x = torch.randn(batch, 4)
        result = fast(x, **KWARGS, scale=scale)
        assert_close(result, module(x, **KWARGS, scale=scale))
        assert result["sum"].numpy().shape == (batch, 3)
    with torch.no_grad():
        module.linear.weight.mul_(2)
        assert_close(fast(x, **KWARGS), module(x, **KWARGS))


def test_exporting_a_language_model(tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 40, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 12}
    hf_model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, initializer_range=1.0))
    pumice.llm.export(hf_model.eval(), tmp_path / "model.pt2", 10, "fp32")
    generator, tokens = pumice.llm.Generator(tmp_path / "model.pt2"), [3, 1, 4]
    assert generator.max_tokens == 10
    for token in generator.generate(list(tokens), 5):
        assert token == hf_model(torch.tensor([tokens])).logits[0, -1].argmax()
        tokens.append(token)
    assert len(tokens) == 8

    # An export takes seconds, so the names and defaults are only read.
    bound = inspect.signature(pumice.llm.export).bind(hf_model=hf_model, path="model.pt2")
    bound.apply_defaults()
    assert (bound.arguments["max_tokens"], bound.arguments["weights"]) == (None, "fp16")
