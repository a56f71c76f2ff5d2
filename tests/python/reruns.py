"""Runs tests again in a process of their own, on another driver or with other options."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
OPERATORS = """
    bits complex detection elementwise fft indexing layers layouts linalg lowering movement op_db
    order random_numbers reductions resample
"""


def run_again(*selection, **environment):
    command = [sys.executable, "-m", "pytest", "-q", *selection]
    subprocess.run(command, cwd=HERE, env=os.environ | environment, check=True)


def run_operators_again(**environment):
    files = [next(HERE.glob(f"*/test_{family}.py")) for family in OPERATORS.split()]
    run_again(*files, "-m", "not slow", **environment)
