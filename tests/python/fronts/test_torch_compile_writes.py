"""What a compiled graph writes reaches the host's tensors, and what they hold reaches the graph."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn

from compiled import Stateful, assert_like_eager, compiled, computed_on_the_cpu

pytestmark = pytest.mark.usefixtures("loads")


def accumulate(m, x):
    m.total.add_(x.sum())
    return m.total.clone()


def test_a_buffer_carries_over_between_sizes_and_takes_outside_changes():
    module = Stateful(accumulate, total=torch.zeros(()))
    fast = compiled(module)
    assert [fast(torch.ones(n)).item() for n in (3, 1, 1, 5)] == [3, 4, 5, 10]
    assert module.total == 10
    module.total.zero_()
    assert fast(torch.ones(5)) == 5
    module.total = torch.tensor(20.0)
    assert fast(torch.ones(5)) == 25
    assert computed_on_the_cpu(fast, torch.ones(5)) == set()


def test_two_instances_keep_their_own_state(loads):
    modules = [Stateful(accumulate, total=torch.tensor(start)) for start in (0.0, 100.0)]
    fast = compiled(lambda module, x: module(x))
    assert [fast(module, torch.ones(2)).item() for module in modules * 2] == [2, 102, 4, 104]
    assert len(loads) == 1


counter = torch.zeros(2)


def test_parameters_attributes_and_globals_are_written():
    def step(m, x):
        m.scale.mul_(2)
        m.shift.data += 1
        m.plain[1:].add_(x[1:])
        counter.add_(x)
        return x * m.scale + m.shift + m.plain + counter

    def run(wrap):
        counter.zero_()
        module = Stateful(
            step, scale=nn.Parameter(torch.ones(2)), shift=nn.Parameter(torch.ones(2))
        )
        module.plain = torch.zeros(2)
        function = wrap(module)
        outputs = [function(torch.tensor([1.0, 2.0])) for _ in range(3)]
        return outputs, module.state_dict(), module.plain, counter.clone()

    torch.testing.assert_close(run(compiled), run(lambda module: module))


@pytest.mark.parametrize("dynamic", [False, True])
def test_inputs_are_written_through_views_and_alias_the_outputs(dynamic):
    def step(m, x, y):
        before = m.rows.clone()
        x.t()[1:].mul_(2)
        y.add_(x.sum())
        m.rows[0] += 1
        return x, x[1:], y[1:], y.t(), m.rows, m.rows[1], before

    bases = [(torch.randn(n + 2, 9), torch.randn(n + 3, 5)) for n in (4, 6)[: 1 + dynamic]]
    calls = [(x[1:-1, 1::3], y[2:]) for x, y in bases]
    assert_like_eager(Stateful(step, rows=torch.randn(2, 3)), calls * 2, dynamic=dynamic)


@pytest.mark.parametrize("order", [1, -1])
def test_inputs_that_overlap_in_some_calls(order):
    def function(x, y):
        x.add_(1)
        return x * y

    base = torch.randn(12)
    apart = [(torch.randn(4), torch.randn(4)), (base[:4], base[4:8])]
    calls = [*apart, (base[:4], base[2:6]), (base[3:7], base[2:6])][::order]
    with pytest.warns(UserWarning, match="memory another input shares"):
        fast = assert_like_eager(function, calls)
    assert computed_on_the_cpu(fast, *apart[1]) == set()
    assert_like_eager(function, [(base, base)])


def test_rows_of_a_cache_are_stored_before_the_position_moves():
    def step(m, x):
        m.keys.index_copy_(0, m.at, x)
        m.values[m.at + 1] = x * 2
        m.at.add_(1)
        return m.keys + m.values

    state = {"at": torch.tensor([0]), "keys": torch.zeros(5, 3), "values": torch.zeros(5, 3)}
    assert_like_eager(Stateful(step, **state), [(torch.randn(1, 3),) for _ in range(3)])


def test_norms_in_training_mode_update_their_statistics():
    module = nn.Sequential(nn.BatchNorm1d(3), nn.InstanceNorm1d(3, track_running_stats=True))
    assert_like_eager(module, [(torch.randn(4, 3, 5),) for _ in range(3)])


def test_a_few_elements_that_one_graph_writes_reach_another():
    with torch.inference_mode():
        module = Stateful(lambda m, x: x + m.cache.sum(), cache=torch.zeros(100_000))
        read, write = compiled(module), compiled(lambda at: module.cache.index_fill_(0, at, 1))
        for count, at in enumerate([777, 31_415, 92_653]):
            assert read(torch.zeros(())) == count
            write(torch.tensor([at]))


def test_each_instance_has_its_own_model_until_it_dies(loads):
    modules, x = [nn.Linear(4, 4), nn.Linear(4, 4)], torch.randn(3, 4)
    fast = compiled(lambda module, x: module(x))
    for index in [0, 1, 0, 1]:
        torch.testing.assert_close(fast(modules[index], x), modules[index](x))
    models = [weakref.ref(model) for model in loads]
    loads.clear()
    modules.pop()
    gc.collect()
    assert [model() is None for model in models] == [False, True]


def merge(module):
    module.weight.data += torch.randn(128, 1) @ torch.randn(1, 128) / 100


def load_other(module):
    module.load_state_dict(nn.Linear(128, 128).state_dict())


def one_bias(module):
    module.bias.detach().numpy()[77] += 1


def one_counted_element(module):
    module.weight[77, 77] += 1


def other_memory(module):
    module.weight.data = torch.randn(128, 128) / 10


def other_parameter(module):
    module.weight = nn.Parameter(torch.randn(128, 128) / 10)


@pytest.mark.parametrize(
    ("change", "inference"),
    [
        (merge, False),
        (load_other, True),
        (one_bias, False),
        (one_counted_element, False),
        (other_memory, False),
        (other_parameter, False),
    ],
)
def test_changed_weights_are_noticed_and_soon_cost_no_more_loads(loads, change, inference):
    with torch.inference_mode() if inference else torch.no_grad():
        module, x = nn.Linear(128, 128), torch.randn(2, 128)
        fast = compiled(module)
        for _ in range(8):
            torch.testing.assert_close(fast(x), module(x))
            change(module)
    assert len(loads) == 3


def test_a_weight_that_has_come_to_rest_returns_to_the_gpu(loads):
    module, x = nn.Linear(128, 128), torch.randn(2, 128)
    fast = compiled(module)
    for call in range(110):
        torch.testing.assert_close(fast(x), module(x))
        if call < 3:
            merge(module)
    assert [len(model.inputs) for model in loads] == [1, 1, 2, 1]


def test_a_buffer_that_the_module_replaces_at_every_call(loads):
    def step(m, x):
        m.total = m.total + x * m.scale
        return m.total

    module = Stateful(step, total=torch.zeros(2), scale=nn.Parameter(torch.ones(2)))
    fast = compiled(module)
    totals = [fast(torch.ones(2)) for _ in range(8)]
    assert [total[0] for total in totals] == list(range(1, 9))
    assert len(loads) == 3


def test_checking_all_weights_notices_any_element():
    module, x = nn.Linear(256, 256), torch.ones(256)
    fast = compiled(module, options={"check_weights": "all"})
    for row in [77, 200]:
        fast(x)
        module.weight.data[row, 33] += 1
        torch.testing.assert_close(fast(x), module(x))


@pytest.mark.parametrize("preallocated", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_generate_with_a_static_cache(loads, preallocated):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    config.initializer_range, config.eos_token_id = 0.5, None
    eager = transformers.LlamaForCausalLM(config).eval()
    fast = copy.deepcopy(eager)
    fast.forward = compiled(fast.forward)

    def generate(model, prompt):
        cache = {"cache_implementation": "static"}
        if preallocated:
            cache = {"past_key_values": transformers.StaticCache(config, max_cache_len=16)}
            cache["past_key_values"].early_initialization(1, 2, 8, torch.float32, "cpu")
        asked = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        result = model.generate(prompt, max_new_tokens=6, **cache, **asked)
        return result.sequences, result.logits, result.past_key_values.layers[0].keys

    for prompt in torch.randint(50, (2, 1, 5)):
        actual, expected = generate(fast, prompt), generate(eager, prompt)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert len(loads) == 2  # The prompt, and one token.
