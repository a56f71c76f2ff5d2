import errno
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.export import Dim

import pumice
from harness import export_file
from pumice._core import supports


class Affine(torch.nn.Module):
    def forward(self, x, shift):
        return x * 2 + shift


class Lambda(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


X = np.arange(6, dtype=np.float32).reshape(2, 3)
SHIFT = np.array([10, 20, 30], np.float32)


@pytest.fixture(scope="module")
def path():
    shapes = ({0: Dim("batch", max=8)}, None)
    return export_file(Affine(), torch.tensor(X), torch.tensor(SHIFT), dynamic_shapes=shapes)


@pytest.fixture(scope="module")
def model(path):
    return pumice.load(path)


def test_outputs_are_of_the_kind_that_came_in(model):
    expected = X * 2 + SHIFT
    array = model(X, SHIFT)
    assert type(array) is np.ndarray and array.flags.writeable
    np.testing.assert_array_equal(array, expected, strict=True)
    tensor = model(torch.tensor(X, requires_grad=True), SHIFT)
    assert torch.equal(tensor, torch.tensor(expected))
    resident = model(pumice.tensor(X), torch.tensor(SHIFT))
    assert (type(resident), resident.dtype, resident.shape) == (pumice.Tensor, "float32", (2, 3))
    np.testing.assert_array_equal(model(resident, SHIFT).numpy(), expected * 2 + SHIFT)


def test_inputs_by_name(model):
    np.testing.assert_array_equal(model(shift=SHIFT, x=X), X * 2 + SHIFT)
    np.testing.assert_array_equal(model(X, shift=SHIFT), X * 2 + SHIFT)


def test_arrays_need_not_be_dense_native_or_writable(model):
    unaligned = np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(2, 3)
    arrays = [np.asfortranarray(X), X[::-1], np.broadcast_to(X[0], (4, 3)), X.astype(">f4")]
    tensors = [torch.tensor(X.T.copy()).T, torch.tensor(X)[1:], torch._neg_view(torch.tensor(X))]
    for x in [*arrays, unaligned, X.astype(np.float64), X[:0], *tensors]:
        expected = np.array(x.tolist()).reshape(-1, 3) * 2 + SHIFT
        np.testing.assert_array_equal(model(x, SHIFT), expected)


def test_outputs_outlive_later_calls_and_the_model(path):
    model = pumice.load(path)
    arrays = [model(X + i, SHIFT) for i in range(6)]
    residents = [model(pumice.tensor(X + i), SHIFT) for i in range(6)]
    del model
    for i in range(6):
        np.testing.assert_array_equal(arrays[i], (X + i) * 2 + SHIFT)
        np.testing.assert_array_equal(residents[i].numpy(), arrays[i])


def test_threads_share_a_model(model):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: model(X[: 1 + i % 2] + i, SHIFT), range(40)))
    for i, result in enumerate(results):
        np.testing.assert_array_equal(result, (X[: 1 + i % 2] + i) * 2 + SHIFT)


def test_every_dtype_crosses_both_ways():
    floats = [torch.float32, torch.float16, torch.bfloat16]
    integers = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
    inputs = [torch.tensor([0, 1, 100]).to(dtype) for dtype in floats + integers]
    model = pumice.load(export_file(lambda *xs: [x.flip(0) for x in xs], *inputs))
    residents = model(*map(pumice.tensor, inputs))
    for x, out, resident in zip(inputs, model(*inputs), residents, strict=True):
        assert out.dtype == x.dtype and torch.equal(out, x.flip(0))
        assert f"torch.{resident.dtype}" == str(x.dtype)
        wide = out.float() if out.dtype == torch.bfloat16 else out
        np.testing.assert_array_equal(resident.numpy(), wide.numpy(), strict=True)


def test_plain_integers_go_in_and_come_out():
    shapes = ({0: Dim("n")}, Dim.DYNAMIC)
    path = export_file(
        lambda x, k: (x + k, x.shape[0] * 2), torch.ones(3), 4, dynamic_shapes=shapes
    )
    values, count = pumice.load(path)(np.ones(5, np.float32), 7)
    assert values.tolist() == [8] * 5
    assert type(count) is int and count == 10


def test_a_model_describes_itself(model):
    x, shift = model.inputs
    assert (x.name, x.dtype, shift.name, shift.shape) == ("x", "float32", "shift", (3,))
    batch, width = x.shape
    assert (batch.max, width) == (8, 3)
    assert model.outputs[0].shape[0].symbol == batch.symbol
    model(X, SHIFT)
    assert model.stats.dispatches == len(model.describe()["kernels"]) == 1


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X.T, SHIFT), {}, "'x'.*dimension 1"),
        ((np.zeros((9, 3), np.float32), SHIFT), {}, "'x'.*9"),
        ((X[0], SHIFT), {}, "'x'"),
        ((X,), {}, "shift"),
        ((X, SHIFT, SHIFT), {}, "too many"),
        ((X, SHIFT), {"scale": X}, "scale"),
        ((X, SHIFT), {"x": X}, "'x'"),
        (("text", SHIFT), {}, "'x'.*str"),
        ((X.astype(np.complex64), SHIFT), {}, "'x'.*complex64"),
        ((X.astype(object), SHIFT), {}, "'x'.*object"),
        ((torch.tensor(X).to(torch.complex64), SHIFT), {}, "'x'.*complex64"),
        ((torch.tensor(X).to_sparse(), SHIFT), {}, "'x'.*dense"),
        ((torch.empty(2, 3, device="meta"), SHIFT), {}, "'x'.*meta"),
        ((X, 2**70), {}, "'shift'.*64 bits"),
    ],
)
def test_bad_inputs_are_named(model, args, kwargs, message):
    with pytest.raises(pumice.InputError, match=message):
        model(*args, **kwargs)
    np.testing.assert_array_equal(model(X, SHIFT), X * 2 + SHIFT)


def test_bad_loads_are_typed(path, tmp_path):
    with pytest.raises(pumice.FormatError, match="absent"):
        pumice.load(tmp_path / "absent.pt2")
    for options in [{"precision": "fp8"}, {"speed": "high"}, {"device": "no such card"}]:
        with pytest.raises(pumice.InputError, match=r"fp8|speed|no such card"):
            pumice.load(path, **options)
    with pytest.raises(pumice.UnsupportedError, match="poisson"):
        pumice.load(export_file(torch.poisson, torch.ones(2)))
    errors = [pumice.FormatError, pumice.InputError, pumice.UnsupportedError, pumice.DeviceError]
    assert all(issubclass(error, pumice.Error) for error in errors)


def test_a_model_warns_through_python():
    path = export_file(torch.exp, torch.ones(2, dtype=torch.float64))
    with pytest.warns(UserWarning, match="float64") as caught:
        pumice.load(path)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(), pytest.raises(UserWarning):
        warnings.simplefilter("error")
        pumice.load(path)


def test_load_never_imports_torch_and_exits_cleanly(path):
    script = (
        "import sys, numpy as np, pumice\n"
        "model = pumice.load(sys.argv[1])\n"
        "y = model(pumice.tensor(np.ones((2, 3), 'f')), np.ones(3, 'f'))\n"
        "print(y.numpy().sum(), 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "18.0 False\n", "")


class Nested(torch.nn.Module):
    def forward(self, pair, table, *, scale, mode="sum", unused=None):
        total = pair[0] + pair[1] if mode == "sum" else pair[0]
        return {"total": total * scale, "rest": [table["a"] - table["b"], None, (total,)]}


def test_compile_keeps_the_nesting():
    a, b, c, d = torch.randn(4, 3).unbind()
    kwargs = {"scale": 0.5, "mode": "sum", "unused": None}
    model = pumice.compile(Nested(), ((a, b), {"a": c, "b": d}), kwargs=kwargs)
    assert isinstance(model, pumice.Model) and len(model.inputs) == 4

    result = model((d, c), table={"b": a, "a": b}, **dict(reversed(kwargs.items())))
    expected = Nested()((d, c), {"b": a, "a": b}, **kwargs)
    assert result["rest"].pop(1) is expected["rest"].pop(1)
    assert type(result["rest"][1]) is tuple
    torch.testing.assert_close(result, expected)

    table = {"a": c, "b": d}
    with pytest.raises(pumice.InputError, match=r"scale.*0\.5"):
        model((a, b), table, **{**kwargs, "scale": 2.0})
    with pytest.raises(pumice.InputError, match="'pair' is not nested"):
        model((a, b, c), table, **kwargs)
    with pytest.raises(pumice.InputError, match="takes"):
        model((a, b), table)


def test_compile_takes_dynamic_shapes_options_and_names():
    x, shift = torch.tensor(X), torch.tensor(SHIFT)
    model = pumice.compile(Affine(), (x, shift), ({0: Dim("n")}, None), fuse=False)
    assert torch.equal(model(shift=shift, x=x[:1]), x[:1] * 2 + shift)
    assert model.stats.dispatches == 2
    with pytest.raises(pumice.InputError, match="tuple"):
        pumice.compile(Affine(), x)


def test_export_decomposes_only_what_the_table_lacks(tmp_path):
    candidates = {
        "aten.trapezoid.dx": torch.trapezoid,
        "aten.margin_ranking_loss.default": lambda x: torch.margin_ranking_loss(x, -x, x),
    }
    rare = next(name for name in candidates if not supports(name))
    module = torch.nn.Sequential(
        torch.nn.Linear(3, 4), torch.nn.Sigmoid(), Lambda(candidates[rare])
    )
    x = torch.randn(2, 3)
    pumice.export(module, (x,), tmp_path / "m.pt2")
    operators = {str(node.target) for node in torch.export.load(tmp_path / "m.pt2").graph.nodes}
    assert "aten.linear.default" in operators and rare not in operators
    torch.testing.assert_close(pumice.load(tmp_path / "m.pt2")(x), module(x))
    with pytest.raises(pumice.FormatError, match="cannot write"):
        pumice.export(module, (x,), tmp_path / "absent" / "m.pt2")


class Cancelling(torch.nn.Module):
    """float64 keeps x beside 1e9; Pumice computes in fp32, which does not."""

    def forward(self, x):
        return ((x.double() + 1e9) - 1e9).float()


def test_compare_finds_nothing_in_a_sound_model():
    module = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.ReLU(inplace=True))
    result = pumice.compare(module, (torch.randn(4, 3),))
    assert result.matches and result.error < 1e-5
    assert "every node matches" in str(result)


@pytest.mark.filterwarnings("ignore:float64")
def test_compare_names_the_first_node_that_departs():
    module = torch.nn.Sequential(torch.nn.Linear(3, 8), Cancelling(), torch.nn.Tanh())
    result = pumice.compare(module, (torch.randn(4, 3),))
    assert (result.matches, result.operator, result.module) == (False, "aten.sub.Tensor", "1")
    assert result.error > 0.5
    assert "sub (aten.sub.Tensor in 1)" in str(result)


def test_a_failed_export_leaves_the_older_file(tmp_path, monkeypatch):
    def fill_the_disk(program, file):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "m.pt2").write_bytes(b"older")
    monkeypatch.setattr(torch.export, "save", fill_the_disk)
    with pytest.raises(pumice.FormatError, match=r"cannot write.*No space"):
        pumice.export(torch.nn.ReLU(), (torch.ones(2),), tmp_path / "m.pt2")
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"m.pt2": b"older"}


def test_uint64_serves_as_int64_where_it_fits():
    model = pumice.compile(Lambda(lambda x: x - 1), (torch.tensor([1, 2]),))
    assert model(np.array([0, 2**63 - 1], np.uint64)).tolist() == [-1, 2**63 - 2]
    with pytest.raises(pumice.InputError, match="does not fit int64"):
        model(np.array([0, 2**63], np.uint64))
