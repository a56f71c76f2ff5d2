"""The readers under libFuzzer with ASan and UBSan, and the runtime under ThreadSanitizer."""

import os
import re
import resource

import pytest

from builds import build, run
from tests.fuzz import run as fuzzers

pytestmark = pytest.mark.skipif(not fuzzers.CLANGS, reason="it needs the environment of ./dev")


def test_a_short_seeded_run_of_each_fuzzer(tmp_path):
    fuzzers.build()
    counts = {"arrays": 1500, "pt2": 200, "pte": 2000, "sizes": 600, "tokenizer": 300}
    for target, runs in counts.items():
        flags = ["-seed=1", f"-runs={runs}"]
        done = fuzzers.fuzz(target, tmp_path / target, flags, capture_output=True)
        report = done.stderr.decode(errors="replace")
        assert done.returncode == 0, report[-5000:]
        # Mutations get past the first checks.
        assert int(re.search(r"new_units_added: +(\d+)", report)[1]) > 20

    # The memory that a fuzzer is held to is its own, however large this process has been.
    ours = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    idle = fuzzers.fuzz("sizes", tmp_path / "idle", ["-runs=0"], capture_output=True)
    assert int(re.search(rb"peak_rss_mb: +(\d+)", idle.stderr)[1]) < ours


@pytest.mark.slow
def test_threads_under_thread_sanitizer(tmp_path):
    flags = "-DCMAKE_CXX_FLAGS=-fsanitize=thread -g1", "-DCMAKE_BUILD_TYPE=Debug"
    folder = build("tsan", *flags, "-DCMAKE_CXX_FLAGS_DEBUG=", target="pumice_thread_tests")
    # The driver and glslang are not instrumented, so it cannot see how they synchronise.
    settings = {"TSAN_OPTIONS": "ignore_noninstrumented_modules=1", "PUMICE_VALIDATE": "0"}
    # The second run finds the cache that the first one's threads filled.
    for _ in range(2):
        environment = os.environ | settings | {"PUMICE_CACHE_DIR": str(tmp_path)}
        report = run(folder / "bin/pumice_thread_tests", env=environment)
        assert "PASSED" in report and "ThreadSanitizer" not in report
