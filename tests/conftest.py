import os
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from tiledist.engine import search
from tiledist.engine.planning import block_sizes
from tiledist.engine.tree_search import TreeSearch
from tiledist.runtime import options
from tiledist.runtime.context import RunContext

pytest.register_assert_rewrite("tests.oracles")


def pytest_configure():
    block_sizes.MIN_TASK_FRACTION /= 8  # Small inputs are then split into several threads' tasks.
    if os.environ.get("NUMBA_ENABLE_CUDASIM") == "1":
        from tests.cuda.fakes import make_simulator_strict

        make_simulator_strict()


@pytest.fixture
def run_python():
    """Return a function that runs code in a new interpreter, with extra environment variables, and returns stdout."""

    def run_code(code, **environment):
        process = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            env=os.environ | {name: str(value) for name, value in environment.items()},
            cwd=Path(__file__).parents[1],
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    return run_code


@pytest.fixture
def tree_counts(monkeypatch):
    """Return a counter of the k-d trees that are built ("trees"), and of the queries that traverse one ("queries")."""
    counts = Counter()

    def build_tree(*arguments, build_tree=search.build_tree):
        result = build_tree(*arguments)
        counts.update(["trees"] * (result is not None))
        return result

    def traverse(self, *arguments, traverse=TreeSearch.traverse):
        counts["queries"] += len(self._queries.rows)
        traverse(self, *arguments)

    monkeypatch.setattr(search, "build_tree", build_tree)
    monkeypatch.setattr(TreeSearch, "traverse", traverse)
    return counts


@pytest.fixture
def force_strategy(monkeypatch):
    """Return a function that forces a strategy on every later call of the test that has no `context` of its own."""

    def set_default_strategy(strategy):
        monkeypatch.setattr(options, "DEFAULT_CONTEXT", context := RunContext(strategy=strategy))
        monkeypatch.setattr(options, "_DEFAULTS", options._DEFAULTS._replace(context=context))

    return set_default_strategy


@pytest.fixture
def forced_tree(force_strategy):
    force_strategy("tree")


@pytest.fixture
def forced_screen(force_strategy):
    force_strategy("screen")
