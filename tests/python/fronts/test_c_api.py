"""pumice.h: through its example, and as another language sees it."""

import ctypes
import json
import os
import shutil
import subprocess
import threading
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.export import Dim

import pumice
from harness import export_file
from manual import ROOT

OK, FORMAT, UNSUPPORTED, INPUT, DEVICE, OTHER, CANCELLED = range(7)
FLOAT32, INT64 = 0, 4


class Info(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
    )

    def values(self):
        return self.name.decode(), self.dtype, self.shape[: self.rank]


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x, ids):
        self.total += x.sum(0)
        return x[ids], self.total * 2


@pytest.fixture(scope="module")
def c():
    folder = Path(shutil.which("pumice")).parents[1] / "lib"
    library = ctypes.CDLL(str(folder / "libpumice.so"))
    library.pumice_version.restype = library.pumice_last_error.restype = c_char_p
    library.pumice_methods_count.restype = library.pumice_model_state_count.restype = c_size_t
    library.pumice_model_input_count.restype = c_size_t
    library.pumice_model_output_count.restype = c_size_t
    return library


@pytest.fixture(scope="module")
def model(c, tmp_path_factory):
    shapes = ({0: Dim("rows", max=8)}, None)
    path = export_file(Counter(), torch.randn(4, 3), torch.tensor([0, 1]), dynamic_shapes=shapes)
    renamed = shutil.copy(path, tmp_path_factory.mktemp("c") / "modèle.pt2")
    handle = c_void_p()
    assert c.pumice_model_load(bytes(renamed), None, byref(handle)) == OK
    yield handle
    c.pumice_model_free(handle)


def tensor(make, array):
    handle, shape = c_void_p(), (c_int64 * array.ndim)(*array.shape)
    dtype = INT64 if array.dtype == np.int64 else FLOAT32
    assert (
        make(dtype, c_size_t(array.ndim), shape, c_void_p(array.ctypes.data), byref(handle)) == OK
    )
    return handle


def call(c, model, inputs, count=2):
    outputs = (c_void_p * count)(*[1] * count)
    given = (c_void_p * len(inputs))(*inputs)
    status = c.pumice_model_run(model, given, c_size_t(len(inputs)), outputs, c_size_t(count))
    return status, [c_void_p(output) for output in outputs]


def take(c, handle):
    """Frees the tensor, and returns its elements."""
    host, info, data, size = c_void_p(), Info(), c_void_p(), c_size_t()
    assert c.pumice_tensor_to_host(handle, byref(host)) == OK
    c.pumice_tensor_free(handle)
    assert c.pumice_tensor_info(host, byref(info)) == OK
    assert c.pumice_tensor_data(host, byref(data), byref(size)) == OK
    array = np.frombuffer(ctypes.string_at(data, size.value), np.float32).reshape(info.values()[2])
    c.pumice_tensor_free(host)
    return array


def test_the_example():
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh())
    path = export_file(module, torch.randn(5, 3), dynamic_shapes=({0: Dim("batch")},))
    output = subprocess.check_output(["run_model", path, "tier", "baseline"], text=True)
    expected = module(torch.arange(6.0).reshape(2, 3)).detach().flatten()
    np.testing.assert_allclose(np.array(output.split(), float), expected, rtol=1e-4, atol=1e-5)

    for arguments, environment, status, cause in [
        ([path, "tier", "top"], {}, 2, "'top' is not one of"),
        (["absent.pt2"], {}, 2, "absent.pt2"),
        ([path], {"VK_DRIVER_FILES": "absent.json"}, 3, "no Vulkan device"),
    ]:
        command = ["run_model", *arguments]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == status and cause in done.stderr


def test_a_model_describes_itself(c, model):
    assert c.pumice_version().decode() == pumice.__version__
    assert (c.pumice_model_input_count(model), c.pumice_model_output_count(model)) == (2, 2)
    info, text = Info(), c_char_p()
    for index, expected in enumerate([("x", FLOAT32, [-1, 3]), ("ids", INT64, [2])]):
        assert c.pumice_model_input(model, c_size_t(index), byref(info)) == OK
        assert info.values() == expected
    assert c.pumice_model_output(model, c_size_t(1), byref(info)) == OK
    assert info.values()[1:] == (FLOAT32, [3])
    assert c.pumice_model_describe(model, byref(text)) == OK
    assert json.loads(text.value)["inputs"][1]["name"] == "ids"


def test_calls_with_state_on_the_host_and_resident(c, model):
    x, ids = np.random.randn(5, 3).astype(np.float32), np.array([4, 0])
    inputs = [tensor(c.pumice_tensor_borrow, x), tensor(c.pumice_tensor_create, ids)]
    resident = c_void_p()
    assert c.pumice_tensor_to_device(inputs[0], model, byref(resident)) == OK
    assert c.pumice_tensor_data(resident, byref(c_void_p()), None) == INPUT
    for first, calls in [(inputs[0], 1), (resident, 2), (inputs[0], 1)]:
        if calls == 1:
            assert c.pumice_model_reset(model) == OK
        # A refused call must not count.
        assert call(c, model, [first, inputs[1]], count=1)[0] == INPUT
        status, (rows, total) = call(c, model, [first, inputs[1]])
        assert status == OK
        np.testing.assert_array_equal(take(c, rows), x[ids])
        np.testing.assert_allclose(take(c, total), 2 * calls * x.sum(0), rtol=1e-4, atol=1e-5)
    for handle in [*inputs, resident]:
        c.pumice_tensor_free(handle)


def test_methods_their_state_and_clones(c, tmp_path):
    class Store(Counter):
        def add(self, x):
            self.total += x.div_(2)

        def read(self):
            return self.total * 2

    pumice.export_methods(Store(), {"read": (), "add": (torch.ones(3),)}, tmp_path / "store.pt2")
    methods, add, read, twin, name = c_void_p(), c_void_p(), c_void_p(), c_void_p(), c_char_p()
    assert c.pumice_methods_load(bytes(tmp_path / "store.pt2"), None, byref(methods)) == OK
    assert c.pumice_methods_count(methods) == 2
    assert c.pumice_methods_name(methods, c_size_t(1), byref(name)) == OK and name.value == b"read"
    assert c.pumice_methods_name(methods, c_size_t(2), byref(name)) == INPUT
    assert c.pumice_methods_get(methods, b"other", byref(add)) == INPUT
    assert c.pumice_methods_get(methods, b"add", byref(add)) == OK
    assert c.pumice_methods_get(methods, b"read", byref(read)) == OK
    c.pumice_methods_free(methods)

    x, info, one = np.float32([2, 4, 6]), Info(), c_size_t(1)
    owned, borrowed = tensor(c.pumice_tensor_create, x), tensor(c.pumice_tensor_borrow, x)
    assert call(c, add, [borrowed], count=0)[0] == INPUT
    assert b"'x': the model writes to it" in c.pumice_last_error()
    assert call(c, add, [owned], count=0)[0] == OK
    assert take(c, owned).tolist() == [1, 2, 3]
    assert c.pumice_model_clone(read, byref(twin)) == OK

    assert c.pumice_model_state_count(add) == 1
    assert c.pumice_model_state_info(add, c_size_t(0), byref(info)) == OK
    assert info.values() == ("total", FLOAT32, [3])
    total, other, got = byref(c_char_p(b"total")), byref(c_char_p(b"other")), c_void_p(1)
    assert c.pumice_model_set_state(add, other, byref(borrowed), one) == INPUT
    assert c.pumice_model_set_state(add, total, byref(c_void_p()), one) == INPUT
    assert c.pumice_model_set_state(add, total, byref(borrowed), one) == OK
    assert c.pumice_model_get_state(twin, other, byref(got), one) == INPUT and got.value is None
    assert c.pumice_model_get_state(twin, total, byref(got), one) == OK
    assert take(c, got).tolist() == [1, 2, 3]
    assert take(c, call(c, read, [], count=1)[1][0]).tolist() == [4, 8, 12]
    c.pumice_tensor_free(borrowed)
    for handle in (add, read, twin):
        c.pumice_model_free(handle)


def test_calls_in_flight_write_into_the_callers_memory(c, model):
    x, rows, total = np.float32([[1, 2, 3], [4, 5, 6]]), np.zeros((2, 3), "f"), np.zeros(3, "f")
    outputs = (c_void_p * 2)(*(tensor(c.pumice_tensor_wrap, y) for y in [rows, total]))
    handles, calls, two, done = list(outputs), [], c_size_t(2), c_int()
    assert c.pumice_model_reset(model) == OK
    for ids, count in [([0, 1], 0), ([0, 7], 2), ([1, 0], 2)]:
        inputs = (c_void_p * 2)(*(tensor(c.pumice_tensor_create, y) for y in [x, np.array(ids)]))
        handles += inputs
        calls.append(c_void_p())
        arguments = model, inputs, two, outputs, c_size_t(count), byref(calls[-1])
        assert c.pumice_model_submit(*arguments) == OK
    assert [c.pumice_call_result(call, None, c_size_t(0)) for call in calls] == [OK, INPUT, OK]
    assert rows.tolist() == x[::-1].tolist() and total.tolist() == [20, 28, 36]
    assert c.pumice_call_done(calls[0], byref(done)) == OK and done.value == 1
    assert c.pumice_call_result(calls[0], outputs, two) == OK
    assert [take(c, c_void_p(y)).tolist() for y in outputs] == [x.tolist(), [10, 14, 18]]

    text = c_char_p()
    assert c.pumice_model_profile(model, inputs, two, 1, byref(text)) == OK
    assert any("aten.index.Tensor" in kernel["operators"] for kernel in json.loads(text.value))
    for call in calls:
        c.pumice_call_free(call)
    for handle in handles:
        c.pumice_tensor_free(c_void_p(handle))


def test_loading_from_memory_with_callbacks_and_otherwise_in_silence(c, capfd):
    contents = export_file(torch.sin, torch.ones(2).double()).read_bytes()
    options, handle, told = c_void_p(), c_void_p(), []
    on_warning = ctypes.CFUNCTYPE(None, c_char_p, c_void_p)(lambda *args: told.append(args))
    cancel = ctypes.CFUNCTYPE(c_int, c_char_p, c_int64, c_int64, c_void_p)(lambda *_: 0)

    def load():
        size = c_size_t(len(contents))
        status = c.pumice_model_load_memory(contents, size, options, byref(handle))
        c.pumice_model_free(handle)
        return status

    assert c.pumice_options_create(byref(options)) == OK
    assert load() == OK and capfd.readouterr() == ("", "")
    assert c.pumice_options_on_warning(options, on_warning, c_void_p(7)) == OK
    assert load() == OK and [(b"float64" in text, user) for text, user in told] == [(True, 7)]
    assert c.pumice_options_on_progress(options, cancel, None) == OK
    assert load() == CANCELLED
    c.pumice_options_free(options)

    contents = (ROOT / "tests/data/counter.pt2").read_bytes()
    assert c.pumice_methods_load_memory(contents, c_size_t(99), None, byref(handle)) == FORMAT
    size = c_size_t(len(contents))
    assert c.pumice_methods_load_memory(contents, size, None, byref(handle)) == OK
    c.pumice_methods_free(handle)


def test_the_devices_are_those_of_the_command(c):
    class Device(ctypes.Structure):
        _fields_ = (
            ("index", c_int),
            *((name, c_char_p) for name in ["name", "kind", "driver", "vulkan_version"]),
            ("memory_bytes", c_int64),
            ("tier", c_char_p),
        )

    listed = json.loads(subprocess.check_output(["pumice", "devices", "--json"]))
    count, info = c_size_t(), Device()
    assert c.pumice_device_count(byref(count)) == OK and count.value == len(listed)
    assert c.pumice_device_describe(c_size_t(0), byref(info)) == OK
    for name in ["name", "kind", "driver", "tier"]:
        assert getattr(info, name).decode() == listed[0][name]
    assert c.pumice_device_describe(count, byref(info)) == INPUT


def test_a_failure_has_a_status_and_a_text_and_returns_no_handle(c, model):
    def fails(status, expected, cause):
        assert status == expected and cause in c.pumice_last_error().decode()

    handle, shape, one = c_void_p(1), (c_int64 * 1)(-2), c_size_t(1)
    fails(c.pumice_model_load(b"absent.pt2", None, byref(handle)), FORMAT, "absent.pt2")
    assert handle.value is None
    random = bytes(export_file(torch.poisson, torch.rand(2)))
    fails(c.pumice_model_load(random, None, byref(handle)), UNSUPPORTED, "poisson")
    fails(c.pumice_model_load(None, None, byref(handle)), INPUT, "'path' is NULL")
    fails(c.pumice_model_load(random, None, None), INPUT, "'model' is NULL")
    fails(c.pumice_options_set(None, b"tier", b"auto"), INPUT, "'options' is NULL")
    fails(c.pumice_tensor_create(FLOAT32, one, shape, None, byref(handle)), INPUT, "[-2]")
    fails(c.pumice_tensor_create(FLOAT32, one, None, None, byref(handle)), INPUT, "'shape'")
    fails(c.pumice_tensor_create(12, c_size_t(0), None, None, byref(handle)), INPUT, "12")
    fails(c.pumice_model_input(model, c_size_t(2), byref(Info())), INPUT, "no input 2")

    x = tensor(c.pumice_tensor_create, np.zeros((2, 3), np.float32))
    ids = tensor(c.pumice_tensor_create, np.array([0, 7]))
    for inputs, cause in [([x], "takes 2"), ([x, None], "input 1 is NULL"), ([x, ids], "index")]:
        status, outputs = call(c, model, inputs)
        fails(status, INPUT, cause)
        assert [output.value for output in outputs] == [None, None]
    for free in [c.pumice_tensor_free, c.pumice_model_free, c.pumice_options_free]:
        free(None)

    elsewhere = []
    thread = threading.Thread(target=lambda: elsewhere.append(c.pumice_last_error()))
    thread.start()
    thread.join()
    assert elsewhere == [b""]
