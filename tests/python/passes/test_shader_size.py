"""However long a formula, each shader stays small, since compile time grows faster than size."""

import subprocess

import pytest
import torch
import torch.nn.functional as F

import pumice
from formulas import normal
from harness import assert_matches, export_file

# Of GLSL, counting the library that every shader starts with.
MOST_BYTES = 64 * 1024


def shader_sizes(path):
    folder = path.with_suffix("")
    subprocess.run(["pumice", "shaders", path, "--output", folder], check=True, capture_output=True)
    return [source.stat().st_size for source in folder.glob("*.comp")]


def repeated(step, times=60):
    def function(x):
        y = x
        for i in range(times):
            y = step(y, x, i)
        return y

    return function


def write_column(y, x, i):
    y = y.clone()
    y[:, i] = x[:, -i] * i
    return y


@pytest.mark.parametrize(
    "part", [lambda x, i: x[0] * (i + 2), lambda x, i: x[i]], ids=["scaled", "sliced"]
)
def test_ten_times_the_parts_take_about_as_many_pipelines(part):
    x = normal(1000, 7)
    join = lambda count: lambda x: torch.cat([part(x, i) for i in range(count)])
    paths = [export_file(join(count), x) for count in (100, 1000)]
    few, many = map(shader_sizes, paths)
    assert max(few + many) <= MOST_BYTES
    assert sum(many) <= 4 * sum(few)
    model = pumice.load(paths[1])
    assert_matches(model, join(1000), (x,), exact=True)
    assert model.stats.pipelines <= 4 * len(few)
    assert model.stats.dispatches <= 100


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.stack([x[i % 7].sin() + i for i in range(60)], -1),
        lambda x: torch.block_diag(*(x[:2, :3] * i for i in range(60))),
        repeated(write_column),
        repeated(lambda y, x, i: y.roll(1, 0) + x.roll(i, 1)),
        repeated(lambda y, x, i: F.pad(y, (1, 1), value=i) + F.pad(x, (i, i + 2))),
        repeated(lambda y, x, i: x.gather(1, (y.abs() % 1 * 60).long())),
    ],
    ids=["stack", "block_diag", "writes", "rolls", "pads", "gathers"],
)
def test_a_long_formula_is_cut_into_small_shaders(function):
    assert max(shader_sizes(export_file(function, normal(7, 61)))) <= MOST_BYTES
