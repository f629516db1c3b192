"""The library in a host application: global state, threads, fork and signals."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tests.oracles import METRICS, sample_rows

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def test_neither_import_nor_use_loads_optional_libraries_or_changes_settings(run_python):
    run_python("""
        import os, signal, sys, warnings
        import numpy as np

        def get_settings():
            return dict(os.environ), np.geterr(), np.get_printoptions(), signal.getsignal(signal.SIGINT), sys.excepthook

        before = get_settings()
        import tiledist as td
        assert not {"dask", "cupy", "pandas", "sklearn", "torch", "numba"} & sys.modules.keys()
        import numba, scipy.linalg  # Their own imports add warning filters.
        filters = list(warnings.filters)
        td.knn(np.random.default_rng(0).random((3000, 9)), k=2, device="cpu")
        assert not {"dask", "cupy", "pandas", "sklearn", "torch"} & sys.modules.keys()
        assert get_settings() == before and warnings.filters == filters
        assert np.float64(5e-324) * 2 > 0  # Subnormal numbers are not flushed.
    """)


@pytest.mark.parametrize("metric", METRICS)
def test_result_is_invariant_to_numpy_error_settings(metric):
    rows = sample_rows(metric, 12, 3) * [1e-200, 1, 1e200]
    rows[0] *= 1e-100
    params = {"w": [1e-300, 1, 1e300]} if "w" in METRICS[metric].parameters else {}
    with warnings.catch_warnings(action="ignore", category=td.TiledistWarning):
        expected = td.pdist(rows, metric, **params)
        with np.errstate(all="raise"):
            assert_array_equal(td.pdist(rows, metric, **params), expected)


def test_index_is_thread_safe():
    rows = sample_rows("cosine", 1500, 24, np.float32)
    index = td.Index(rows, "cosine")
    calls = [lambda: index.knn(k=5)[1], lambda: index.radius(rows, r=0.5)[1], lambda: td.pdist(rows, threads=3)]
    expected = [call() for call in calls]
    with ThreadPoolExecutor(6) as pool:
        for actual, expected_result in zip(pool.map(lambda call: call(), calls * 6), expected * 6, strict=True):
            assert_array_equal(actual, expected_result)


def test_concurrent_first_calls_are_thread_safe(run_python):
    run_python("""
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, tiledist as td

        rows = np.random.default_rng(0).random((900, 9))
        results = list(ThreadPoolExecutor(6).map(lambda _: td.knn(rows, k=3), range(12)))
        assert all(np.array_equal(result, results[0]) for result in results)
    """)


@posix_only
def test_index_is_usable_in_a_forked_child(run_python):
    run_python("""
        import multiprocessing, numpy as np, tiledist as td

        rows = np.random.default_rng(0).random((2000, 9))
        index = td.Index(rows, device="cpu", threads=2)
        expected = index.knn(rows, k=3)

        def check_results(_):
            return np.array_equal(index.knn(rows, k=3), expected) and td.pdist(rows, device="cpu", threads=2).any()

        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert all(pool.map_async(check_results, range(4)).get(120))
    """)


@posix_only
def test_fork_during_compilation_does_not_deadlock(run_python):
    status = run_python("""
        import os, signal, threading, time
        import numpy as np, tiledist as td
        from numba.core.compiler_lock import global_compiler_lock

        def compile_slowly():
            with global_compiler_lock:
                compiling.set()
                time.sleep(0.5)

        td.pdist(np.eye(3), device="cpu")
        compiling = threading.Event()
        threading.Thread(target=compile_slowly).start()
        compiling.wait()
        if not (child := os.fork()):
            signal.alarm(120)
            td.pdist(np.eye(3), "canberra", device="cpu")
            os._exit(0)
        print(os.waitpid(child, 0)[1])
    """)
    assert status == "0"


@posix_only
def test_sigint_interrupts_long_searches_and_later_calls_succeed(run_python):
    """The latency is CPU time, which does not depend on the load. It excludes compilation, which defers signals."""
    latencies = run_python("""
        import os, signal, threading, time
        import numpy as np, tiledist as td

        signal.signal(signal.SIGINT, signal.default_int_handler)
        rows = np.random.default_rng(0).random((60_000, 200))
        options = {"device": "cpu", "threads": 2}
        for search in (
            lambda rows, **more: td.knn(rows, k=3, **options, **more),
            lambda rows, **more: td.radius(rows, rows, r=0.01, metric="jensenshannon", **options, **more),
            # Every pair underflows.
            lambda rows, **more: td.knn(rows * 1e-300, k=3, metric="minkowski", p=3.2, **options, **more),
        ):
            expected, sent = search(rows[:9]), []
            interrupt = lambda: (sent.append(time.process_time()), os.kill(os.getpid(), signal.SIGINT))
            timer = threading.Timer(0.2, interrupt)
            try:
                search(rows, progress=lambda done, total: done and timer.ident is None and timer.start())
            except KeyboardInterrupt:
                time.sleep(0.1)  # Any work that continues in the background is counted.
                print((time.process_time() - sent[0]) / 2)
            assert np.array_equal(search(rows[:9])[1], expected[1])
    """).split()
    assert len(latencies) == 3 and max(map(float, latencies)) < 1, latencies


def test_exception_in_the_progress_callback_cancels_the_call():
    def cancel(done, total):
        raise LookupError(done < total)

    with pytest.raises(LookupError, match="True"):
        td.pdist(sample_rows("euclidean", 3000, 4), progress=cancel, memory="100kB", threads=1)
