"""Calls: what they allocate and record, dynamic sizes, resident tensors and bad inputs."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.export import Dim

import pumice
from harness import assert_matches, assert_same, check, export_file

# With limits="minimum" even lavapipe moves large inputs and outputs as a discrete card does.
ROUTES = [{}, {"limits": "minimum"}, {"storage": "texture"}]


@pytest.fixture(scope="module")
def mlp():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 16)]
    return torch.nn.Sequential(*layers, torch.nn.Softmax(-1))


@pytest.fixture(scope="module")
def static_file(mlp):
    return export_file(mlp, torch.randn(5, 16))


@pytest.fixture(scope="module")
def dynamic_file(mlp):
    return export_file(mlp, torch.randn(5, 16), dynamic_shapes=({0: Dim("n")},))


def test_a_static_model_records_once_and_needs_no_uniforms(mlp, static_file):
    model = pumice.load(static_file)
    pipelines = model.stats.pipelines
    for _ in range(3):
        assert_matches(model, mlp, (torch.randn(5, 16),))
    stats = model.stats
    assert (stats.recordings, stats.uniform_bytes, stats.pipelines) == (1, 0, pipelines)
    assert stats.dispatches == len(model.describe()["kernels"])
    parameters = 4 * sum(p.numel() for p in mlp.parameters())
    assert parameters <= stats.weight_bytes < 2 * parameters


@pytest.mark.parametrize("options", ROUTES, ids=str)
def test_any_size_in_any_order(mlp, dynamic_file, options):
    model = pumice.load(dynamic_file, **options)
    sizes = [5, 1, 0, 300, 2, 6000, 1500, 7]
    for n in sizes:
        assert_matches(model, mlp, (torch.randn(n, 16),))
    before = model.stats
    for n in reversed(sizes):
        assert_matches(model, mlp, (torch.randn(n, 16),))
    assert before.uniform_bytes > 0
    assert model.stats.pipelines == before.pipelines
    assert model.stats.arena_bytes == before.arena_bytes


def test_calls_size_the_arena_and_rising_sizes_seldom_record(mlp):
    path = export_file(mlp, torch.randn(4096, 16), dynamic_shapes=({0: Dim("n", max=1 << 20)},))
    model = pumice.load(path)
    model(torch.randn(257, 16))
    # The hidden layer and the logits, or at the worst a second copy of each.
    assert model.stats.arena_bytes < 2 * 257 * (32 + 16) * 4
    for n in range(258, 512, 3):
        model(torch.randn(n, 16))
    assert model.stats.recordings <= 10


def test_a_new_position_neither_compiles_nor_records():
    def fn(x, i):
        return x[:i].exp() + 1, x.select(0, i)

    x = torch.randn(200, 8)
    model = check(fn, x, 3, dynamic_shapes=(None, Dim.DYNAMIC))
    before = model.stats
    for i in [199, 0, 1, 57]:
        assert_matches(model, fn, (x, i))
    assert (model.stats.recordings, model.stats.pipelines) == (before.recordings, before.pipelines)
    with pytest.raises(pumice.InputError, match="200"):
        model(x, 200)
    assert_matches(model, fn, (x, 57))


def test_the_arena_holds_only_what_is_live():
    def fn(x):
        for _ in range(12):
            x = torch.softmax(x, 0) * 50
            x = torch.softmax(x, 1) * 50
        return x

    model = check(fn, torch.randn(64, 64), rtol=1e-3)
    assert model.stats.dispatches >= 24
    assert model.stats.arena_bytes <= 1.25 * 2 * 64 * 64 * 4


@pytest.mark.parametrize("options", ROUTES, ids=str)
def test_resident_outputs_are_never_overwritten(mlp, dynamic_file, options):
    model = pumice.load(dynamic_file, **options)
    inputs = [torch.randn(n, 16) for n in [5, 5, 0, 900, 5, 3] * 4]
    outputs = [model(model(pumice.tensor(x))) for x in inputs]
    del model
    for x, y in zip(inputs, outputs, strict=True):
        assert_same(y.numpy(), mlp(mlp(x)).detach())


def test_a_resident_loop_settles_on_a_few_recordings(mlp, static_file):
    model = pumice.load(static_file)
    expected = torch.randn(5, 16)
    y = pumice.tensor(expected)
    for _ in range(20):
        y, expected = model(y), mlp(expected)
    assert_same(y.numpy(), expected.detach())
    assert model.stats.recordings <= 3


def test_threads_share_models_and_the_device(mlp, dynamic_file):
    models = [pumice.load(dynamic_file) for _ in range(2)]

    def work(i):
        x = torch.randn(1 + 7 * i % 50, 16)
        y = models[i % 2](pumice.tensor(x)).numpy() if i % 3 else models[i % 2](x)
        assert_same(y, mlp(x).detach())

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(60)))


def test_repeated_calls_are_bit_identical(dynamic_file):
    model = pumice.load(dynamic_file)
    x = torch.randn(33, 16)
    first = model(x)
    model(torch.randn(500, 16))
    assert torch.equal(model(x), first)


def test_weights_larger_than_the_staging_buffer_and_a_batch():
    model = torch.nn.Sequential(*(torch.nn.Linear(2100, 2100) for _ in range(3)))
    loaded = check(model, torch.randn(1, 2100))
    assert loaded.stats.weight_bytes < 1.1 * 3 * 2100 * 2100 * 4


class Lookup(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(10, 3)

    def forward(self, ids, x, pairs):
        return self.table(ids) + x, pairs * 2


@pytest.fixture(scope="module")
def lookup():
    n, half = Dim("n", max=8), Dim("half", max=50)
    module = Lookup()
    shapes = ({0: n}, {0: n}, {0: 2 * half})
    return module, pumice.load(export_file(module, *good().values(), dynamic_shapes=shapes))


def good():
    pairs = torch.arange(6, dtype=torch.int16)
    return {"ids": torch.tensor([1, 9, 0, 4]), "x": torch.ones(4, 3), "pairs": pairs}


def test_inputs_are_converted_where_nothing_is_lost(lookup):
    module, model = lookup
    ids, x, pairs = good().values()
    outputs = model(ids.to(torch.uint8), x.double(), pairs.long())
    resident = model(pumice.tensor(ids.int()), pumice.tensor(x.half()), pumice.tensor(pairs))
    for out, other, expected in zip(outputs, resident, module(ids, x, pairs), strict=True):
        assert_same(out, expected.detach())
        assert_same(other.numpy(), expected.detach())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"x": torch.ones(4, 5)},
            "input 'x': size 5 in dimension 1, but the model takes 3 (got [4, 5], takes [0..8, 3])",
        ),
        ({"x": torch.ones(4)}, "input 'x': rank 1, but the model takes rank 2"),
        ({"x": torch.ones(5, 3)}, "takes 4, to agree with input 'ids'"),
        ({"ids": torch.zeros(9).long()}, "size 9 in dimension 0, but the model takes 0..8"),
        ({"pairs": torch.zeros(5).short()}, "input 'pairs': size 5 in dimension 0"),
        ({"pairs": torch.tensor([1, 40000])}, "the int64 value 40000 does not fit the int16"),
        ({"ids": torch.zeros(4)}, "input 'ids': dtype float32, but the model takes int64"),
        ({"ids": torch.tensor([1, 10, 0, 4])}, "embedding"),
        ({"ids": torch.tensor([1, 2**32, 0, 4])}, "embedding"),
    ],
)
def test_a_bad_input_is_named_and_harms_no_later_call(lookup, change, message):
    module, model = lookup
    with pytest.raises(pumice.InputError, match=re.escape(message)):
        model(**(good() | change))
    assert_matches(model, module, tuple(good().values()))


def test_sizes_beyond_what_shaders_index_are_refused():
    def fn(x):
        return x[:, None] * x

    model = check(fn, torch.randn(4), dynamic_shapes=({0: Dim("n")},))
    with pytest.raises(pumice.UnsupportedError, match=r"\[50000, 50000\].*2147483647 elements"):
        model(np.zeros(50_000, np.float32))
    assert_matches(model, fn, (torch.randn(9),))
