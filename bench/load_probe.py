"""Loads a model in a fresh process. Arguments: the file, and the options as JSON."""

import json
import sys
import time
from pathlib import Path

import numpy as np

import pumice


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def main(path: str, options_json: str) -> None:
    options = json.loads(options_json)
    # A resident tensor opens the device and keeps it open.
    opener = pumice.tensor(np.zeros(1, np.float32), options.get("device"))
    idle = peak_bytes()
    start = time.perf_counter()
    model = pumice.load(path, **options)
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "peak_bytes": peak_bytes() - idle}))
    del model, opener


if __name__ == "__main__":
    main(*sys.argv[1:])
