"""The conditions on sizes under which a model was traced are checked at each call."""

import collections
import importlib
import json
import math
import shutil
import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim

import pumice
from harness import assert_same, export_file

Pair = collections.namedtuple("Pair", ["left", "right"])
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="test_guards.Pair")
pytestmark = pytest.mark.filterwarnings("error:.*the export (holds|was traced) only")


class Branches(nn.Module):
    def forward(self, x, pair, *rest, count):
        conditions = [
            x.shape[0] > 4,
            pair.right.shape[0] % 2 == 0,
            rest[0]["z"].shape[0] / 4 > 1.5,
            count % 3 == 1,
        ]
        return x * sum(2**i for i, condition in enumerate(conditions) if condition)


def arguments(x=6, right=4, z=9, count=4):
    pair = Pair(torch.ones(2), torch.ones(right))
    return (torch.randn(x), pair, {"z": torch.ones(z)}), {"count": count}


@pytest.mark.parametrize("strict", [False, True])
def test_the_other_side_of_a_branch_is_never_silent(tmp_path, strict):
    size = {0: Dim.AUTO}
    shapes = {"x": size, "pair": Pair(None, size), "rest": ({"z": size},), "count": Dim.AUTO}
    program = torch.export.export(Branches(), *arguments(), dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, tmp_path / "model.pt2")
    model = pumice.load(tmp_path / "model.pt2")

    args, kwargs = arguments(5, 8, 7, 4 if strict else 10)  # Dynamo fixes the integer.
    out = model(*torch.utils._pytree.tree_leaves((args, kwargs)))
    assert_same(out, Branches()(*args, **kwargs))
    with pytest.warns(UserWarning, match="traced only where.*example's branch"):
        model(*torch.utils._pytree.tree_leaves(arguments(z=6)))
    for change in [{"x": 4}, {"right": 5}, {"count": 5}]:
        with pytest.raises(pumice.InputError):
            model(*torch.utils._pytree.tree_leaves(arguments(**change)))


@pytest.fixture(scope="module")
def plain():
    return export_file(torch.neg, torch.ones(3), dynamic_shapes=[{0: Dim("n")}])


def load_with_guard(source, path, guard, **options):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith("models/model.json"):
                code = guard.replace("N", "L['inputs'][0].size()[0]")
                content = json.dumps(json.loads(content) | {"guards_code": [code]})
            new.writestr(name, content)
    return pumice.load(path, **options)


@pytest.mark.parametrize(
    "guard",
    [
        "N != 9223372036854775807 and N - 2 - 1 != 2*N // 3 % 4",
        "not (N > 6) and N >= 2 or N == 9",
        "-N // 2 + 2 ** N ** 1 <= 28",
        "max(1, N - 3, 2) == min(N, 2) or abs((-7) + N) < 1",
        "math.trunc(1.5*torch.sym_float(N)) != math.ceil(N / 2) + 3",
        "round(2.5000e-1*N) == math.floor(torch._sym_sqrt(N)) - 1 and N < math.inf",
        "(N if N % 2 == 0 else 1 if N > 6 else 5) > 3",
    ],
)
def test_guards_mean_what_they_do_in_python(plain, tmp_path, guard):
    model = load_with_guard(plain, tmp_path / "model.pt2", guard)
    strict = pumice.load(tmp_path / "model.pt2", guards="strict")
    for size in range(1, 11):
        x = torch.randn(size)
        if eval(guard, {"N": size, "math": math, "torch": torch}):
            assert_same(model(x), -x)
            assert_same(strict(x), -x)
        elif "==" in guard and "min(" not in guard and "//" not in guard:
            with pytest.raises(pumice.InputError, match=r"holds only where.*inputs\[0\]"):
                model(x)
        else:
            # A model warns once.
            with pytest.warns(UserWarning, match=r"traced only where.*inputs\[0\]"):
                pumice.load(tmp_path / "model.pt2")(x)
            with pytest.raises(pumice.InputError, match=r"traced only where.*guards are strict"):
                strict(x)


@pytest.mark.parametrize(
    "guard",
    ["math.cos(N) > 0", "L['other'].size()[0] > 1", "N | 1 == 3", "(" * 999 + "N > 1" + ")" * 999],
    ids=["function", "input", "operator", "depth"],
)
def test_a_guard_that_is_not_understood_is_a_warning(plain, tmp_path, guard):
    with pytest.warns(UserWarning, match="only where.*cannot check"):
        model = load_with_guard(plain, tmp_path / "model.pt2", guard)
    assert_same(model(torch.ones(3)), -torch.ones(3))
    with pytest.raises(pumice.UnsupportedError, match="cannot check, and guards are strict"):
        pumice.load(tmp_path / "model.pt2", guards="strict")


@pytest.mark.parametrize(
    "notes",
    [
        "{",
        '{"guards": 1}',
        '{"guards": [{"condition": "True"}]}',
        '{"guards": [{"condition": "math.cos(1) > 0", "description": ""}]}',
        '{"shared_state": [1]}',
    ],
)
def test_damaged_notes_of_pumice_export_are_never_ignored(plain, tmp_path, notes):
    path = shutil.copy(plain, tmp_path / "model.pt2")
    with zipfile.ZipFile(path, "a") as archive:
        root = archive.namelist()[0].partition("/")[0]
        archive.writestr(f"{root}/extra/pumice.json", notes)
    with pytest.raises(pumice.FormatError):
        pumice.load(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["BertModel", "GPT2Model", "T5EncoderModel"])
def test_text_models_run_at_batch_and_length_1(tmp_path, name):
    kind = getattr(importlib.import_module("transformers"), name)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    module = kind(kind.config_class(vocab_size=10, use_cache=False, **sizes)).eval()

    def tokens(*shape):
        ids = torch.randint(10, shape)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    shapes = {key: {0: Dim("batch"), 1: Dim("length", max=64)} for key in tokens(1)}
    program = torch.export.export(module, (), tokens(2, 8), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    model = pumice.load(tmp_path / "model.pt2")
    for shape in [(1, 5), (3, 1), (1, 1)]:
        inputs = tokens(*shape)
        out = model(**inputs)
        assert_same(out[0] if isinstance(out, tuple) else out, module(**inputs)[0].detach())
