"""The table names real operators, and its page is current."""

import zipfile

import pytest
import torch

import pumice
from harness import export_file
from pumice._core import operator_names, supports
from scripts import operators


def test_every_entry_is_an_overload_of_pytorch():
    def exists(entry):
        _, name, overload = entry.split(".")
        return hasattr(getattr(torch.ops.aten, name, None), overload)

    newer = ("aten._upsample_lanczos",) if torch.__version__ < (2, 13) else ()
    names = [x for x in operator_names() if x.startswith("aten.") and not x.startswith(newer)]
    assert [x for x in names if not exists(x)] == []


def test_forms_derive_from_their_entry():
    derived = (
        "add_.Tensor pow_.Tensor __ior__.Scalar view_copy.default mul.out sum.out view_copy.out"
    )
    assert [x for x in derived.split() if not supports(f"aten.{x}")] == []


def test_other_overloads_are_not_claimed():
    others = "lstm.data linalg_norm.ord_str max.out relu_copy.default addmm.dtype"
    assert [x for x in others.split() if supports(f"aten.{x}")] == []


def test_every_core_overload_is_in_the_table_or_refused_with_a_reason(tmp_path):
    def overload(name):
        base, _, variant = name.removeprefix("aten::").partition(".")
        return getattr(getattr(torch.ops.aten, base), variant or "default")

    names = (x for x in torch._C._dispatch_get_all_op_names() if x.startswith("aten::"))
    core = [str(op) for op in map(overload, names) if torch.Tag.core in op.tags]
    assert len(core) > 190

    source, path = export_file(torch.neg, torch.ones(3)), tmp_path / "model.pt2"
    for op in (op for op in core if not supports(op)):
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b"aten.neg.default", op.encode()))
        with pytest.raises(pumice.UnsupportedError, match=rf"{op} \(.+\)"):
            pumice.load(path)


def test_the_page_is_current():
    assert operators.PAGE.read_text() == operators.page(), f"run {operators.COMMAND}"
