"""Running tests in a process whose GPU is the simulator, or runs PTX on the CPU."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def _run_pytest(arguments, environment):
    """Run pytest, and assert that at least one test passes and that none fails or is skipped."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout.splitlines()[-1], result.stdout


def run_in_simulator(*pytest_arguments):
    """Run pytest in a process where device="cuda" is the simulator."""
    _run_pytest(pytest_arguments, {"NUMBA_ENABLE_CUDASIM": "1"})


def run_as_ptx(*pytest_arguments):
    """Run pytest in a process where device="cuda" runs each kernel's PTX on the CPU."""
    _run_pytest(["-p", "tests.cuda.ptx.plugin", *pytest_arguments], {})
