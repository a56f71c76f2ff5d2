"""Weights that are tensor subclasses, which PyTorch saves as pickles."""

import io
import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim

import pumice
from harness import assert_same, export_file, relative_error

ao = pytest.importorskip("torchao.quantization")

CONFIGS = {
    "int8": ao.Int8WeightOnlyConfig(),
    "int4": ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)),
    "float8": ao.Float8WeightOnlyConfig(),
    "a8w8": ao.Int8DynamicActivationInt8WeightConfig(),
    "a8w4": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)),
}


class Layer(nn.Linear):
    @torch.no_grad()
    def forward(self, x):
        return super().forward(x).relu()


def quantized(kind, layer=nn.Linear):
    torch.manual_seed(0)
    module = nn.Sequential(layer(128, 96))
    ao.quantize_(module, CONFIGS[kind])
    return module


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_plain_export_stays_quantized(kind):
    module = quantized(kind)
    path = export_file(module, torch.randn(2, 5, 128), dynamic_shapes=({1: Dim.AUTO},))
    model = pumice.load(path)
    for length in (5, 1, 40):
        x = torch.randn(2, length, 128)
        # An activation on the edge between two integers may round either way.
        assert relative_error(model(x), module(x)) < (1e-3 if kind.startswith("a8") else 1e-5)
    assert model.stats.weight_bytes < 1.5 * 128 * 96


def test_a_weight_within_no_grad():
    module, x = quantized("int8", Layer), torch.randn(2, 128)
    assert_same(pumice.load(export_file(module, x))(x), module(x))


def test_export_leaves_no_pickle(tmp_path):
    module, x = quantized("int8"), torch.randn(2, 128)
    pumice.export(module, (x,), tmp_path / "model.pt2")
    assert b'"use_pickle": true' not in (tmp_path / "model.pt2").read_bytes()
    assert_same(pumice.load(tmp_path / "model.pt2")(x), module(x))


class Scaled(torch.Tensor):
    """Its arithmetic is below the level that an export sees."""

    def __new__(cls, integers):
        return cls._make_wrapper_subclass(cls, integers.shape, dtype=torch.float32)

    def __init__(self, integers):
        self.integers = integers

    def __tensor_flatten__(self):
        return ["integers"], None

    @classmethod
    def __tensor_unflatten__(cls, inner, *_):
        return cls(inner["integers"])

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        if func in (torch.ops.aten.detach.default, torch.ops.aten.clone.default):
            return cls(func(args[0].integers))
        return func(*(x.integers / 8 if isinstance(x, cls) else x for x in args), **kwargs or {})


def test_arithmetic_that_is_not_in_the_graph():
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    module.weight = nn.Parameter(Scaled(torch.randint(9, (3, 4))), requires_grad=False)
    with pytest.raises(pumice.UnsupportedError, match=r"'weight' is a tensor .* pumice\.export"):
        pumice.load(export_file(module, x))
    assert_same(pumice.compile(module, (x,))(x), module(x))


def with_pickle(source, path, change):
    def copy(old, new, rewrite):
        with zipfile.ZipFile(old) as reader, zipfile.ZipFile(new, "w") as writer:
            for name in reader.namelist():
                writer.writestr(name, rewrite(name, reader.read(name)))
        return new

    def rewrite(name, data):
        if not name.endswith("weights/weight_0"):
            return data
        inner = lambda name, data: change(data) if name.endswith(".pkl") else data
        return copy(io.BytesIO(data), io.BytesIO(), inner).getvalue()

    return copy(source, path, rewrite)


def test_a_pickle_is_only_data(tmp_path):
    module, x = quantized("int8"), torch.randn(2, 128)
    source, path = export_file(module, x), tmp_path / "model.pt2"
    unknown = lambda data: data.replace(b"ctorchao", b"cno_such_package")
    assert_same(pumice.load(with_pickle(source, path, unknown))(x), module(x))
    for end in range(0, 600, 37):
        with pytest.raises(pumice.FormatError, match="pickled weight"):
            pumice.load(with_pickle(source, path, lambda data, end=end: data[:end]))
