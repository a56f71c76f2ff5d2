"""cond, while_loop, scan and map, and recurrent layers as loops."""

import os
import signal
import threading

import pytest
import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

import pumice
from harness import assert_matches, assert_same, check, export_file

X = torch.randn(4, 3).abs()
ROWS = ({0: Dim("rows")},)


def zero():
    return torch.zeros((), dtype=torch.int64)


def nested_branches(x):
    y = x * 2

    def positive(x):
        return torch.cond(x.max() > 50, lambda x: x[:1] + y[:1], lambda x: x.sin(), (x,)), x.sum()

    first, second = torch.cond(x.sum() > 0, positive, lambda x: (x.cos() + y, x.min()), (x,))
    return first, second + y, torch.cond(x.shape[0] > 5, torch.exp, torch.neg, (x.tanh(),))


def test_cond():
    more = [(-X,), (X * 1000,), (torch.rand(7, 3),), (X,)]
    check(nested_branches, X, dynamic_shapes=ROWS, more=more)


def test_a_branch_that_is_not_taken_checks_nothing():
    def pick(x, ids):
        return torch.cond(ids.max() < 4, lambda: x[ids], lambda: x[:2] * 0)

    model = check(pick, X, torch.tensor([3, 0]), more=[(X, torch.tensor([9, 0]))])
    with pytest.raises(pumice.InputError, match="out of bounds"):
        model(X, torch.tensor([-9, 0]))


def test_while_loop_with_a_branch_and_a_size_from_data():
    def collatz(n, x):
        def step(n, steps, total):
            n = torch.cond(n % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, (n,))
            return n, steps + 1, total + x[x * 9 > n].sum()

        return while_loop(lambda n, *_: n > 1, step, (n, zero(), torch.zeros(())))

    model = check(collatz, torch.tensor(6), X, more=[(torch.tensor(n), X) for n in (1, 7)])
    recordings = model.stats.recordings
    model(torch.tensor(27), X)
    assert model.stats.recordings - recordings < 10


class Decoder(torch.nn.Module):
    """Greedy decoding, with a plain integer as its counter."""

    def __init__(self):
        super().__init__()
        self.embed, self.cell = torch.nn.Embedding(50, 16), torch.nn.GRUCell(16, 16)
        self.head = torch.nn.Linear(16, 50)

    def forward(self, token):
        def step(at, token, hidden, tokens):
            hidden = self.cell(self.embed(token), hidden)
            token, tokens = self.head(hidden).argmax(-1), tokens.clone()
            torch._check(at >= 0)
            torch._check(at < 12)
            tokens[at] = token[0]
            return at + 1, token, hidden, tokens

        start = 0, token, torch.zeros(1, 16), torch.zeros(12, dtype=torch.int64)
        return while_loop(lambda at, *_: at < 12, step, start)


def test_a_loop_that_carries_an_integer():
    module = Decoder().requires_grad_(False)
    model = pumice.compile(module, (torch.tensor([1]),))
    for token in (1, 20):
        assert_matches(model, module, (torch.tensor([token]),))


def test_bodies_that_use_a_dynamic_size():
    def function(x, y):
        n = y.shape[0] + 1
        rows = map_rows(lambda r: torch.cond(r[0] > 0.5, lambda: r * n, lambda: r / n), x)
        return rows, *while_loop(lambda v: v.sum() < n * 50, lambda v: (v + n,), (x.clone(),))

    model = pumice.compile(function, (X, torch.ones(5)), (None, {0: Dim("n")}))
    for length in (5, 9):
        assert_matches(model, function, (X, torch.ones(length)))


def running(x):
    scale = x.sum(0).sigmoid()

    def step(carry, row):
        return (carry[1] * scale + row, carry[0].clone()), (row * carry[0], (carry[1] > 0).sum())

    carry, rows = scan(step, (x[0] * 2, x[0] * 3), x)
    return *carry, *rows, map_rows(lambda row, y: map_rows(lambda v: v * y.sum(), row), x, scale)


@pytest.mark.parametrize("options", [{}, {"limits": "minimum", "fuse": False}])
def test_scan_and_map(options):
    more = [(torch.randn(n, 3),) for n in (2, 9)]
    check(running, X, dynamic_shapes=ROWS, more=more, **options)


def test_complex_values_and_random_numbers_in_a_loop():
    z = torch.randn(4, 3, dtype=torch.complex64)
    check(lambda z: scan(lambda c, row: (c * row, c + row), z[0].clone(), z), z)
    rows = pumice.compile(lambda x: map_rows(lambda row: torch.rand_like(row), x), (X,))(X)
    assert rows.unique().numel() == X.numel()


def test_an_overflow_in_a_loop():
    def grow(x, w):
        return scan(lambda c, row: (c + row, (c @ w @ w) / 1e6), x[0].clone(), x)

    x, w = torch.ones(4, 16, 16), torch.full((16, 16), 30.0)
    x[2] = 300
    with pytest.warns(UserWarning, match="too large for fp16"):
        check(grow, x, w, precision="fp16")


class Halving(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.ones(3))

    def forward(self, x):
        (y,) = while_loop(lambda y: y.sum() > x.sum(), lambda y: (y / 2,), (self.last,))
        self.last += y + 1
        return y * 1


def test_a_loop_that_never_ends_is_interrupted_with_the_state_intact():
    module, x = Halving(), torch.ones(3)
    model = pumice.load(export_file(module, x))
    assert_matches(model, module, (x * 0.1,))
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model(-x)
    assert_same(model.state()["last"], module.last)
    assert_same(model(x * 100), module.last)


def test_an_export_resolves_vmap():
    from torch._higher_order_ops import associative_scan

    def running(x):
        return associative_scan(torch.add, x, 0, combine_mode="generic"), torch.vmap(torch.neg)(x)

    assert_matches(pumice.compile(running, (X,)), running, (X,))


def test_missing_operators_are_found_in_a_branch():
    path = export_file(lambda x: torch.cond(x.sum() > 0, torch.poisson, torch.neg, (x,)), X)
    with pytest.raises(pumice.UnsupportedError, match="poisson"):
        pumice.load(path)


class Wrapped(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Linear(3, 3)

    def forward(self, x):
        def clip(row):
            return torch.cond(row[0] > 0.5, lambda r: self.mix(r), lambda r: r * 2, (row,))

        y = torch.cond(x.sum() > 0, lambda x: map_rows(clip, x), lambda x: self.mix(x).cos(), (x,))
        return scan(lambda c, row: (c * 0.5 + row, c - row), x[0].clone(), y)


@pytest.mark.parametrize(("shapes", "vulkan"), [(None, True), (({0: Dim("rows", max=8)},), False)])
def test_executorch(shapes, vulkan, pte, tmp_path):
    module = Wrapped().requires_grad_(False)
    path = pte.export(module, (X,), tmp_path / "model.pte", dynamic_shapes=shapes, vulkan=vulkan)
    model = pumice.load(path)
    for x in (X, -X, torch.rand(3 if shapes else 4, 3)):
        assert_matches(model, module, (x,))


@pytest.mark.parametrize(
    ("layer", "settings"),
    [
        (torch.nn.LSTM, {"bidirectional": True}),
        (torch.nn.GRU, {"num_layers": 2, "batch_first": True}),
    ],
)
def test_a_recurrent_layer_takes_any_length(layer, settings, tmp_path):
    module, time = layer(8, 8, **settings), int("batch_first" in settings)

    def sequence(length):
        return (torch.randn(length, 2, 8).transpose(0, time).contiguous(),)

    pumice.export(module, sequence(16), tmp_path / "model.pt2", ({time: Dim("length")},))
    model = pumice.load(tmp_path / "model.pt2")
    for length in (9, 1, 16, 43):
        assert_matches(model, module, sequence(length))
    with pytest.raises(pumice.InputError):
        model(*sequence(0))


def test_the_length_stays_free_where_another_operator_is_decomposed():
    layer = torch.nn.LSTM(8, 8, proj_size=4)

    def function(x):
        return layer(x)[0], torch.vander(x[0, 0])

    model = pumice.compile(function, (torch.randn(16, 2, 8),), ({0: Dim("length")},))
    assert model.inputs[0].shape[0].symbol
    assert_matches(model, function, (torch.randn(5, 2, 8),))


def test_a_long_sequence_is_no_longer_a_graph():
    model = check(torch.nn.RNN(4, 4), torch.randn(300, 1, 4))
    assert len(model.describe()["kernels"]) < 50
