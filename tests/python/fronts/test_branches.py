"""Models whose code branches on a dynamic size: loaded ones refuse, compiled ones export again."""

import importlib
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import pumice
from harness import assert_same

pytestmark = pytest.mark.filterwarnings("error:.*the export (holds|was traced) only")
AUTO = {0: Dim.AUTO}


def padded_mean(x):
    n = x.shape[0]
    if n % 4:
        x = F.pad(x, (0, 4 - n % 4))
    return x.mean()


def empty_or_single(x):
    if x.shape[0] == 0:
        return x.sum() + 7
    return x.sum() * (2 if x.shape[0] > 1 else 3)


def after_an_operator_has_asked(x):
    half = x[::2].sin()
    return half.sum() + (1 if half.shape[0] == 1 else 2)


def decomposed(x):
    return padded_mean(torch.linalg.vander(x, N=3)[:, 2])


def slice_length(x):
    return x[:3].sum() / (x[:3] * 2).shape[0]


# With its dimension, the sizes that take the branch of the example's 7, and some that do not.
BRANCHES = {
    "remainder": (padded_mean, Dim.AUTO, [1, 5], [8, 4]),
    "dynamic": (padded_mean, Dim.DYNAMIC, [6], [12]),
    "named": (empty_or_single, Dim("n", max=9), [2, 9], [1, 0]),
    "range": (lambda x: x * (2 if x.shape[0] > 5 else 3), Dim.AUTO, [6, 20], [5, 1]),
    "length": (lambda x: x * len(x), Dim.AUTO, [], [3]),
    "maximum": (lambda x: x.sum() / max(x.shape[0], 1), Dim("n"), [1, 3], [0]),
    "bits": (lambda x: x * (2 if x.shape[0] & 2 else 3), Dim.AUTO, [], [4]),
    "implied": (after_an_operator_has_asked, Dim.AUTO, [3, 10], [2]),
    "decomposed": (decomposed, Dim.AUTO, [5], [8]),
    "slice": (slice_length, Dim.AUTO, [3, 9], [2]),
    "narrowed": (lambda x: x[:10] * 2, Dim.AUTO, [1, 9], [12]),
    "squeeze": (lambda x: x[:, None].expand(-1, 2).squeeze(0).sum(0), Dim("n"), [0, 2], [1]),
}


def exported(tmp_path, function, args, shapes, **options):
    pumice.export(function, args, tmp_path / "model.pt2", shapes)
    return pumice.load(tmp_path / "model.pt2", **options)


@pytest.mark.parametrize("name", BRANCHES)
def test_a_loaded_model_refuses_another_branch(tmp_path, name):
    function, dim, same, other = BRANCHES[name]
    x = torch.randn(7)
    model = exported(tmp_path, function, (x,), ({0: dim},))
    assert_same(torch.export.load(tmp_path / "model.pt2").module()(x), function(x))
    for size in other:
        with pytest.raises(pumice.InputError):
            model(torch.randn(size))
    for x in map(torch.randn, [7, *same]):
        assert_same(model(x), function(x))


@pytest.mark.parametrize("name", BRANCHES)
def test_a_compiled_model_takes_every_branch(name):
    function, dim, same, other = BRANCHES[name]
    model = pumice.compile(function, (torch.randn(7),), ({0: dim},))
    for x in map(torch.randn, [*other, 7, *same, *other]):
        assert_same(model(x), function(x))


def test_the_refusal_names_the_condition_and_its_line(tmp_path):
    model = exported(tmp_path, padded_mean, (torch.ones(7),), (AUTO,))
    line = padded_mean.__code__.co_firstlineno + 2
    with pytest.raises(pumice.InputError) as error:
        model(torch.ones(8))
    assert f"only where (x.size()[0] % 4) != 0 (test_branches.py:{line})" in str(error.value)


def test_guards_of_operators_neither_refuse_nor_warn(tmp_path):
    layers = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU(), nn.Conv2d(4, 4, 3, 2, 1))

    def function(x, y, count):
        return layers(x).flatten(2).mean(2), y[:count] * 2, y[::2][:10] + 1

    shapes = dict.fromkeys([0, 2, 3], Dim.AUTO), AUTO, Dim.AUTO
    example = torch.randn(2, 3, 16, 16), torch.randn(7), 4
    model = exported(tmp_path, function, example, shapes, guards="strict")
    for batch, side, length, count in [(1, 2, 6, 0), (3, 4, 3, 5), (1, 1, 9, 1)]:
        inputs = torch.randn(batch, 3, side, side), torch.randn(length), count
        for out, expected in zip(model(*inputs), function(*inputs), strict=True):
            assert_same(out, expected.detach())


def test_catching_an_operators_error_is_a_branch():
    def function(x):
        try:
            return x.view(-1, 4).amax(1).sum()
        except RuntimeError:
            return x.sum()

    model = pumice.compile(function, (torch.randn(7),), (AUTO,))
    for x in map(torch.randn, [8, 5, 12]):
        assert_same(model(x), function(x))


def test_an_empty_batch_is_no_branch_of_contiguous(tmp_path):
    function = lambda x: x.mT.contiguous() * 2
    model = exported(tmp_path, function, (torch.randn(2, 3, 4),), (AUTO,))
    assert model(torch.randn(0, 3, 4)).shape == (0, 4, 3)


def test_sizes_are_rounded_as_in_python(tmp_path):
    def function(x):
        n = x.shape[0]
        roundings = [
            f(k) for f in (math.floor, math.ceil, round) for k in [(n - 6) / 4, n * 0.5 - 3]
        ]
        padded = F.pad(x, (0, math.ceil(n / 4) * 4 - n))
        return padded, *(x + k for k in (*roundings, abs(n - 6)))

    model = exported(tmp_path, function, (torch.ones(7),), (AUTO,))
    in_pytorch = torch.export.load(tmp_path / "model.pt2").module()
    for x in map(torch.randn, range(2, 14)):
        torch.testing.assert_close(model(x), function(x))
        torch.testing.assert_close(in_pytorch(x), function(x))


def test_a_slice_whose_length_is_not_read_may_be_cut_short(tmp_path):
    def function(x):
        flat = x.flatten()
        return flat[:60].sum() + flat[:60].mean()

    model = exported(tmp_path, function, (torch.randn(7, 5),), (dict.fromkeys([0, 1], Dim.AUTO),))
    for x in (torch.randn(3, 4), torch.randn(9, 8)):
        assert_same(model(x), function(x))


def test_integers_and_sizes_of_nested_inputs(tmp_path):
    def function(batch, *, step, scale):
        x = batch["x"][: batch["y"].shape[0]]
        return x.sum() * scale + x.shape[0] + (10 if step % 2 else 20)

    def inputs(x, y, step):
        return {"x": torch.randn(x), "y": torch.ones(y)}, {"scale": 0.5, "step": step}

    batch, kwargs = inputs(7, 4, 3)
    shapes = {"batch": {"x": AUTO, "y": AUTO}, "step": Dim.AUTO, "scale": None}
    model = pumice.compile(function, (batch,), shapes, kwargs=kwargs)
    for batch, kwargs in [inputs(7, 4, 6), inputs(3, 5, 1), inputs(6, 2, 5)]:
        assert_same(model(batch, **kwargs), function(batch, **kwargs))
    expected = function(batch, step=0, scale=0.5)
    assert_same(model(batch, step=np.int64(0), scale=0.5), expected)


def test_a_compiled_model_keeps_to_its_dynamic_shapes():
    def function(x, y):
        return empty_or_single(x) + y.sum()

    n = Dim("n", max=9)
    model = pumice.compile(function, (torch.ones(4, 2), torch.ones(8)), ({0: n}, {0: 2 * n}))
    assert model(torch.ones(1, 2), torch.ones(2)) == 8
    for x, y in [((10, 2), 20), ((1, 2), 3), ((1, 2), 4), ((1, 3), 2), ((1,), 2)]:
        with pytest.raises(pumice.InputError, match="the model takes"):
            model(torch.ones(x), torch.ones(y))
    with pytest.raises(pumice.InputError, match="takes an array"):
        model("text", torch.ones(2))


def test_a_model_without_branches_keeps_no_copy_of_its_module():
    module = nn.Linear(2, 2)
    shapes = {0: Dim.DYNAMIC(min=3, max=9)}, Dim.AUTO
    function = lambda x, n: module(x).mT.contiguous() + n
    model = pumice.compile(function, (torch.ones(4, 2), 5), shapes)
    assert type(model) is type(pumice.compile(module, (torch.ones(4, 2),)))


def test_sizes_that_the_code_itself_refuses():
    def function(x):
        if x.shape[0] % 2:
            raise ValueError("an odd length")
        return x + 1

    model = pumice.compile(function, (torch.ones(4),), (AUTO,))
    with pytest.raises(pumice.InputError, match="an odd length"):
        model(torch.ones(3))
    assert_same(model(torch.ones(2)), torch.full([2], 2.0))


class Scaled(nn.Module):
    exports = 0

    def __init__(self):
        super().__init__()
        self.layer, self.scale, self.lock = nn.Linear(1, 1), 2, threading.Lock()

    def forward(self, x):
        Scaled.exports += torch.compiler.is_exporting()
        y = self.layer(x[:, None]) * self.scale
        return {"even": y, "rest": None} if x.shape[0] % 2 == 0 else (y.sum(), y)


@pytest.mark.parametrize("wrap", [lambda module: module, lambda module: lambda x: module(x)])
def test_variants_are_of_the_module_as_it_was_compiled(wrap):
    module, x = Scaled(), torch.randn(4)
    expected = module(x)["even"].detach()
    model = pumice.compile(wrap(module), (torch.ones(3),), (AUTO,))
    module.layer.weight.data += 1
    module.layer.bias = nn.Parameter(torch.ones(1))
    module.scale = 5
    with torch.inference_mode(), torch.autocast("cpu"):
        out = model(x)
    assert out["rest"] is None
    assert_same(out["even"], expected)


def test_variants_are_kept_and_serve_threads_and_every_kind_of_array():
    module = Scaled()
    model = pumice.compile(module, (torch.ones(3),), (AUTO,))
    before = Scaled.exports

    def call(size):
        x = torch.randn(size)
        out = model([x, x.numpy(), pumice.tensor(x)][size % 3])
        return x, np.asarray(out[1] if size % 2 else out["even"])

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(call, range(2, 20)))
    for x, out in results:
        assert_same(out, module.layer(x[:, None]).detach() * 2)
    assert Scaled.exports == before + 1
    model(torch.ones(4))
    assert [output["name"] for output in model.describe()["outputs"]] == ["even"]
    assert model.stats.dispatches == len(model.describe()["kernels"])


class Memory(nn.Module):
    """A prompt overwrites `last` unread, and only single steps change `steps`."""

    def __init__(self):
        super().__init__()
        self.total, self.last, self.steps = (nn.Buffer(torch.full([2], x)) for x in (1.0, 2.0, 3.0))

    def forward(self, x):
        self.total.add_(x.sum())
        if x.shape[0] > 1:
            self.last.copy_(x[0])
            return self.total * self.steps
        self.steps.add_(1)
        return self.total + self.last


def test_variants_share_their_state():
    model = pumice.compile(Memory(), (torch.ones(3),), ({0: Dim("n")},))
    for sizes in [(3, 1, 1, 5, 1), (1, 2, 1)]:
        module = Memory()
        for x in map(torch.randn, sizes):
            assert_same(model(x), module(x))
        model.reset()


def test_state_outside_a_module_is_not_shared():
    total = torch.zeros(())
    model = pumice.compile(lambda x: padded_mean(x) + total.add_(1), (torch.ones(7),), (AUTO,))
    with pytest.raises(pumice.UnsupportedError, match="make that a buffer"):
        model(torch.ones(8))


def test_the_number_of_variants_is_bounded():
    model = pumice.compile(lambda x: x * len(x), (torch.ones(2),), (AUTO,))
    with pytest.warns(UserWarning, match="more than 8 kinds of sizes") as caught:
        outputs = [model(torch.ones(size)) for size in [*range(3, 12), 3, 2]]
    assert [out[0] for out in outputs] == [*range(3, 12), 3, 2]
    assert len([warning for warning in caught if "kinds of sizes" in str(warning.message)]) == 1


@pytest.mark.parametrize(
    "name",
    [
        "GPT2Model",
        pytest.param("BertModel", marks=pytest.mark.slow),
        pytest.param("T5EncoderModel", marks=pytest.mark.slow),
    ],
)
def test_shortcuts_of_transformers_for_one_token_refuse_nothing(tmp_path, name):
    kind = getattr(importlib.import_module("transformers"), name)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    module = kind(kind.config_class(vocab_size=10, use_cache=False, **sizes)).eval()
    shapes = ({0: Dim("batch"), 1: Dim("length", max=64)},)
    model = exported(tmp_path, module, (torch.randint(10, (2, 8)),), shapes, guards="strict")
    for shape in [(1, 5), (3, 1), (1, 1)]:
        ids = torch.randint(10, shape)
        out = model(ids)
        assert_same(out[0] if isinstance(out, tuple) else out, module(ids)[0].detach())
