"""Files from ExecuTorch's exporter, against the PyTorch modules that they were made from."""

import copy
import importlib

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import pumice
from harness import assert_matches, check, relative_error


@pytest.fixture
def path(tmp_path):
    torch.manual_seed(0)
    return tmp_path / "model.pte"


both_ways = pytest.mark.parametrize("vulkan", [True, False], ids=["vulkan", "portable"])


class Movement(nn.Module):
    def forward(self, x):
        return (
            x.repeat(2, 1, 1, 3),
            x[:, 1:, 1::2, -3:],
            x.select(2, -1),
            F.interpolate(x, scale_factor=1.5, mode="nearest"),
            F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=True),
            x.flatten(2) * 2,
        )


@both_ways
def test_movement(pte, path, vulkan):
    x = torch.randn(1, 3, 6, 8)
    model = pumice.load(pte.export(Movement(), (x,), path, vulkan=vulkan))
    assert_matches(model, Movement(), (x,))


@both_ways
def test_movement_with_dynamic_sizes(pte, path, vulkan):
    shapes = ({2: Dim.DYNAMIC(min=4, max=12), 3: Dim.DYNAMIC(min=4, max=16)},)
    pte.export(Movement(), (torch.randn(1, 3, 6, 8),), path, dynamic_shapes=shapes, vulkan=vulkan)
    model = pumice.load(path)
    for height, width in [(6, 8), (12, 16), (5, 7)]:
        assert_matches(model, Movement(), (torch.randn(1, 3, height, width),))
    with pytest.raises(pumice.InputError, match="13"):
        model(torch.randn(1, 3, 13, 8))


class Mixed(nn.Module):
    """Vulkan takes neither log1p nor erf, so delegates and kernel calls alternate."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, padding=1)
        self.norm = nn.BatchNorm2d(8)
        self.table = nn.Embedding(10, 8)
        self.head = nn.Linear(8, 5)

    def forward(self, x, ids):
        y = F.relu6(self.norm(self.conv(x))).log1p().flatten(2).mean(-1)
        words = self.table(ids).erf().sum(1)
        top, where = y.max(1)
        first, second = self.head(F.gelu(y + words)).split([2, 3], 1)
        return first, second * 1.0, top, where, ids + torch.arange(4), (ids > 3).float()


def mixed_inputs(batch):
    return torch.randn(batch, 3, 5, 6), torch.randint(10, (batch, 4))


@both_ways
def test_mixed_program_finds_out_which_sizes_are_dynamic(pte, path, vulkan):
    module, batch = Mixed(), Dim("batch", max=7)
    pte.export(module, mixed_inputs(2), path, dynamic_shapes=[{0: batch}] * 2, vulkan=vulkan)
    model = pumice.load(path)
    for size in (2, 7, 1):
        assert_matches(model, module, mixed_inputs(size))
    assert model.inputs[0].shape[1] == 3
    assert model.inputs[1].shape[1] == 4


@pytest.mark.slow
def test_force_fp16_halves_the_weights_and_keeps_the_dtypes(pte, path):
    module, inputs = Mixed(), mixed_inputs(2)
    module.head = nn.Sequential(nn.Linear(8, 4096), nn.ReLU(), nn.Linear(4096, 5))
    model = pumice.load(pte.export(module, inputs, path, force_fp16=True))
    assert_matches(model, module, inputs, half=True)
    assert model.stats.weight_bytes < 3 * sum(p.numel() for p in module.parameters())


def test_weights_in_a_ptd_file_and_views_that_only_the_memory_plan_shows(pte, path):
    module, inputs = Mixed(), mixed_inputs(2)
    pte.export(module, inputs, path, vulkan=False, config={"external_constants": True})
    assert_matches(pumice.load(path), module, inputs)

    (data,) = path.parent.glob("*.ptd")
    data.with_name("other.ptd").write_bytes(data.read_bytes())
    with pytest.raises(pumice.FormatError, match=r"several \.ptd files.*model\.ptd"):
        pumice.load(path)
    data.rename(path.with_suffix(".ptd"))
    assert_matches(pumice.load(path), module, inputs)
    for data in path.parent.glob("*.ptd"):
        data.unlink()
    with pytest.raises(pumice.FormatError, match=r"separate \.ptd file"):
        pumice.load(path)


def test_methods(pte, path):
    modules, x = {"encode": nn.Linear(4, 3), "decode": nn.Tanh()}, torch.randn(2, 4)
    pte.lower({name: torch.export.export(m, (x,)) for name, m in modules.items()}, path)
    for name, module in modules.items():
        assert_matches(pumice.load(path, method=name), module, (x,))
    with pytest.raises(pumice.InputError, match=r"several methods.*encode"):
        pumice.load(path)
    with pytest.raises(pumice.InputError, match="no method 'train'"):
        pumice.load(path, method="train")


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 3))
        self.register_buffer("squares", torch.zeros(2, 3))

    def forward(self, x):
        self.total.add_(x)
        self.squares.add_(x * x)
        return self.total * self.squares


@both_ways
def test_buffers_last_from_call_to_call(pte, path, vulkan):
    model = pumice.load(pte.export(Accumulator(), (torch.randn(2, 3),), path, vulkan=vulkan))
    reference = Accumulator()
    for _ in range(3):
        assert_matches(model, reference, (torch.randn(2, 3),))


class Attention(nn.Module):
    """A Llama layer: RMS norm, rotary embeddings, grouped queries and a KV cache."""

    def __init__(self, rope):
        super().__init__()
        self.rope = rope
        self.gain = nn.Parameter(torch.rand(32) + 0.5)
        self.q, self.k, self.v = (nn.Linear(32, size, bias=False) for size in (32, 16, 16))
        self.up, self.down = nn.Linear(32, 48), nn.Linear(48, 32)
        self.register_buffer("keys", torch.zeros(1, 12, 2, 8))
        self.register_buffer("values", torch.zeros(1, 12, 2, 8))
        self.plain = False

    def forward(self, x, cos, sin, start):
        h = x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-5) * self.gain
        q, k, v = (layer(h).view(1, x.shape[1], -1, 8) for layer in (self.q, self.k, self.v))
        q, k = self.rope(q, k, cos, sin)
        x = x + self.attend(q, k, v, start).reshape(x.shape)
        return x + self.down(F.silu(self.up(x)))

    def attend(self, q, k, v, start):
        if not self.plain:
            torch.ops.llama.update_cache(k, self.keys, start)
            torch.ops.llama.update_cache(v, self.values, start)
            return torch.ops.llama.custom_sdpa(q, self.keys, self.values, start, None, 0.0, True)
        end = start + q.shape[1]
        self.keys[:, start:end], self.values[:, start:end] = k, v
        mask = torch.ones(end, end, dtype=torch.bool).tril()[start:]
        heads = (x.transpose(1, 2) for x in (q, self.keys[:, :end], self.values[:, :end]))
        return F.scaled_dot_product_attention(*heads, mask, enable_gqa=True).transpose(1, 2)


class Decoder(nn.Module):
    def __init__(self, rope, features):
        super().__init__()
        self.table, self.head = nn.Embedding(20, 32), nn.Linear(32, 20)
        self.layers = nn.ModuleList(Attention(rope) for _ in range(2))
        angles = torch.rand(12, features) * 6
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, ids, position):
        start = position[0].item()
        torch._check(start >= 0)
        torch._check(start + ids.shape[1] <= 12)
        cos, sin = (table.narrow(0, start, ids.shape[1]) for table in (self.cos, self.sin))
        x = self.table(ids)
        for layer in self.layers:
            x = layer(x, cos, sin, start)
        return self.head(x)


@pytest.mark.parametrize(
    ("halves", "vulkan"),
    [
        (False, True),
        pytest.param(True, True, marks=pytest.mark.slow),
        pytest.param(False, False, marks=pytest.mark.slow),
    ],
)
def test_decoder_with_a_kv_cache(pte, path, halves, vulkan):
    pytest.importorskip("executorch")
    importlib.import_module("executorch.extension.llm.custom_ops.custom_ops")
    patterns = importlib.import_module("executorch.backends.vulkan.patterns")
    rope = patterns.HfRotaryEmbeddingPattern() if halves else patterns.RotaryEmbeddingPattern()
    module = Decoder(rope, 8 if halves else 4)
    reference = copy.deepcopy(module)
    for layer in reference.layers:
        layer.plain = True
    example = (torch.randint(20, (1, 3)), torch.tensor([0]))
    pte.export(module, example, path, dynamic_shapes=({1: Dim("n", max=8)}, None), vulkan=vulkan)
    if vulkan:
        rotary = "apply_rotary_emb_hf" if halves else "apply_rotary_emb"
        assert {"rms_norm", "select_as_symint", rotary} <= pte.fused_operators(path)

    model = pumice.load(path)
    for start, length in [(0, 5), (5, 1), (6, 1), (7, 5), (0, 2)]:
        assert_matches(model, reference, (torch.randint(20, (1, length)), torch.tensor([start])))
    with pytest.raises(pumice.InputError):
        model(torch.randint(20, (1, 3)), torch.tensor([10]))


def test_cache_operators_at_any_position():
    pytest.importorskip("executorch")
    importlib.import_module("executorch.extension.llm.custom_ops.custom_ops")

    def step(q, k, v, keys, values, position):
        start, keys, values = position.item(), keys.clone(), values.clone()
        torch._check(start >= 0)
        torch._check(start <= 6)
        llama = torch.ops.llama
        out = llama.sdpa_with_kv_cache(q, k, v, keys, values, start, 3, None, 0.0, True)
        return out, keys, values

    sizes = [(3, 4), (3, 2), (3, 2), (9, 2), (9, 2)]
    tensors = [torch.randn(1, length, heads, 8) for length, heads in sizes]
    first, *more = ((*tensors, torch.tensor([start])) for start in (2, 0, 6))
    check(step, *first, more=more)


@pytest.mark.slow
def test_other_delegates_are_refused_by_name(pte, path):
    exir = importlib.import_module("executorch.exir")
    xnnpack = importlib.import_module("executorch.backends.xnnpack.partition.xnnpack_partitioner")
    program = torch.export.export(nn.Linear(4, 4), (torch.randn(2, 4),))
    edge = exir.to_edge_transform_and_lower(program, partitioner=[xnnpack.XnnpackPartitioner()])
    path.write_bytes(edge.to_executorch().buffer)
    with pytest.raises(pumice.UnsupportedError, match=r"XnnpackBackend.*VulkanPartitioner"):
        pumice.load(path)


def test_every_inference_operator_of_the_partitioner_is_supported():
    pytest.importorskip("executorch")
    script = importlib.import_module("scripts.make_signatures")
    assert script.TARGET.read_text() == script.render(), "run scripts/make_signatures.py"

    names = {script.full_name(schema) for schema in script.vulkan_schemas()}
    registry = importlib.import_module("executorch.backends.vulkan.op_registry")
    on_sizes = (op for op in registry.vulkan_supported_ops if type(op) is type(abs))
    names |= {f"sym.{op.__name__}" for op in on_sizes} - {"sym.getitem"}
    training = ["adamw_step", "fused_ce", "linear_dW", "linear_q4gsw_backward", "q4gsw_requant"]
    # The reader turns these two into aten.clone and aten._to_copy.
    renamed = ["_clone_dim_order", "_to_dim_order_copy"]
    missing = {name.split(".")[1] for name in names if not pumice._core.supports(name)}
    assert missing == {*training, *renamed}


def with_signal(module, x):
    """Takes batch-norm statistics from `x`, without which random networks output almost nothing."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module.train()(x)
    return module.eval()


def assert_close_to_pytorch(model, module, inputs, other, half):
    with torch.no_grad():
        expected = module(*inputs)
        bound = 2e-4
        if half:
            halved = (x.half() if x.is_floating_point() else x for x in inputs)
            bound = 2 * relative_error(copy.deepcopy(module).half()(*halved), expected)
        assert relative_error(module(*other), expected) > 3 * bound
    assert relative_error(model(*inputs), expected) < bound


@pytest.mark.slow
@pytest.mark.parametrize("half", [False, True], ids=["fp32", "fp16"])
@pytest.mark.parametrize("name", ["mobilenet_v2", "resnet18"])
def test_vision_models(pte, path, name, half):
    models = importlib.import_module("torchvision.models")
    module = with_signal(models.get_model(name), torch.randn(4, 3, 96, 96))
    x, other = torch.randn(2, 1, 3, 96, 96)
    model = pumice.load(pte.export(module, (x.clone(),), path, force_fp16=half))
    assert_close_to_pytorch(model, module, (x,), (other,), half)


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        transformers = importlib.import_module("transformers")
        # The exporter cannot write the -inf in the decomposition of the default attention.
        config = transformers.BertConfig(
            vocab_size=1000, num_hidden_layers=2, attn_implementation="eager"
        )
        self.bert = transformers.BertModel(config)

    def forward(self, ids, mask):
        return self.bert(ids, attention_mask=mask).last_hidden_state


def sentences(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    return torch.randint(1000, (batch, length)), mask


@pytest.mark.slow
@pytest.mark.parametrize("half", [False, True], ids=["fp32", "fp16"])
def test_bert(pte, path, half):
    module, sizes = Bert(), {0: Dim("batch", max=4), 1: Dim("length", max=64)}
    pte.export(module, sentences(2, 8), path, dynamic_shapes=[sizes] * 2, force_fp16=half)
    model = pumice.load(path)
    for shape in [(2, 8), (1, 21)]:
        assert_close_to_pytorch(model, module, sentences(*shape), sentences(*shape), half)
