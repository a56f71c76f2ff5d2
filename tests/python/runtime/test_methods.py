"""Methods that share weights and state, and reading, setting and cloning that state."""

import copy
import subprocess

import numpy as np
import pytest
import torch
from torch.export import Dim

import pumice
from harness import assert_same, export_file


class Translator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Linear(128, 128)
        self.register_buffer("memory", torch.zeros(4, 128))
        self.register_buffer("spare", torch.zeros(4, 128))
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def encode(self, x):
        self.memory.copy_(self.mix(x) * torch.tensor([2.0]))
        return x.sum()

    def decode(self, query):
        self.steps += 1
        return self.mix(self.memory + self.spare).sum(0) * query * torch.tensor(
            [3.0]
        ), self.steps + 0

    def forward(self, x):
        return x + 1

    def twice(self, x):
        return self(self(x))


X, QUERY = torch.randn(4, 128), torch.randn(2, 128)


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    module, path = Translator().requires_grad_(False), tmp_path_factory.mktemp("m") / "methods.pt2"
    examples = {"encode": (X,), "decode": (QUERY,), "forward": (X,), "twice": (X,)}
    pumice.export_methods(module, examples, path, {"decode": ({0: Dim("n", max=9)},)})
    return module, path


def assert_state(model, module, names):
    state = model.state()
    assert sorted(state) == names
    for name in names:
        assert_same(state[name], module.get_buffer(name), label=name)


def test_an_encoder_fills_what_a_decoder_reads(translator):
    module, methods = copy.deepcopy(translator[0]), pumice.load_methods(translator[1])
    assert list(methods) == ["decode", "encode", "forward", "twice"]
    for name, x in [
        ("decode", QUERY),
        ("encode", X),
        ("decode", torch.randn(5, 128)),
        ("twice", X),
    ]:
        out, ref = methods[name](x), getattr(module, name)(x)
        for pair in zip(out, ref, strict=True) if name == "decode" else [(out, ref)]:
            assert_same(*pair, atol=1e-4, label=name)
    for model in methods.values():
        assert_state(model, module, ["memory", "steps"])
    with pytest.raises(pumice.InputError, match="size 10"):
        methods["decode"](torch.randn(10, 128))
    methods["forward"].reset()
    assert_state(methods["decode"], translator[0], ["memory", "steps"])


def test_weights_are_stored_and_uploaded_once(translator):
    weight_bytes = 128 * 128 * 4
    assert translator[1].read_bytes().count(translator[0].mix.weight.numpy().tobytes()) == 1
    methods = pumice.load_methods(translator[1])
    assert weight_bytes <= methods["decode"].stats.weight_bytes < 1.5 * weight_bytes
    # Reading a buffer that another method writes must not cost a pass over it.
    updates = [k for k in methods["decode"].describe()["kernels"] if k["name"] == "update"]
    assert [k["outputs"][0]["dtype"] for k in updates] == ["int64"]


def test_one_method_of_several_and_the_one_of_a_plain_file(translator):
    assert_same(pumice.load(translator[1])(X), X + 1)
    assert_same(pumice.load(translator[1], method="twice")(X), X + 2)
    plain = export_file(torch.neg, X)
    assert_same(pumice.load_methods(plain)["forward"](X), -X)
    assert_same(pumice.load(plain, method="model")(X), -X)
    with pytest.raises(pumice.InputError, match="loads them all"):
        pumice.load_methods(plain, method="forward")


def test_pytorch_reads_the_file(translator):
    from torch.export.pt2_archive._package import load_pt2

    programs = load_pt2(str(translator[1])).exported_programs
    assert_same(programs["twice"].module()(X), X + 2)


def test_shipped_shaders_serve_all_methods(translator, tmp_path, recwarn):
    subprocess.run(["pumice", "shaders", translator[1], "--output", tmp_path], check=True)
    methods = pumice.load_methods(translator[1], shaders=tmp_path)
    methods["encode"](X)
    assert methods["decode"](QUERY)[1] == 1
    assert not [warning for warning in recwarn if "shader" in str(warning.message)]


class Queue(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Linear(128, 3)
        self.register_buffer("rows", torch.zeros(8, 3))
        self.register_buffer("length", torch.tensor(0))

    def end(self):
        length = self.length.item()
        torch._check(length >= 0)
        torch._check(length < 8)
        return length

    def push(self, x):
        self.rows[self.end()] = self.mix(x)
        self.length = self.length + 1

    def read(self):
        return self.rows[: self.end()] * 1


def test_a_size_that_another_method_keeps_and_a_submodule_as_a_method(tmp_path):
    module, path = Queue().requires_grad_(False), tmp_path / "queue.pt2"
    pumice.export_methods(module, {"push": (X[0],), "read": (), "mix": (X,)}, path)
    methods = pumice.load_methods(path)
    for x in X:
        methods["push"](x), module.push(x)
        assert_same(methods["read"](), module.read())
    assert_same(methods["mix"](X), module.read())


@pytest.mark.parametrize(
    ("methods", "shapes", "message"),
    [
        ({"absent": (X,)}, None, "no method 'absent'"),
        ({}, None, "dict of example inputs"),
        ({"encode": X}, None, "must be a tuple"),
        ({"encode": (X,)}, {"x": {0: Dim.AUTO}}, "dict by method: encode"),
    ],
)
def test_a_bad_export_writes_nothing(methods, shapes, message, tmp_path):
    with pytest.raises(pumice.InputError, match=message):
        pumice.export_methods(Translator(), methods, tmp_path / "model.pt2", shapes)
    assert not list(tmp_path.iterdir())


def test_a_wrong_state_changes_nothing(translator):
    model = pumice.load_methods(translator[1])["decode"]
    memory = np.random.randn(4, 128)
    model.set_state({"memory": memory})
    model.set_state({"steps": 41})
    for bad, message in [
        ({"other": X}, r"no buffer 'other' \(it has memory, steps\)"),
        ({"spare": X}, "no buffer 'spare'"),
        ({"steps": np.zeros(2, int)}, r"'steps': got \[2\], but its shape is \[\]"),
        ({"steps": 0.5}, "'steps': dtype float64"),
        ({"steps": "1"}, "'steps': got a str"),
    ]:
        with pytest.raises(pumice.InputError, match=message):
            model.set_state({"memory": X} | bad)
    with pytest.raises(pumice.InputError, match="dict of arrays"):
        model.set_state([X])
    np.testing.assert_array_equal(model.state()["memory"], memory.astype(np.float32))
    assert model(QUERY)[1] == 42
    model.set_state({"memory": pumice.tensor(X)})
    assert_same(model.state()["memory"], X)


class Odd(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.Module()
        self.inner.register_buffer("turned", torch.randn(3, 5).t())
        self.register_buffer("phase", torch.randn(3, dtype=torch.complex64))
        self.register_buffer("flags", torch.zeros(3, dtype=torch.bool), persistent=False)

    def forward(self, x):
        self.inner.turned += x
        self.phase *= 1j
        self.flags ^= x > 0
        return {"sum": self.inner.turned + self.phase.real + self.flags + 0 * torch.rand(3)}


def test_buffers_of_any_layout_and_a_clone_of_a_compiled_model():
    module, x = Odd(), torch.tensor([1.0, -2, 3])
    names = ["flags", "inner.turned", "phase"]
    model = pumice.compile(module, (x,))
    model(x), module(x)
    assert_state(model, module, names)
    twin, twins_module = model.clone(), copy.deepcopy(module)
    module.inner.turned.normal_()
    model.set_state({"inner.turned": module.inner.turned})
    for _ in range(2):
        assert_same(model(x)["sum"], module(x)["sum"])
        assert_same(twin(-x)["sum"], twins_module(-x)["sum"])
    model.reset()
    del model
    assert_state(twin, twins_module, names)


class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        self.total += x.sum() if x.shape[0] % 2 else -x.sum()
        return self.total.clone()


def test_a_clone_of_a_model_that_branches_on_sizes():
    model = pumice.compile(Total(), (torch.ones(3),), ({0: Dim.AUTO},))
    assert [model(torch.ones(n)) for n in (3, 4)] == [3, -1]
    twin = model.clone()
    model.set_state({"total": 100.0})
    assert [twin(torch.ones(5)), model(torch.ones(5)), twin(torch.ones(2))] == [4, 105, 2]
    assert (model.state(), twin.state()) == ({"total": 105}, {"total": 2})


class Call(torch.nn.Module):
    def __init__(self, module, name):
        super().__init__()
        self.module, self.name = module, name

    def forward(self, x):
        return getattr(self.module, self.name)(x)


@pytest.mark.parametrize("named", [False, True])
def test_the_methods_of_a_pte_share_what_its_exporter_shared(named, pte, tmp_path):
    from executorch.exir.passes import MemoryPlanningPass

    module = Translator().requires_grad_(False)
    examples = {"encode": X, "decode": QUERY}
    programs = {k: torch.export.export(Call(module, k), (x,)) for k, x in examples.items()}
    config = {
        "memory_planning_pass": MemoryPlanningPass(share_mutable_buffers=True),
        "emit_mutable_buffer_names": named,
    }
    methods = pumice.load_methods(
        pte.lower(programs, tmp_path / "m.pte", vulkan=False, config=config)
    )
    methods["encode"](X), module.encode(X)
    for _ in range(2):
        for out, ref in zip(methods["decode"](QUERY), module.decode(QUERY), strict=True):
            assert_same(out, ref, atol=1e-4)
    assert methods["decode"].stats.weight_bytes < 1.5 * 128 * 128 * 4
    assert ("module.memory" in methods["encode"].state()) == named


def test_unrelated_methods_of_a_pte_share_nothing(pte, tmp_path):
    modules = {"a": torch.nn.Linear(8, 8), "b": torch.nn.Linear(8, 8)}
    x = torch.randn(2, 8)
    programs = {name: torch.export.export(module, (x,)) for name, module in modules.items()}
    methods = pumice.load_methods(pte.lower(programs, tmp_path / "m.pte"))
    for name, module in modules.items():
        assert_same(methods[name](x), module(x).detach())
