"""The limits of a node: cgroups, Slurm, resource limits, and RMM's pool on a GPU."""

import os
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from tiledist.runtime.options import validate_options
from tiledist.runtime.retries import run_with_retries
from tiledist_kernels.cpu import resources

GIB = 1 << 30


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Simulate an idle node of 64 cores and 100 GiB. Return a function that writes its cgroup and process files."""
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(resources, "_get_core_quota", lambda: 64)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100 * GIB))

    def write_contents(contents):
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(content))

    return write_contents


@pytest.mark.parametrize(
    ("contents", "expected_gib"),
    [
        ({"job/task/memory.max": "max", "job/task/memory.high": "max"}, 100),
        ({"job/task/memory.max": "max", "job/task/memory.high": 2 * GIB}, 2),
        ({"job/task/memory.max": 8 * GIB, "job/memory.max": 6 * GIB, "job/memory.high": 5 * GIB}, 5),
        ({"job/memory.max": 4 * GIB, "job/memory.stat": f"anon 0\nfile {4 * GIB}\nshmem {3 * GIB}\n"}, 1),
        ({"job/memory.max": 4 * GIB, "job/memory.stat": f"anon {GIB}\nfile {3 * GIB}\nshmem 0\n"}, 3),
        ({"job/memory.high": GIB, "job/memory.stat": f"anon {2 * GIB}\n"}, 0),
    ],
)
def test_free_memory_under_cgroup_v2(write_files, contents, expected_gib):
    write_files({"cgroup": "0::/job/task\n"} | contents)
    assert resources.get_free_memory() == expected_gib * GIB


def test_free_memory_under_cgroup_v1_with_an_invisible_ancestor(write_files):
    stat = f"hierarchical_memory_limit {6 * GIB}\nshmem 0\ntotal_rss {GIB}\ntotal_shmem {3 * GIB}\n"
    write_files({"cgroup": "4:memory:/\n", "memory/memory.limit_in_bytes": 1 << 62, "memory/memory.stat": stat})
    assert resources.get_free_memory() == 2 * GIB


@pytest.mark.parametrize(
    ("variables", "expected_gib", "expected_core_count"),
    [
        ({"MEM_PER_NODE": 8192}, 8, 64),
        ({"MEM_PER_NODE": 0, "CPUS_PER_TASK": "many"}, 102, 64),
        ({"MEM_PER_CPU": 1024, "CPUS_ON_NODE": 8, "CPUS_PER_TASK": 4}, 8, 4),
        ({"MEM_PER_CPU": 1024, "CPUS_PER_TASK": 4}, 4, 4),
        ({"MEM_PER_GPU": 4096, "CPUS_PER_TASK": 128}, 4, 64),
        ({"MEM_PER_GPU": 4096, "GPUS_ON_NODE": 2, "CPUS_ON_NODE": 6}, 8, 6),
        ({"MEM_PER_GPU": 4096, "JOB_GPUS": "0,2,3"}, 12, 64),
    ],
)
def test_slurm_allocation_limits_memory_and_cores(
    write_files, monkeypatch, variables, expected_gib, expected_core_count
):
    write_files({"status": f"RssAnon:\t{1 << 20} kB\nRssFile:\t{9 << 20} kB\nRssShmem:\t{1 << 20} kB\n"})
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert resources.get_free_memory() == (expected_gib - 2) * GIB
    assert resources.get_usable_core_count() == expected_core_count


@pytest.mark.skipif(sys.platform != "linux", reason="the usage is read from /proc")
def test_address_space_limit_bounds_the_free_memory(run_python):
    free_bytes = run_python("""
        import resource, psutil
        from tiledist_kernels.cpu.resources import get_free_memory

        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, -1))
        print(get_free_memory())
    """)
    assert 9e7 < int(free_bytes) < 1.1e8


def test_rmm_allocation_error_is_retried_and_a_host_error_is_not():
    backend, options = SimpleNamespace(get_free_memory=lambda: 1600), validate_options("auto", None, None, None, None)
    error = MemoryError("std::bad_alloc: out_of_memory: CUDA error (failed to allocate 8000 bytes)")
    run = mock.Mock(side_effect=[error, error, "result"])
    assert run_with_retries(backend, options, run) == "result"
    assert [call.args[0].memory for call in run.call_args_list] == [None, 400, 100]
    with pytest.raises(MemoryError, match="Unable"):
        run_with_retries(backend, options, mock.Mock(side_effect=[MemoryError("Unable to allocate 8 TiB"), "result"]))


def test_rmm_pool_counts_as_free_only_if_cupy_allocates_from_it(monkeypatch):
    from tiledist_kernels.cuda.gpu import Gpu

    cupy, rmm, rmm_allocator = mock.MagicMock(), mock.Mock(), object()
    cupy.cuda.Device().compute_capability, cupy.cuda.Device().__enter__().mem_info = "90", (10, 100)
    cupy.get_default_memory_pool.return_value = SimpleNamespace(free_bytes=lambda: 0, get_limit=lambda: 0)
    monkeypatch.setitem(sys.modules, "rmm", rmm)
    monkeypatch.setitem(sys.modules, "rmm.allocators.cupy", SimpleNamespace(rmm_cupy_allocator=rmm_allocator))
    gpu, pool = Gpu(cupy, 0), SimpleNamespace(pool_size=lambda: 80, upstream_mr=object())
    rmm.mr.get_current_device_resource.return_value = pool
    assert gpu.get_free_memory() == 10
    cupy.cuda.get_allocator.return_value = rmm_allocator
    tracker = SimpleNamespace(get_allocated_bytes=lambda: 30, upstream_mr=pool)
    for resource, expected in ((pool, 90), (tracker, 60), (SimpleNamespace(upstream_mr=object()), 10)):
        rmm.mr.get_current_device_resource.return_value = resource
        assert gpu.get_free_memory() == expected
