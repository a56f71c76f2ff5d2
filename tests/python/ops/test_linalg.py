"""Inverses, determinants, linear systems and Cholesky factors."""

import pytest
import torch

import pumice
from formulas import Formulas, normal
from harness import assert_same, check, export_file


def shuffled(batch, n):
    """Well conditioned, but only with pivoting: the first element is 0."""
    a = (normal(batch, n, n) + 2 * n**0.5 * torch.eye(n)).roll(1, -2)
    a[:, 0, 0] = 0
    return a


def positive(batch, n):
    return shuffled(batch, n) @ shuffled(batch, n).mT / n


def test_systems_in_a_dynamic_batch():
    text = """
        torch.linalg.inv(a), torch.linalg.det(a), torch.linalg.slogdet(a)[:], torch.logdet(a)
        torch.linalg.solve(a, b), torch.linalg.solve(a, b[..., 0]), torch.linalg.lu_factor(a)[:]
    """
    inputs = lambda batch: {"a": shuffled(batch, 3), "b": normal(batch, 3, 2)}
    formulas = Formulas(text, {"a": [0], "b": [0]}, **inputs(5))
    formulas.check(inputs(0), inputs(3), inputs(300), exact=False)


def test_factors_of_a_matrix_that_is_not_square():
    check(lambda a: (*torch.linalg.lu_factor(a), *torch.linalg.lu_factor(a.T)), normal(3, 2))


def test_triangles_read_only_their_half():
    text = """
        torch.linalg.cholesky(p.tril() + a.triu(1)), torch.linalg.cholesky(p.triu(), upper=True)
        torch.cholesky_solve(b, p), torch.linalg.solve_triangular(p, b.mT, upper=True, left=False)
    """
    Formulas(text, a=shuffled(2, 3), p=positive(2, 3), b=normal(3, 2)).check(exact=False)


@pytest.mark.slow
def test_the_largest_matrix():
    check(torch.linalg.inv, shuffled(2, 128), limits="minimum")
    check(torch.linalg.cholesky, positive(2, 128))


def test_fp16_loses_no_digits():
    camera = torch.tensor([[1234.56, 0.1, 959.53], [0, 1230.01, 540.27], [0, 0, 1]])
    function = lambda k, x: torch.linalg.solve(k @ x, x)
    x = shuffled(1, 3)[0]
    out = pumice.load(export_file(function, camera, x), precision="fp16")(camera, x)
    assert_same(out, function(camera, x))


@pytest.mark.parametrize(
    ("function", "reporting", "message"),
    [
        (torch.linalg.inv, torch.linalg.inv_ex, "singular"),
        (torch.linalg.cholesky, torch.linalg.cholesky_ex, "not positive-definite"),
    ],
)
def test_a_matrix_that_fails(function, reporting, message):
    good = positive(3, 2)
    bad = torch.stack([torch.eye(2), torch.ones(2, 2), torch.zeros(2, 2)])
    check(lambda a: reporting(a).info, bad)
    model = check(function, good)
    with pytest.raises(pumice.InputError, match=message):
        model(bad)
    assert_same(model(good), function(good))


def test_a_singular_matrix_has_the_determinant_zero():
    a = torch.tensor([[[0.0, 1], [0, 2]], [[1, 2], [2, 4]]])
    check(lambda a: (torch.det(a), *torch.slogdet(a)), a)


def test_a_decomposed_file(tmp_path):
    class Solver(torch.nn.Module):
        def forward(self, a):
            return torch.linalg.solve(a, a.inverse()) * a.det()

    a = shuffled(1, 2)[0]
    torch.export.save(torch.export.export(Solver(), (a,)).run_decompositions(), tmp_path / "a.pt2")
    assert_same(pumice.load(tmp_path / "a.pt2")(a), Solver()(a))


def test_large_matrices_are_refused():
    with pytest.raises(pumice.UnsupportedError, match="at most 128 rows"):
        pumice.load(export_file(torch.linalg.det, torch.eye(129)))


def test_complex_systems():
    text = """
        torch.linalg.inv(a), torch.linalg.det(a), torch.linalg.solve(a, a.mH[..., 0])
        torch.linalg.cholesky(a @ a.mH)
    """
    Formulas(text, a=torch.complex(shuffled(2, 3), normal(2, 3, 3))).check(exact=False)


def test_qr_has_the_signs_of_lapack_at_any_scale():
    a = normal(3, 4, 3) * torch.tensor([1, 1e25, 1e-25])[:, None, None]
    a[0, 1:, 0] = 0

    def factors(a):
        q, r = torch.linalg.qr(a, "complete")
        return q, r / a.abs().amax((1, 2), keepdim=True)

    check(factors, a)


def test_singular_values_of_matrices_of_any_rank():
    text = """
        torch.linalg.svdvals(a), torch.linalg.pinv(a, rtol=1e-4), torch.linalg.matrix_rank(a)
        torch.linalg.eigvalsh(a[:, :3] - 1)
    """
    a = normal(4, 5, 3)
    a[1], a[2, :, 2], a[3] = 0, a[2, :, 0], torch.eye(5, 3)
    Formulas(text, {"a": [0]}, a=a).check({"a": normal(9, 5, 3)}, exact=False)


@pytest.mark.slow
def test_the_largest_spectrum():
    check(torch.linalg.svdvals, normal(300, 128))


def test_singular_vectors_are_refused():
    with pytest.raises(pumice.UnsupportedError, match="leaves their signs open"):
        pumice.load(export_file(lambda a: torch.linalg.svd(a).U, normal(3, 3)))


def test_each_matrix_has_its_own_number_of_squarings():
    a = normal(3, 4, 4) * torch.tensor([0, 0.1, 5])[:, None, None]
    check(lambda a: torch.matrix_exp(a - a.mT), a)
