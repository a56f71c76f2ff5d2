"""The table names real operators, and its page is current."""

import torch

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
    derived = "add_.Tensor pow_.Tensor __ior__.Scalar view_copy.default mul.out sum.out"
    assert [x for x in derived.split() if not supports(f"aten.{x}")] == []


def test_other_overloads_are_not_claimed():
    others = "where.default lstm.data linalg_norm.ord_str max.out relu_copy.default addmm.dtype"
    assert [x for x in others.split() if supports(f"aten.{x}")] == []


def test_the_page_is_current():
    assert operators.PAGE.read_text() == operators.page(), f"run {operators.COMMAND}"
