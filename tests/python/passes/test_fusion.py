"""What the passes and the tiers do to a model: fewer dispatches, and the same results."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import pumice
from harness import assert_matches, check, export_file, relative_error


def kernel_names(model):
    return [kernel["name"] for kernel in model.describe()["kernels"]]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        y = self.norm(self.conv(x)) + x
        return y * y.sigmoid()


def test_norm_residual_and_activation_join_the_convolution():
    module, x = Residual().eval(), torch.randn(2, 4, 5, 8)
    path = export_file(module, x)
    fused, unfused = pumice.load(path), pumice.load(path, fuse=False)
    assert_matches(fused, module, (x,))
    assert_matches(unfused, module, (x,))
    assert kernel_names(fused) == ["conv"]
    assert unfused.stats.dispatches > 3
    # Four bindings are enough for it, as its three vectors are joined.
    weakest = pumice.load(export_file(nn.Sequential(module.conv, module.norm), x), limits="minimum")
    assert_matches(weakest, lambda x: module.norm(module.conv(x)), (x,))
    assert kernel_names(weakest) == ["conv"]


class DenseBlock(nn.Module):
    def __init__(self, width, growth):
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(width + growth * i, growth, 3, padding=1) for i in range(4)
        )

    def forward(self, x):
        features = [x]
        for layer in self.layers:
            features.append(layer(torch.cat(features, 1)).relu())
        return features[-1]


@pytest.mark.parametrize("kernels", ["coopmat_conv/32x16x16", "coopmat_gemm/16x16x16"])
def test_convolutions_read_the_parts_of_a_concatenation(monkeypatch, kernels):
    monkeypatch.setenv("PUMICE_KERNELS", kernels)
    model = check(DenseBlock(16, 8), torch.randn(2, 16, 5, 8), precision="fp16")
    if "matrix" not in {kernel["tier"] for kernel in model.describe()["kernels"]}:
        pytest.skip("without matrix cores, a concatenation is stored")
    # The one copy makes the input channels-last.
    assert kernel_names(model) == ["transpose", *["conv"] * 4]


def test_concatenations_that_must_be_stored():
    check(DenseBlock(6, 10), torch.randn(1, 6, 5, 8), precision="fp16")
    weight = torch.randn(4, 16, 3) / 7

    def read_twice(a, b):
        joined, other = torch.cat([a, b], 1), torch.cat([b, a], 1)
        return F.conv1d(joined, weight), joined.softmax(1), F.conv1d(other, weight, stride=2)

    check(read_twice, *torch.randn(2, 1, 8, 9), precision="fp16")


def test_epilogue_fuses_across_a_reshape():
    linear = nn.Linear(8, 12)

    class Module(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = linear

        def forward(self, x, y):
            return F.gelu(self.linear(x).view(2, 3, 3, 4) + y)

    assert kernel_names(check(Module(), torch.randn(6, 8), torch.randn(3, 1, 4))) == ["matmul"]


def by_hand(q, k, v, mask):
    scores = (q @ k.transpose(-1, -2) / 4).tanh() * 30
    return scores.masked_fill(~mask, -torch.inf).softmax(-1) @ v


def attention_inputs(queries, keys):
    mask = torch.rand(2, 1, queries, keys) > 0.3
    mask[..., -1] = True
    mask[0, :, :, : keys // 2] = False  # Whole blocks of keys are hidden at the start of a row.
    sizes = [(queries, 24), (keys, 24), (keys, 20)]
    return *(torch.randn(2, 3, *size) for size in sizes), mask


@pytest.mark.parametrize(
    "options",
    [{}, {"limits": "minimum"}, {"precision": "fp16"}],
    ids=["subgroup", "minimum", "matrix"],
)
def test_attention_is_one_kernel_however_it_is_written(options):
    queries, keys = Dim("queries"), Dim("keys")
    model = check(
        by_hand,
        *attention_inputs(37, 70),
        dynamic_shapes=[{2: queries}, {2: keys}, {2: keys}, {2: queries, 3: keys}],
        more=[attention_inputs(1, 3), attention_inputs(5, 200)],
        **({"atol": 3e-2} if options.get("precision") else {}),
        **options,
    )
    if not options.get("limits"):
        # The reduction finds where the mask ends, for any number of layers that share it.
        assert kernel_names(model) == ["reduce", "attention"]


def test_attention_with_grouped_queries_causality_and_a_hidden_row():
    def attend(q, k, v, mask):
        return (
            F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
            F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True),
        )

    mask = torch.rand(19, 19) > 0.5
    mask[3] = False
    q, k, v = torch.randn(1, 4, 19, 8), torch.randn(1, 2, 19, 8), torch.randn(1, 2, 19, 8)
    assert kernel_names(check(attend, q, k, v, mask)).count("attention") == 2


def test_every_tier_gives_the_baseline_result():
    module = nn.Sequential(
        nn.Conv2d(5, 24, 3, stride=(2, 1), padding=1),
        nn.Flatten(2),
        nn.LayerNorm(66),
        nn.Linear(66, 40),
    ).eval()
    x = torch.randn(3, 5, 11, 11)
    path = export_file(module, x)
    baseline = pumice.load(path, precision="fp16", tier="baseline")(x)
    assert relative_error(baseline, module(x).detach()) < 2e-3
    for tier in ["subgroup", "matrix", "matrix2"]:
        model = pumice.load(path, precision="fp16", tier=tier)
        assert relative_error(model(x), baseline) < 1e-3
        assert torch.equal(model(x), model(x))


def test_fp16_keeps_large_and_exact_values_in_fp32():
    def risky(x, ids):
        squares = x.pow(2).mean(-1, keepdim=True)
        angles = ids.float()[:, None] @ torch.full((1, 4), 0.999)
        hidden = x.masked_fill(x > 0, torch.finfo(torch.float32).min)
        return x * squares.rsqrt(), angles.sin(), angles.cos(), hidden.softmax(-1), hidden / 1e38

    check(risky, torch.full((1, 64), 300.0), torch.tensor([4097, 3001]), precision="fp16")


def test_more_inputs_than_bindings():
    def mix(a, b, c, i, j):
        return torch.addcmul(a, b, c) + a[i, j]

    floats = [torch.randn(3, 3) for _ in range(3)]
    check(mix, *floats, torch.tensor([2, 0, 1]), torch.tensor([[1], [1], [0]]), limits="minimum")


def test_long_rows_and_reductions():
    def long(x):
        return x.softmax(-1), F.layer_norm(x, x.shape[-1:]), x.sum(), x.amax(1), x @ x.t()

    check(long, torch.rand(2, 70_001), rtol=2e-4)


def test_half_products_in_every_orientation():
    def products(a, b):
        return a @ b, b.t() @ a.t(), (a @ b[:, :20]).t(), a.t() @ a

    check(products, torch.randn(24, 37).half(), torch.randn(37, 40).half())


def test_fp16_keeps_sums_and_epsilons_in_range():
    class Module(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("large", torch.full((2, 512), 1e5, dtype=torch.bfloat16))
            self.linear = nn.Linear(16, 32)

        def forward(self, x, ids):
            return (
                x / (x.sum(-1, keepdim=True) + 1e-6) * 512,
                F.normalize(x),
                x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-12),
                x + self.large,
                self.linear(ids.float()) / 70_000,
            )

    x = torch.stack([torch.full((512,), 300.0), torch.zeros(512)])
    check(Module(), x, torch.full((2, 16), 70_000), precision="fp16")


def test_half_model_keeps_half_weights_when_its_norm_is_fused():
    module = nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16)).half().eval()
    model = check(module, torch.randn(1, 16, 6, 6).half())
    assert model.stats.weight_bytes < 1.2 * 2 * module[0].weight.numel()


def test_many_overlapping_writes_make_small_shaders():
    def overlap_add(x):
        y = x.clone()
        for k in range(30):
            y[:, 4 * k : 4 * k + 8] += 1
        return y

    model = pumice.load(export_file(overlap_add, torch.randn(2, 128)))
    assert len(kernel_names(model)) < 30


def test_tensors_in_more_pieces_than_bindings():
    a, b = torch.randn(2, 130, 2**18)
    check(lambda a, b: a + b, a, b, limits="minimum", exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["model", "fp16"])
def test_the_tilings_of_a_gpu(monkeypatch, precision):
    monkeypatch.setenv("PUMICE_KERNELS", "gpu")

    def products(a, b, image):
        return (a @ b).softmax(-1), a @ a.t(), b.t(), image.repeat(1, 4, 1, 1) / 3

    a, b = torch.randn(40, 520) / 20, torch.randn(520, 200)
    check(products, a, b, torch.randn(1, 4, 256, 256), precision=precision)


@pytest.mark.parametrize("whole_softmax", [False, True])
def test_decomposed_attention_is_fused_again(tmp_path, whole_softmax):
    class Attend(nn.Module):
        def forward(self, q, k, v, mask):
            attend = F.scaled_dot_product_attention
            return attend(q, k, v, mask), attend(q + 1, k, v)

    def inputs(queries, keys):
        q, k, v, mask = attention_inputs(queries, keys)
        mask[1, :, 0] = False
        return q, k, v, mask

    table = torch.export.default_decompositions()
    if whole_softmax:
        del table[torch.ops.aten._safe_softmax.default]
    size = Dim.AUTO
    shapes = [{2: size}] * 3 + [{2: size, 3: size}]
    program = torch.export.export(Attend(), inputs(7, 9), dynamic_shapes=shapes)
    torch.export.save(program.run_decompositions(table), tmp_path / "model.pt2")
    model = pumice.load(tmp_path / "model.pt2")
    for sizes in [(7, 9), (3, 70)]:
        assert_matches(model, Attend(), inputs(*sizes))
    assert kernel_names(model).count("attention") == 2
    assert "matmul" not in kernel_names(model)


class Attention(nn.Module):
    """Its projections differ in width, and in their biases and scales."""

    def __init__(self):
        super().__init__()
        self.query, self.value = nn.Linear(24, 32), nn.Linear(24, 16)
        self.key = nn.Linear(24, 16, bias=False)

    def forward(self, x, context=None):
        context = x if context is None else context
        parts = self.query(x) * 0.3, self.key(context), self.value(context)
        heads = (part.unflatten(-1, (-1, 8)).transpose(1, 2) for part in parts)
        return F.scaled_dot_product_attention(*heads, enable_gqa=True)


@pytest.mark.parametrize("precision", ["model", "fp16"])
def test_the_projections_of_one_input_are_one_product(precision):
    x, context = torch.randn(2, 9, 24), torch.randn(2, 5, 24)
    assert kernel_names(check(Attention(), x, precision=precision)) == ["matmul", "attention"]
    assert kernel_names(check(Attention(), x, context, precision=precision)).count("matmul") == 2
    check(Attention(), x, precision=precision, limits="minimum")


@pytest.mark.parametrize("precision", ["model", pytest.param("fp16", marks=pytest.mark.slow)])
def test_attention_over_a_wide_head_holds_only_some_scores(precision):
    def inputs(queries):
        mask = torch.rand(queries, 4100) > 0.5
        mask[1] = False
        query, key = (torch.randn(1, 1, count, 260) for count in (queries, 4100))
        return query, key, torch.randn(1, 1, 4100, 6), mask

    queries = Dim("queries", max=5000)
    model = check(
        F.scaled_dot_product_attention,
        *inputs(7),
        dynamic_shapes=[{2: queries}, None, None, {0: queries}],
        more=[inputs(2051)],
        precision=precision,
    )
    tensors = [each for kernel in model.describe()["kernels"] for each in kernel["outputs"]]
    assert kernel_names(model).count("softmax") == 2
    assert not any(each["shape"][-2:] == ["queries", 4100] for each in tensors)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_step_of_a_recurrent_layer_is_one_level(kind):
    def levels(steps):
        model = check(kind(8, 16).eval(), torch.randn(steps, 1, 8))
        return model.describe()["kernels"][-1]["level"]

    assert levels(9) - levels(4) == 5


def test_a_repeat_stores_each_quad_in_several_copies():
    def fn(x):
        return x.repeat(1, 3, 2, 3), x.repeat(4, 1, 1, 2), x[:1].expand(6, 5, -1, -1, -1) + 1

    check(fn, torch.randn(2, 32, 50, 54), exact=True)
