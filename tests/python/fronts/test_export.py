"""What `pumice.export`, `compile` and `compare` take: plain functions, and named results."""

import collections
import functools
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import pumice
from harness import assert_same

Box = collections.namedtuple("Box", ["corner", "size"])
OFFSET = torch.tensor([1.0, 2.0, 3.0])


def named(box, x):
    if box.corner.shape[0] % 2:
        x = x + box.size.sum()
    return {"top": x.topk(2), "box": Box(x.sort(), [x.max(0), box.corner])}


def test_named_results_keep_their_fields():
    box, x = Box(torch.randn(3), torch.randn(2)), torch.randn(5)
    model = pumice.compile(named, (box, x), (Box({0: Dim.AUTO}, None), None))
    for given in (box, box._replace(corner=torch.randn(4))):
        out, expected = model(given, x), named(given, x)
        assert isinstance(out["top"], torch.return_types.topk)
        assert isinstance(out["box"], Box)
        assert_same(out["top"].values, expected["top"].values)
        assert_same(out["box"].corner.indices, expected["box"].corner.indices)
        assert_same(out["box"].size[0].values, expected["box"].size[0].values)
    assert pumice.compare(named, (box, x)).matches
    assert pumice.compile(lambda x: x.max(0), (x,))(x.numpy()).indices == x.argmax().item()


def test_a_file_names_its_outputs_by_field_and_opens_without_the_types(tmp_path):
    box, x = Box(torch.randn(3), torch.randn(2)), torch.randn(5)
    path = tmp_path / "model.pt2"
    pumice.export(named, (box, x), path, (Box({0: Dim.AUTO}, None), None))
    model = pumice.load(path)
    assert [one.name for one in model.inputs] == ["box_corner", "box_size", "x"]
    names = [one.name for one in model.outputs]
    assert names[:3] == ["top_values", "top_indices", "box_corner_values"]
    assert_same(model(box, x)[1], named(box, x)["top"].indices)

    script = """
import sys, torch
box = {"corner": torch.ones(5), "size": torch.ones(2)}
print(torch.export.load(sys.argv[1]).module()(box, torch.arange(5.0))["top"]["values"].tolist())
"""
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert result.stdout == "[6.0, 5.0]\n", result.stderr


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def encode(self, x):
        return self.layer(x).relu()


def functions():
    encoder, layers = Encoder(), [nn.Linear(3, 3), nn.Tanh()]
    weight = nn.Parameter(torch.randn(3))
    return {
        "closure": lambda x: layers[1](layers[0](x)) * weight + OFFSET,
        "method": encoder.encode,
        "partial": functools.partial(lambda layer, x, *, by: layer(x) * by, layers[0], by=OFFSET),
        "decorated": torch.no_grad()(lambda x: encoder.encode(x)),
        "built in": torch.relu,
        "operator": torch.ops.aten.sigmoid.default,
    }


@pytest.mark.parametrize("name", functions())
def test_plain_functions(name):
    function, x = functions()[name], torch.randn(5, 3)
    model = pumice.compile(function, (torch.randn(2, 3),), ({0: Dim("rows")},))
    assert_same(model(x), function(x).detach())


def test_the_inputs_of_a_function_go_by_its_own_names(tmp_path):
    def blend(a, b, *, weight, flip=False):
        return a * weight + (b.flip(0) if flip else b)

    a, b, weight = torch.randn(3, 4)
    rows = {0: Dim("rows")}
    shapes, kwargs = {"a": rows, "b": rows, "weight": None}, {"weight": weight[0], "b": b}
    model = pumice.compile(blend, (a,), shapes, kwargs=kwargs)
    assert_same(model(a[:3], b[:3], weight=weight[1]), blend(a[:3], b[:3], weight=weight[1]))
    assert pumice.compare(blend, (a,), kwargs=kwargs).matches

    pumice.export(blend, (a,), tmp_path / "model.pt2", shapes, kwargs=kwargs)
    out = pumice.load(tmp_path / "model.pt2")(b=b, a=a, weight=weight[1])
    assert_same(out, blend(a, b, weight=weight[1]))


def test_the_buffers_of_a_captured_module_are_state():
    counter = nn.Module()
    counter.total = nn.Buffer(torch.zeros(()))
    model = pumice.compile(lambda x: counter.total.add_(x.sum()) * 1, (torch.ones(2),))
    assert [model(torch.ones(2)) for _ in range(3)] == [2, 4, 6]
    assert counter.total == 0


def test_an_operator_with_a_side_effect_is_named_and_no_temporary_file_is():
    with pytest.raises(pumice.UnsupportedError, match=r"^unsupported operators?: .*linalg_ldl"):
        pumice.compile(torch.linalg.ldl_factor, (torch.eye(3),))
    with pytest.raises(pumice.UnsupportedError, match=r"^input 'x'.*uint32"):
        pumice.compile(lambda x: x.float(), (torch.ones(2, dtype=torch.uint32),))


def test_a_resident_tensor_converts_to_an_array():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    resident = pumice.tensor(x)
    for array in (np.asarray(resident), np.array(resident, copy=True)):
        np.testing.assert_array_equal(array, x, strict=True)
    np.testing.assert_array_equal(np.asarray(resident, np.int8), x.astype(np.int8), strict=True)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(resident, copy=False)


def test_names_that_are_not_utf8(tmp_path):
    path, x = tmp_path / "caf\udce9.pt2", torch.ones(2)
    with pytest.raises(pumice.FormatError, match=r"caf\\xe9\.pt2"):
        pumice.load(path)
    pumice.export(torch.neg, (x,), path)
    model = pumice.load(path)
    assert_same(model(x), -x)
    for call in (
        lambda: model(**{"\udce9": x}),
        lambda: model(input={"\udce9": x}),
        lambda: pumice.load(path, precision="\udce9"),
        lambda: pumice.load(path, **{"\udce9": 1}),
        lambda: pumice.load(path, shaders=tmp_path / "\udce9"),
        lambda: pumice.tensor(x, device="\udce9"),
    ):
        with pytest.raises(pumice.Error, match=r"\\xe9"):
            call()
