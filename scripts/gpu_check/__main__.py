"""Run each step in a separate process, and rewrite the report after each."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from .steps import STEPS, Step

ROOT = Path(__file__).parents[2]
_TIMEOUT_SECONDS = 470
_GRACE_SECONDS = 4
_TAIL_LINES = 40


def run_step(step: Step, timeout: float, output_directory: Path, environment: dict[str, str]) -> dict[str, Any]:
    """Run a step with its output in a log file, and return its entry of the report."""
    log, start = output_directory / f"{step.name}.log", time.monotonic()
    with log.open("w") as stream:
        command = [sys.executable, "-u", *step.arguments]
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=stream, stderr=subprocess.STDOUT, start_new_session=True
        )
        try:
            outcome = "failed" if process.wait(timeout) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
            os.killpg(process.pid, signal.SIGINT)  # pytest then prints its failures so far, and Python a traceback.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    return {
        "step": step.name,
        "outcome": outcome,
        "seconds": round(time.monotonic() - start, 1),
        "tail": log.read_text(errors="replace").splitlines()[-_TAIL_LINES:],
    }


def write_report(output_directory: Path, results: list[dict[str, Any]], is_rehearsal: bool) -> None:
    """Write report.json and report.md."""
    (output_directory / "report.json").write_text(
        json.dumps({"rehearsal": is_rehearsal, "steps": results}, indent=1) + "\n"
    )
    lines = ["# GPU check", ""]
    if is_rehearsal:
        lines += ["A rehearsal in the simulator: no GPU was used, and the times mean nothing.", ""]
    lines += ["| step | outcome | seconds |", "|---|---|---|"]
    lines += [f"| {result['step']} | {result['outcome']} | {result['seconds']} |" for result in results]
    lines += [f"| {step.name} | not run | |" for step in STEPS[len(results) :]]
    for result in results:
        lines += ["", f"## {result['step']}", "", "```", *result["tail"], "```"]
    (output_directory / "report.md").write_text("\n".join(lines) + "\n")


def main() -> int:
    """Return 0 only if every step passed."""
    parser = argparse.ArgumentParser(
        prog="gpu-check", description="Check and time the CUDA back end, within 8 minutes."
    )
    parser.add_argument(
        "--output", type=Path, required=True, metavar="DIR", help="directory for the report and the logs"
    )
    parser.add_argument("--rehearse", action="store_true", help="run the steps in the simulator, on tiny inputs")
    options = parser.parse_args()
    output_directory, deadline = options.output.resolve(), time.monotonic() + _TIMEOUT_SECONDS
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        write_report(output_directory, [], options.rehearse)
    except OSError as error:
        parser.error(f"cannot write a report into {output_directory}: {error.strerror}")
    environment = os.environ | {"TILEDIST_REQUIRE_GPU": "1", "NUMBA_ENABLE_CUDASIM": str(int(options.rehearse))}
    # Warnings are errors in the tests, and other plugins may give one: pytest-benchmark does beside xdist.
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    if not options.rehearse:
        environment.setdefault("TILEDIST_EVERY_VARIANT", "1")
    results: list[dict[str, Any]] = []
    for index, step in enumerate(STEPS):
        # A step may use the time that earlier steps left, but not the time reserved for later steps.
        timeout = deadline - time.monotonic() - sum(later_step.reserved_seconds for later_step in STEPS[index + 1 :])
        results.append(run_step(step, max(timeout, 1), output_directory, environment))
        write_report(output_directory, results, options.rehearse)
        print(f"{step.name}: {results[-1]['outcome']} after {results[-1]['seconds']} s", flush=True)
    print(f"The report is {output_directory / 'report.md'}")
    return int(any(result["outcome"] != "passed" for result in results))


if __name__ == "__main__":
    sys.exit(main())
