"""The command line."""

import gc
import os
import sys

from tiledist.runtime.signals import set_termination_handler, unwind_on_termination
from tiledist_kernels.cpu.resources import get_usable_core_count


def _exit_immediately(signal_number: int, _: object) -> None:
    """Handle a signal before and after the command: there is nothing to clean up, and an import could discard it."""
    os._exit(128 + signal_number)


def main() -> None:
    """Run the command line, and exit with its status."""
    if sys.stderr is None:
        # With standard error closed, print would write the notes into the result on standard output.
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    set_termination_handler(_exit_immediately)
    # Idle OpenBLAS threads spin for 2^28 cycles after NumPy's import, on the cores that the command needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # Arrow sizes its thread pool by this variable, and knows neither cgroup quotas nor Slurm.
    os.environ.setdefault("OMP_THREAD_LIMIT", str(get_usable_core_count()))
    gc.disable()  # Until `startup.finish_startup`.
    from tiledist.cli.app import run_cli

    try:
        unwind_on_termination()
        status = run_cli(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        status = 128 + getattr(interrupt, "signal_number", 2)
    except BrokenPipeError:
        status = 141
    set_termination_handler(_exit_immediately)
    if status:
        # Python flushes standard output again as it exits, and would report the same failure a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    gc.freeze()  # Otherwise the garbage collector traverses every library's objects several times at exit.
    sys.exit(status)
