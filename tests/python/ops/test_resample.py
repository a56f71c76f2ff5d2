"""Upsampling, downsampling and grid sampling."""

import pytest
import torch

from formulas import LAYOUTS, Formulas, label, noise, normal


def interpolations(source, modes, *arguments):
    return "\n".join(
        f"F.interpolate({source}, {argument}, mode={mode!r})"
        for mode in modes
        for argument in arguments
    )


NEAREST = ["nearest", "nearest-exact"]


def test_nearest_picks_pytorchs_pixels():
    text = [
        interpolations("v[..., :3]", NEAREST, "4", "scale_factor=1.5", "scale_factor=2.1"),
        # In float32, 41 * (1 / 41) is less than 1.
        interpolations("v", ["nearest"], "scale_factor=41", "scale_factor=0.3", "82"),
        interpolations("x", NEAREST, "scale_factor=2", "(3, 20)", "scale_factor=(1.1, 2.1)"),
        interpolations("x", ["nearest"], "scale_factor=(30, 1.1)"),
        interpolations("x[None]", NEAREST, "(4, 3, 9)", "scale_factor=(0.5, 3, 1.7)"),
        "aten.upsample_nearest2d(x, [9, 20], 2.0, 2.0)",
    ]
    Formulas("\n".join(text), v=noise(2, 3, 26), x=noise(2, 3, 5, 7)).check()


def test_nearest_takes_bytes():
    text = interpolations("x", NEAREST, "scale_factor=2", "(4, 9)")
    Formulas(text, x=noise(1, 3, 5, 7, dtype=torch.uint8)).check()


@pytest.mark.parametrize(
    ("mode", "source"),
    [("linear", "x[0]"), ("bilinear", "x"), ("trilinear", "x[None]"), ("bicubic", "x")],
)
def test_interpolation(mode, source):
    arguments = [f"scale_factor={factor}" for factor in (2, 0.5, 1.1, 3, 0.7)] + ["1", "12"]
    arguments += [f"{size}, align_corners=True" for size in ("1", "4", "scale_factor=2")]
    Formulas(interpolations(source, [mode], *arguments), x=normal(2, 3, 5, 8)).check(exact=False)


@pytest.mark.parametrize(
    "mode", ["bilinear", "bicubic", *["lanczos"] * (torch.__version__ >= (2, 13))]
)
def test_antialiasing(mode):
    # No width of 1: there PyTorch gives every row the weights of the first.
    sizes = ["(1, 30)", "scale_factor=(1.02, 0.37)"]
    sizes += [] if mode == "lanczos" else ["(5, 40), align_corners=True"]
    text = interpolations("x", [mode], *(f"{size}, antialias=True" for size in sizes))
    Formulas(text, x=normal(2, 3, 17, 23)).check(exact=False)


def test_dynamic_sizes():
    arguments = ["scale_factor=2", "scale_factor=1.3", "(9, 4)", "y.shape[2:]"]
    text = [
        interpolations("x", ["nearest", "bilinear"], *arguments),
        interpolations("x", ["nearest-exact", "bicubic"], "scale_factor=1.5"),
        interpolations("x", ["bilinear"], "y.shape[2:], align_corners=True"),
        interpolations("x", ["bilinear"], "y.shape[2:], antialias=True"),
    ]
    dynamic = {"x": [0, 2, 3], "y": [2, 3]}
    formulas = Formulas("\n".join(text), dynamic, x=normal(2, 3, 7, 9), y=normal(1, 1, 5, 11))
    formulas.check(
        {"x": normal(1, 3, 2, 3), "y": normal(1, 1, 2, 13)},
        {"x": normal(3, 3, 26, 14), "y": normal(1, 1, 82, 2)},
        exact=False,
    )


@pytest.mark.parametrize("layout", [LAYOUTS[2], LAYOUTS[3], LAYOUTS[4]], ids=label)
def test_layouts(layout):
    text = interpolations("x", ["nearest", "bilinear"], "scale_factor=2", "(4, 9)")
    Formulas(text, x=normal(2, 3, 5, 7)).check(exact=False, **layout)


def test_bytes_are_resized_exactly():
    def image(*sizes):
        return {"x": noise(1, 3, *sizes, dtype=torch.uint8)}

    arguments = ["(24, 31)", "(24, 31), antialias=True", "(9, 50), align_corners=True"]
    text = interpolations("x", ["bilinear", "bicubic"], *arguments)
    sizes = [(2, 1), (24, 62), (333, 500), (7, 3000)]
    Formulas(text, {"x": [2, 3]}, **image(17, 45)).check(*(image(*size) for size in sizes))


def test_bytes_are_resized_by_a_factor():
    text = interpolations("x", ["bicubic"], "scale_factor=(1, 2.3)")
    text += "\n" + interpolations("x", ["bilinear"], "scale_factor=(0.37, 1.01), antialias=True")
    Formulas(text, x=noise(2, 5, 20, 13, dtype=torch.uint8)).check(precision="fp16")


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sample(mode):
    text = "\n".join(
        f"F.grid_sample(x, grid, {mode!r}, {padding!r}, {align_corners})"
        for padding in ("zeros", "border", "reflection")
        for align_corners in (False, True)
    )
    grid = normal(2, 6, 9, 2) * 1.5
    grid[0, 0, :4] = torch.tensor([[-1, -1], [1, 1], [0, 0], [-0.5, 0.5]])
    formulas = Formulas(text, {"x": [2, 3]}, x=normal(2, 3, 5, 8), grid=grid)
    formulas.check({"x": normal(2, 3, 1, 2)}, exact=False)


def test_grid_sample_far_outside_and_in_3d():
    text = """
        F.grid_sample(x[0], grid[0, ..., :2] * 1e20, align_corners=False)
        F.grid_sample(x[0], grid[0, ..., :2] * 1e20, padding_mode="border", align_corners=False)
        F.grid_sample(x, grid, align_corners=False)
        F.grid_sample(x, grid, "nearest", "reflection", True)
    """
    Formulas(text, x=normal(1, 2, 3, 4, 5), grid=normal(1, 2, 3, 4, 3)).check(exact=False)


def test_affine_grid():
    text = """
        F.affine_grid(t[:, :2, :3], (2, 1, 4, 5), False), F.affine_grid(t, (2, 1, 3, 1, 2), False)
        F.affine_grid(t[:, :2, :3], (2, 1, 4, 5), True)
    """
    Formulas(text, t=normal(2, 3, 4)).check(exact=False)
