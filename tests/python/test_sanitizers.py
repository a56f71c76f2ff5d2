"""The readers under libFuzzer with ASan and UBSan."""

import re

import pytest

from tests.fuzz import run as fuzzers

pytestmark = pytest.mark.skipif(not fuzzers.CLANGS, reason="it needs the environment of ./dev")


def test_a_short_seeded_run_of_each_fuzzer(tmp_path):
    fuzzers.build()
    for target, runs in {"arrays": 1500, "pt2": 200, "pte": 2000, "sizes": 600}.items():
        flags = ["-seed=1", f"-runs={runs}"]
        done = fuzzers.fuzz(target, tmp_path / target, flags, capture_output=True)
        report = done.stderr.decode(errors="replace")
        assert done.returncode == 0, report[-5000:]
        # Mutations get past the first checks.
        assert int(re.search(r"new_units_added: +(\d+)", report)[1]) > 20
