"""Behavior that needs a subprocess to test: imports, pipes and signals."""

import signal
import subprocess
import sys
import time
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tiledist.sources.memory_maps import lease_pages

IRIS = Path(__file__).parents[2] / "examples" / "iris.csv"
COMMAND = [sys.executable, "-m", "tiledist"]

ALL_FORMATS_SCRIPT = """
import sys
from tiledist.cli.app import run_cli

for source in "a.csv", "wide.parquet", "list.parquet":
    for output in "out.csv", "out.parquet", "out.npz":
        assert run_cli(["knn", source, "--id", "name", "-k", "1", "-o", output]) == 0
assert run_cli(["pairwise", "a.csv", "--id", "name"]) == 0
assert "pandas" not in sys.modules
"""


def test_pandas_is_never_imported(tmp_path):
    (tmp_path / "a.csv").write_text("name;kind;x;y\n=a;u;1,5;NA\n;;;\nb;v;2;3\nc;v;4;1\nTotal;;7,5;4\n")
    pd.DataFrame({"name": [7, 9], "x": [1, 2], "y": [0.5, None]}).to_parquet(tmp_path / "wide.parquet")
    pd.DataFrame({"name": ["a", "b"], "v": [[1.0, None], [2.0, 3.0]]}).to_parquet(tmp_path / "list.parquet")
    result = subprocess.run([sys.executable, "-c", ALL_FORMATS_SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


INTERRUPT_ON_IMPORT_SCRIPT = """
import os, runpy, signal, sys

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, details: event == "import" and details[0] == "numpy" and os.kill(os.getpid(), 2))
runpy.run_module("tiledist", run_name="__main__")
"""


def test_sigint_during_startup_imports_exits_silently():
    result = subprocess.run(
        [sys.executable, "-c", INTERRUPT_ON_IMPORT_SCRIPT, "metrics"], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (130, "")


def test_broken_pipe_exits_silently():
    arguments = [*COMMAND, "pairwise", "-", "--quiet"]
    pipe = subprocess.PIPE
    with (
        IRIS.open("rb") as input_file,
        subprocess.Popen(arguments, stdin=input_file, stdout=pipe, stderr=pipe) as process,
    ):
        assert process.stdout.readline().startswith(b",0,1,2,")
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


def test_redirected_input_is_not_overwritten(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("1,2\n")
    with path.open("rb") as input_file:
        result = subprocess.run(
            [*COMMAND, "pairwise", "-", "-o", path], stdin=input_file, capture_output=True, text=True
        )
    assert (result.returncode, path.read_text()) == (1, "1,2\n")
    assert "also an input" in result.stderr


@contextmanager
def start_writing(directory):
    """Yield a process that has started to write a large out.csv."""
    np.save(directory / "a.npy", np.random.default_rng(0).normal(size=(4000, 2)))
    (directory / "out.csv").write_text("previous")
    arguments = [*COMMAND, "pairwise", "a.npy", "--quiet", "-o", "out.csv"]
    # Background jobs ignore SIGINT, nohup ignores SIGHUP, and children inherit that.
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGHUP)}
    with subprocess.Popen(arguments, cwd=directory, stderr=subprocess.PIPE) as process:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        while process.poll() is None and not any(get_file_size(path) for path in directory.glob(".*.part")):
            time.sleep(0.01)
        yield process


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_during_write_exits_silently_and_removes_temporary_file(tmp_path, signal_number):
    with start_writing(tmp_path) as process:
        process.send_signal(signal_number)
        assert process.stderr.read() == b""
    assert process.returncode == 128 + signal_number
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npy", "out.csv"]
    assert (tmp_path / "out.csv").read_text() == "previous"


def test_next_run_removes_the_temporary_file_of_a_killed_run_but_not_of_a_running_one(tmp_path, tiledist):
    with start_writing(tmp_path) as process:
        process.send_signal(signal.SIGSTOP)
        try:
            assert tiledist("knn", IRIS, "-k", 1, "-o", "out.csv").status == 0 and list(tmp_path.glob(".*.part"))
        finally:
            process.kill()
    assert tiledist("knn", IRIS, "-k", 1, "-o", "out.csv").status == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.npy", "out.csv"]


KILL_BETWEEN_RENAMES_SCRIPT = """
import os, pathlib
from tiledist.formats.output.publishing import replace_outputs

pathlib.Path.replace = lambda *_: os._exit(9)
replace_outputs([(pathlib.Path("new"), pathlib.Path("out.zarr").absolute())])
"""


def test_next_run_restores_a_directory_whose_replacement_was_killed(tmp_path, tiledist):
    assert tiledist("pairwise", IRIS, "-o", "out.zarr").status == 0
    subprocess.run([sys.executable, "-c", KILL_BETWEEN_RENAMES_SCRIPT])
    assert tiledist("knn", IRIS, "-k", 1, "-o", "other.csv").status == 0 and not Path("out.zarr").exists()
    assert tiledist("pairwise", IRIS, "-o", "out.zarr", "--dry-run").status == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other.csv", "out.zarr"]


SIGNAL_IN_FINALIZER_SCRIPT = """
import signal, time
import tiledist.cli, tiledist.cli.app

class Resource:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def run_job(_):
    signal.raise_signal(signal.SIGHUP)
    Resource()
    for _ in range(3000):
        time.sleep(0.01)

signal.signal(signal.SIGHUP, signal.SIG_IGN)
tiledist.cli.app.run_cli = run_job
tiledist.cli.main()
"""


def test_signal_in_a_finalizer_stops_the_command_and_an_ignored_one_does_not():
    result = subprocess.run([sys.executable, "-c", SIGNAL_IN_FINALIZER_SCRIPT], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (143, "")


def test_releasing_mapped_pages_runs_no_bytecode_in_which_a_signal_could_be_lost(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(9))
    view, events = lease_pages(np.load(tmp_path / "a.npy", "r")), []
    lease = weakref.ref(view.base)
    sys.setprofile(lambda _, event, __: events.append(event))
    del view
    sys.setprofile(None)
    assert lease() is None and "call" not in events


def get_file_size(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
