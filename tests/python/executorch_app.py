"""Runs .pte files in ExecuTorch's own runtime, with Pumice as its Vulkan backend."""

import os
import struct
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch

import pumice
from harness import assert_same, relative_error

SCALAR_TYPES = {
    0: torch.uint8,
    1: torch.int8,
    3: torch.int32,
    4: torch.int64,
    5: torch.float16,
    6: torch.float32,
    11: torch.bool,
}
CODES = {
    0x10: "NotSupported",
    0x12: "InvalidArgument",
    0x20: "NotFound",
    0x23: "InvalidProgram",
    0x24: "InvalidExternalData",
}


class ExecuTorchError(Exception):
    pass


def _end(process):
    process.communicate()
    assert process.returncode == 0


class App:
    """A process of tests/executorch/app.cpp, which is called as a model is."""

    def __init__(self, program, path, method="forward"):
        # An installed Pumice looks for the Vulkan loader where the system has its libraries.
        environment = os.environ | {"LD_LIBRARY_PATH": f"{sys.prefix}/lib"}
        self.process = subprocess.Popen(
            [program, path, method], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )
        weakref.finalize(self, _end, self.process)
        self._check()

    def __call__(self, *tensors):
        codes = {dtype: code for code, dtype in SCALAR_TYPES.items()}
        self._send(len(tensors))
        for x in tensors:
            self._send(codes[x.dtype], x.dim(), *x.shape)
            self.process.stdin.write(x.detach().numpy().tobytes())
        self.process.stdin.flush()
        self._check()
        outputs = tuple(self._tensor() for _ in range(self._number()))
        return outputs[0] if len(outputs) == 1 else outputs

    def _send(self, *numbers):
        self.process.stdin.write(struct.pack(f"{len(numbers)}q", *numbers))

    def _number(self):
        return struct.unpack("q", self.process.stdout.read(8))[0]

    def _check(self):
        if code := self._number():
            raise ExecuTorchError(CODES.get(code, hex(code)))

    def _tensor(self):
        dtype = SCALAR_TYPES[self._number()]
        x = torch.empty([self._number() for _ in range(self._number())], dtype=dtype)
        self.process.stdout.readinto(x.numpy().data.cast("B"))
        return x


class Twin:
    """A model each of whose calls must also succeed or fail in an `App`, with the same results."""

    def __init__(self, model, app):
        self.model, self.app = model, app

    def __getattr__(self, name):
        return getattr(self.model, name)

    def __call__(self, *inputs):
        try:
            result = self.model(*inputs)
        except pumice.InputError:
            with pytest.raises(ExecuTorchError, match=r"InvalidArgument|NotSupported"):
                self.app(*inputs)
            raise
        theirs = self.app(*inputs)
        is_half = "'float16'" in str(self.model.describe())
        pairs = zip(theirs, result, strict=True) if type(result) is tuple else [(theirs, result)]
        for out, ref in pairs:
            if ref.is_floating_point():
                assert (out.dtype, out.shape) == (ref.dtype, ref.shape)
                assert relative_error(out, ref) <= (2e-2 if is_half else 1e-4)
            else:
                assert_same(out, ref)
        # The test holds these to PyTorch.
        return theirs


def with_twins(load, program):
    """`pumice.load`, but a file that has a Vulkan delegate also runs in ExecuTorch."""

    def load_twins(path, **options):
        model = load(path, **options)
        if b"VulkanBackend" not in Path(path).read_bytes():
            return model
        return Twin(model, App(program, path, options.get("method", "forward")))

    return load_twins
