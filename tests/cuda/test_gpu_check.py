"""The runner of scripts/gpu-check, on steps that need no GPU."""

import importlib
import json

from tests.cuda.simulation import ROOT


def test_report_is_written_after_a_crash_and_a_timeout(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    runner = importlib.import_module("gpu_check.__main__")
    assert (
        sum(step.reserved_seconds for step in runner.STEPS) <= runner._TIMEOUT_SECONDS < 8 * 60 - runner._GRACE_SECONDS
    )
    programs = {
        "crashes": "import os; print('before the crash'); os._exit(3)",
        "passes": "print('2 figures')",
        "hangs": "import signal, time; signal.signal(signal.SIGINT, signal.default_int_handler); time.sleep(99)",
    }
    monkeypatch.setattr(runner, "STEPS", [runner.Step(name, ("-c", code), 0) for name, code in programs.items()])
    monkeypatch.setattr(runner, "_TIMEOUT_SECONDS", 5)
    monkeypatch.setattr("sys.argv", ["gpu-check", "--output", str(tmp_path / "new")])
    assert runner.main() == 1
    steps = json.loads((tmp_path / "new/report.json").read_text())["steps"]
    assert [step["outcome"] for step in steps] == ["failed", "passed", "ran out of time"]
    assert steps[1]["tail"] == ["2 figures"]
    assert steps[2]["tail"][-1] == "KeyboardInterrupt"
    assert "before the crash" in (tmp_path / "new/report.md").read_text()
