"""Fourier transforms, whole and short-time."""

import pytest
import torch

import pumice
from formulas import Formulas, normal
from harness import assert_same, check, export_file


def spectrum_error(out, x):
    exact = torch.fft.fft(x.double())
    return float((out - exact).abs().max() / exact.abs().max())


@pytest.mark.parametrize(
    "n",
    [
        1,
        7,
        400,
        67,
        1458,
        2048,
        6000,
        *(pytest.param(n, marks=pytest.mark.slow) for n in (2 * 61**2, 2**20, 100_003)),
    ],
)
def test_any_length_is_accurate(n):
    x = normal(3, n)
    assert spectrum_error(pumice.load(export_file(torch.fft.fft, x))(x), x) < 2e-6


def test_a_dynamic_length():
    path = export_file(torch.fft.fft, normal(2, 10), dynamic_shapes=[{1: torch.export.Dim.AUTO}])
    model = pumice.load(path, precision="fp16")
    for n in (10, 1, 14, 1009, 50_000):
        assert spectrum_error(model(normal(2, n)), normal(2, n)) < 2e-6
    with pytest.raises(pumice.InputError, match="cannot have the length 0"):
        model(normal(2, 0))


def test_sides_sizes_and_norms():
    text = """
        torch.fft.rfft2(x, norm="ortho"), torch.fft.irfftn(z, (3, 5)), torch.fft.hfft(z, dim=0)
        torch.fft.ifft(z, 9, 1, "forward"), torch.fft.ihfft(x, 4), torch.fft.fftshift(z)
        torch.fft.fftfreq(5, 0.1), torch.fft.rfft(x).angle()
    """
    z = torch.view_as_complex(normal(2, 4, 3, 2))
    Formulas(text, x=normal(2, 5, 6), z=z).check(exact=False)


def test_a_decomposed_file(tmp_path):
    class Filter(torch.nn.Module):
        def forward(self, x):
            return torch.fft.irfft(torch.fft.ifft(torch.fft.rfft(x), dim=0), norm="ortho")

    x = normal(3, 8)
    torch.export.save(torch.export.export(Filter(), (x,)).run_decompositions(), tmp_path / "a.pt2")
    assert_same(pumice.load(tmp_path / "a.pt2")(x), Filter()(x))


def test_a_power_spectrum_of_any_duration():
    window = torch.hann_window(400)
    power = lambda x: torch.stft(x, 400, 160, window=window, return_complex=True).abs() ** 2
    shapes = [{1: torch.export.Dim.AUTO}]
    more = [(normal(2, 201) / 10,), (normal(2, 16000) / 10,)]
    check(power, normal(2, 1000) / 10, dynamic_shapes=shapes, more=more)


def inverse(z, **settings):
    return torch.istft(z, 16, 5, 12, torch.hann_window(12), **settings)


def test_the_inverse():
    function = lambda z: (inverse(z), inverse(z[0], length=27, normalized=True))
    z = lambda frames: torch.view_as_complex(normal(2, 9, frames, 2))
    check(function, z(7), dynamic_shapes=[{2: torch.export.Dim.AUTO}], more=[(z(20),)])


def test_windows_that_leave_a_gap_are_an_error():
    z = torch.view_as_complex(normal(9, 7, 2))
    model = pumice.load(export_file(lambda z: inverse(z, center=False), z))
    with pytest.raises(pumice.InputError, match="do not overlap enough"):
        model(z)
