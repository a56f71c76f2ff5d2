"""Pumice inside a process: signals, threads, forks, exit and memory. No child imports torch."""

import os
import subprocess
import sys
import textwrap

import pytest
import torch
from torch.export import Dim

from long_models import repeated

PROLOGUE = """
import os, signal, sys, threading, time
import numpy as np, pumice
model = pumice.load(sys.argv[1])
def press_ctrl_c_soon():
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
def works(size):
    x = np.eye(size, dtype="f")
    return np.array_equal(model(x), x)
"""


def powers(folder, count):
    size = Dim("size", max=4096)
    shapes = ({0: size, 1: size},)
    return repeated(lambda x: x @ x, torch.eye(4), count, folder.mktemp("m") / "m.pt2", shapes)


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """At size 640 a call takes a software device minutes."""
    return powers(tmp_path_factory, 400)


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    return powers(tmp_path_factory, 2)


def output_of(script, path):
    command = [sys.executable, "-W", "ignore", "-c", PROLOGUE + textwrap.dedent(script), path]
    # The validation layer keeps memory of its own, and takes longer than these calls.
    environment = os.environ | {"PUMICE_VALIDATE": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_ctrl_c_ends_a_call_and_the_model_goes_on(long):
    script = """
        works(4)
        press_ctrl_c_soon()
        threading.Timer(0.1, lambda: model.stats).start()
        try:
            while True:
                works(640)
        except KeyboardInterrupt:
            print("interrupted", works(4))
    """
    assert output_of(script, long) == ["interrupted", "True"]


def test_ctrl_c_ends_the_wait_for_a_result_and_the_call_goes_on(long):
    script = """
        x = np.eye(112, dtype="f")
        call = model.submit(x)
        press_ctrl_c_soon()
        try:
            while call.result() is not None:
                call = model.submit(x)
        except KeyboardInterrupt:
            print("interrupted", np.array_equal(call.result(), x))
    """
    assert output_of(script, long) == ["interrupted", "True"]


def test_ctrl_c_ends_the_wait_for_another_threads_call(long):
    script = """
        works(4)
        threading.Thread(target=works, args=(640,), daemon=True).start()
        time.sleep(0.2)
        press_ctrl_c_soon()
        try:
            while True:
                model.stats
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert output_of(script, long) == ["interrupted"]


def test_a_call_outlives_a_handler_that_raises_nothing(long):
    script = """
        signals = []
        signal.signal(signal.SIGINT, lambda *_: signals.append(model.stats))
        works(4)
        press_ctrl_c_soon()
        while not signals:
            assert works(96)
        print(len(signals))
    """
    assert output_of(script, long) == ["1"]


def test_other_threads_run_during_a_call_and_exit_does_not_wait_for_it(long):
    script = """
        def call_for_ever():
            while True:
                works(640)
        for _ in range(2):
            threading.Thread(target=call_for_ever, daemon=True).start()
        time.sleep(0.5)
        print("leaving")
    """
    assert output_of(script, long) == ["leaving"]


def test_exit_while_daemon_threads_come_and_go(short):
    script = """
        def for_ever(action):
            while True:
                action()
        for action in [lambda: works(4), lambda: pumice.load(sys.argv[1])]:
            threading.Thread(target=for_ever, args=(action,), daemon=True).start()
        time.sleep(0.3)
        print("leaving")
    """
    assert output_of(script, short) == ["leaving"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_is_refused_and_the_parent_goes_on(short):
    script = """
        works(4)
        if os.fork() == 0:
            for action in [lambda: works(3), lambda: pumice.load(sys.argv[1])]:
                try:
                    action()
                except pumice.DeviceError as error:
                    print("spawn" in str(error))
        else:
            print(os.wait()[1], works(4))
    """
    assert output_of(script, short) == ["True", "True", "0", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_forked_during_a_call_does_not_wait_for_it(long):
    script = """
        works(4)
        threading.Thread(target=works, args=(640,), daemon=True).start()
        time.sleep(0.2)
        if os.fork() == 0:
            try:
                model.stats
            except pumice.DeviceError as error:
                print("spawn" in str(error))
        else:
            print(os.wait()[1])
    """
    assert output_of(script, long) == ["True", "0"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    ("action", "count"),
    [
        ("works(2 + i % 9), model(pumice.tensor(np.eye(3, dtype='f'))).numpy()", 10_000),
        ("pumice.load(sys.argv[1])(np.eye(3, dtype='f'))", 200),
    ],
    ids=["calls", "loads"],
)
def test_memory_stays_flat(short, action, count):
    script = f"""
        def resident_after(count):
            for i in range(count):
                {action}
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        settled = resident_after({count // 10})
        print(resident_after({count}) - settled)
    """
    (growth,) = output_of(script, short)
    print(f"{growth} bytes more")
    assert int(growth) < 1 << 20
