import pytest
import torch

import pumice


@pytest.fixture
def loads(monkeypatch):
    """The models that the backend makes."""
    torch.compiler.reset()
    made, compile = [], pumice.compile

    def spy(*args, **options):
        made.append(compile(*args, **options))
        return made[-1]

    monkeypatch.setattr(pumice, "compile", spy)
    with torch.no_grad():
        yield made


def block():
    return torch.nn.Sequential(
        torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6), torch.nn.GELU()
    ).eval()


def test_one_model_serves_every_size(loads):
    module = block()
    function = lambda x, k: (module(x).reshape(x.shape[0] * 2, 3) + k, x.sum(0) / x.shape[0])
    fast = torch.compile(function, backend="pumice", dynamic=True)
    for batch, k in [(5, 3), (9, 7), (2, 11)]:
        x = torch.randn(batch, 4)
        torch.testing.assert_close(fast(x, k), function(x, k))
    assert len(loads) == 1
    assert loads[0].stats.weight_bytes > 0


def test_changed_weights_and_other_instances_are_noticed(loads):
    first, second, x = block(), block(), torch.randn(3, 4)
    fast = torch.compile(lambda module, x: module(x), backend="pumice")
    for module in [first, second, first, second]:
        torch.testing.assert_close(fast(module, x), module(x))
    assert len(loads) == 2
    first[1].running_mean.add_(1)
    torch.testing.assert_close(fast(first, x), first(x))


def test_floats_graph_breaks_and_options(loads):
    def function(x, scale):
        y = x.sin() * scale
        return y + 1 if y.sum() > 0 else y - 1

    fast = torch.compile(function, backend="pumice", options={"fuse": False})
    for scale in [0.5, -1.5, 2.5]:
        torch.testing.assert_close(fast(torch.ones(3), scale), function(torch.ones(3), scale))
    assert loads[0].stats.dispatches >= 4
