"""Compiled kernels are cached on disk. A hit needs no compiler, and an entry that is in any doubt is a miss."""

import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tiledist
import tiledist_kernels
from tiledist_kernels import cache

KNN_SCRIPT = """
    import sys, tiledist as td, tiledist_kernels

    assert "copy" in tiledist_kernels.__file__
    print(td.knn([[0.0], [2.0]], k=1, metric="half_sqeuclidean", device="cpu").distances[0, 0], "numba" in sys.modules)
"""

TWO_KERNELS_SCRIPT = """
    import sys
    from tiledist_kernels.cpu.jit import types
    from tiledist_kernels.cpu.jit.compiling import callback, kernel

    add = kernel(types.int64(types.int64))(lambda value: value + 1)
    multiply = callback()(lambda value: value * 3)
    print(add(5), multiply.ctypes(5), "numba" in sys.modules)
"""
MISS, HIT = "6 15 True", "6 15 False"

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs FIFOs and resource limits")


@pytest.fixture
def install_directory(tmp_path):
    """Return the directory of a private copy of both packages."""
    for package in (tiledist, tiledist_kernels):
        package_directory = Path(package.__file__).parent
        shutil.copytree(
            package_directory, tmp_path / "copy" / package_directory.name, ignore=shutil.ignore_patterns("__pycache__")
        )
    return tmp_path / "copy"


@pytest.fixture
def run_kernels(run_python, tmp_path):
    """Return a function that runs `TWO_KERNELS_SCRIPT`, after a `prefix`, with a cache in `tmp_path / "tiledist"`."""
    return lambda prefix="", **environment: run_python(
        prefix + TWO_KERNELS_SCRIPT, NUMBA_CACHE_DIR=tmp_path, **environment
    )


def test_kernel_cache_is_invalidated_when_a_formula_changes(run_python, install_directory, tmp_path):
    def run_script():
        return run_python(KNN_SCRIPT, PYTHONPATH=install_directory, NUMBA_CACHE_DIR=tmp_path / "cache").split()

    assert run_script() == ["2.0", "True"]
    assert run_script() == ["2.0", "False"]
    module_path = install_directory / "tiledist_kernels" / "measures" / "dense" / "differences.py"
    module_path.write_text(module_path.read_text().replace('"half_sqeuclidean", 0.5', '"half_sqeuclidean", 0.25'))
    assert run_script() == ["1.0", "True"]


def test_unwritable_directories_fall_back_to_the_user_cache_and_then_to_none(run_python, install_directory, tmp_path):
    # A file at a directory's path blocks writes even for root, unlike permissions.
    blocked = tmp_path / "blocked"
    for path in (blocked, *(package.with_name("__pycache__") for package in install_directory.rglob("__init__.py"))):
        path.touch()
    environment = {"PYTHONPATH": install_directory, "NUMBA_CACHE_DIR": blocked / "below"}
    for user_directory, expected in ((blocked / "below", MISS), (tmp_path / "user", MISS), (tmp_path / "user", HIT)):
        assert run_python(TWO_KERNELS_SCRIPT, XDG_CACHE_HOME=user_directory, **environment) == expected


def test_damaged_and_swapped_entries_are_recompiled_and_replaced(run_kernels, tmp_path):
    assert run_kernels() == MISS
    paths = sorted((tmp_path / "tiledist").iterdir())
    contents = [path.read_bytes() for path in paths]
    for damaged in ([content[:-1] for content in contents], contents[1:] + contents[:1]):
        for path, content in zip(paths, damaged, strict=True):
            path.write_bytes(content)
        assert (run_kernels(), run_kernels()) == (MISS, HIT)


def test_every_truncation_and_bit_flip_of_an_entry_is_a_miss(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "_find_directories", lambda: [str(tmp_path)])
    cache.write_entry("entry", content := np.random.default_rng(0).bytes(40))
    assert cache.read_entry("entry") == content
    stored = (tmp_path / "entry").read_bytes()
    flipped = [(int.from_bytes(stored) ^ 1 << bit).to_bytes(len(stored)) for bit in range(8 * len(stored))]
    for damaged in (*flipped, *(stored[:length] for length in range(len(stored))), stored + b"\0"):
        (tmp_path / "entry").write_bytes(damaged)
        assert cache.read_entry("entry") is None


@posix_only
@pytest.mark.parametrize("create_path", [os.mkdir, getattr(os, "mkfifo", None)])
def test_entry_that_is_not_a_regular_file_is_a_miss(monkeypatch, tmp_path, create_path):
    monkeypatch.setattr(cache, "_find_directories", lambda: [str(tmp_path)])
    create_path(tmp_path / "entry")
    assert cache.read_entry("entry") is None
    cache.write_entry("entry", b"content")
    assert os.listdir(tmp_path) == ["entry"]


def test_entry_for_another_processor_is_not_loaded(run_kernels):
    assert run_kernels(NUMBA_CPU_NAME="generic") == MISS
    assert (run_kernels(), run_kernels(), run_kernels(NUMBA_CPU_NAME="generic")) == (MISS, HIT, HIT)


@posix_only
def test_full_disk_leaves_no_partial_entry(run_kernels, tmp_path):
    assert run_kernels("\n    import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))") == MISS
    assert not os.listdir(tmp_path / "tiledist")


def test_concurrent_processes_fill_one_cache(run_kernels, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: run_kernels(), range(3))) <= {MISS, HIT}
    assert run_kernels() == HIT
    assert not list((tmp_path / "tiledist").glob("*.tmp"))


SEARCHES_SCRIPT = """
    import hashlib, sys
    import numpy as np, tiledist as td
    from tiledist.runtime.context import RunContext

    rows, digest = np.random.default_rng(0).random((300, 5), np.float32), hashlib.sha256()
    for result in (
        *(td.knn(rows, k=3, device="cpu", context=RunContext(strategy=name))[0] for name in ("screen", "tree")),
        td.pdist(rows > 0.5, "jaccard", device="cpu"),
        td.pdist(["kitten", "sitting"], "levenshtein", device="cpu"),
    ):
        digest.update(result.tobytes())
    print(digest.hexdigest(), *sorted({"numba", "llvmlite"} & sys.modules.keys()))
"""


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="others have only LLVM's linker")
def test_both_linkers_give_the_same_results_without_numba(run_python):
    expected = run_python(SEARCHES_SCRIPT).split()[0]
    assert run_python(SEARCHES_SCRIPT) == expected
    prefix = "\n    from tiledist_kernels.cpu.jit import loading; loading._map_executable = lambda *_: None"
    assert run_python(prefix + SEARCHES_SCRIPT) == f"{expected} llvmlite"


def test_sigint_while_the_compiler_loads_is_raised_and_leaves_it_usable(run_kernels):
    prefix = """
    import signal, sys
    from tiledist_kernels.cpu.jit.compiling import callback

    class InterruptingFinder:
        def find_spec(self, name, *_):
            if name == "numba.core.registry":
                sys.meta_path.remove(self)
                signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.meta_path.insert(0, InterruptingFinder())
    try:
        callback()(lambda value: value)
    except KeyboardInterrupt:
        print(signal.getsignal(signal.SIGINT).__name__)
    """
    assert run_kernels(prefix) == f"default_int_handler\n{MISS}"


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM"])
def test_signal_during_compilation_is_raised_and_leaves_llvm_intact(run_kernels, signal_name):
    """The signal arrives whenever LLVM has taken or freed an object, before llvmlite has recorded that."""
    prefix = f"""
    import signal
    from llvmlite.binding.ffi import ObjectRef
    from tiledist_kernels.cpu.jit.compiling import _import_compiler, callback

    _import_compiler()
    detach, ObjectRef.detach = ObjectRef.detach, lambda self: (signal.raise_signal(signal.{signal_name}), detach(self))
    signal.signal(signal.{signal_name}, signal.default_int_handler)
    try:
        callback()(lambda value: value)
    except KeyboardInterrupt:
        ObjectRef.detach = detach
        print("interrupted")
    """
    assert run_kernels(prefix) == f"interrupted\n{MISS}"
