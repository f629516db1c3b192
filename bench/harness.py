"""Interleaved timing of implementations, and the comparison of measurements with their targets."""

import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from llvmlite import binding

TimedCall = Callable[[], object]

GEMM_TARGET_RATIO = 0.9 if binding.get_host_cpu_name().startswith("znver") else 0.45
"""The target speed relative to an inexact GEMM. It is lower where additions and FMAs share execution ports."""
_MEASUREMENT_SCRIPT = """
import sys, time
from pathlib import Path
from tiledist.cli.app import run_cli
import dask.local, pyarrow.parquet, tiledist as td
td.knn([[0.0], [1.0]], k=1)
start = time.process_time()
assert not run_cli(sys.argv[1:])
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0], time.process_time() - start)
"""


@dataclass(frozen=True)
class Measurement:
    """One line of the report."""

    label: str
    value: float
    unit: str
    target: float | None = None
    is_upper_bound: bool = False
    detail: str = ""

    @property
    def misses_target(self) -> bool:
        return self.target is not None and (
            self.value > self.target if self.is_upper_bound else self.value < self.target
        )

    def __str__(self) -> str:
        target = "" if self.target is None else f"{'<=' if self.is_upper_bound else '>='} {self.target:g}{self.unit}"
        status = "MISSED" if self.misses_target else "met" if target else ""
        return f"{self.label:58} {self.value:8.2f}{self.unit:4} {target:11} {status:6} {self.detail}"


def _wait_until_idle() -> None:
    """Wait until the process is idle: BLAS and OpenMP threads busy-wait after a call, and would slow the next one."""
    for _ in range(100):
        cpu_start = time.process_time()
        time.sleep(0.005)
        if time.process_time() - cpu_start < 0.001:
            return


def time_once(call: TimedCall) -> tuple[float, object]:
    """Return the seconds that `call` takes in an idle process, and its result."""
    _wait_until_idle()
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def measure_best_times(
    calls: Mapping[str, TimedCall], round_count: int = 5, max_seconds: float = 3.0, repeat_seconds: float = 0.1
) -> dict[str, float]:
    """Return each call's minimum time over `round_count` interleaved rounds.

    A call that has run twice is skipped once its runs after the first exceed `max_seconds`. A short call repeats for
    `repeat_seconds` in each round, so that it is also timed with warm caches and cores.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(round_count):
        for name, call in calls.items():
            if len(times[name]) >= 2 and sum(times[name][1:]) > max_seconds:
                continue
            _wait_until_idle()
            round_start = time.perf_counter()
            while True:
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
                if time.perf_counter() - round_start > repeat_seconds:
                    break
    return {name: min(durations) for name, durations in times.items()}


def format_duration(seconds: float) -> str:
    """Return `seconds` as text, in s or ms."""
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def compute_speedup(label: str, times: Mapping[str, float], target: float | None, *peer_names: str) -> Measurement:
    """Return the speedup of "tiledist" over the fastest of `peer_names`, by default of all other keys of `times`."""
    peer = min(peer_names or times.keys() - {"tiledist"}, key=times.__getitem__)
    detail = f"{format_duration(times['tiledist'])} against {peer} {format_duration(times[peer])}"
    return Measurement(label, times[peer] / times["tiledist"], "x", target, detail=detail)


def measure_speedup(
    label: str, tiledist_call: TimedCall, peers: Mapping[str, TimedCall], target: float | None, round_count: int = 5
) -> Measurement:
    """Time `tiledist_call` and `peers`, and return the speedup over the fastest peer."""
    return compute_speedup(label, measure_best_times({"tiledist": tiledist_call, **peers}, round_count), target)


def measure_command(*arguments: Any) -> tuple[float, float]:
    """Return a command's peak resident megabytes, with imports, and its CPU seconds, without them. Linux only."""
    program = [sys.executable, "-c", _MEASUREMENT_SCRIPT, *map(str, arguments), "--quiet"]
    kilobytes, seconds = subprocess.check_output(program, text=True).split()[-2:]
    return int(kilobytes) * 1.024e-3, float(seconds)


def measure_peak_megabytes(setup: str, statement: str) -> float:
    """Return the peak resident memory that `statement` adds to a new process after `setup`. Linux only."""
    program = f"""
from pathlib import Path
def read_kilobytes(field):
    return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0])
{textwrap.dedent(setup)}
Path("/proc/self/clear_refs").write_text("5")
before = read_kilobytes("VmRSS")
{textwrap.dedent(statement)}
print((read_kilobytes("VmHWM") - before) * 1024 / 1e6)
"""
    return float(subprocess.check_output([sys.executable, "-c", program], text=True).split()[-1])
