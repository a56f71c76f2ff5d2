"""The `pumice` command of a wheel, which hands over to the program beside this file."""

import os
import signal
import subprocess
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "pumice"
    if sys.platform == "win32":
        # Ctrl-C reaches the program too, and what it means is for that to say.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call([program, *sys.argv[1:]]))
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["pumice", *sys.argv[1:]])
