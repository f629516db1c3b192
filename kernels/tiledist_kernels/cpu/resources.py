"""The number of cores and the amount of memory that this process may use."""

import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_CGROUP_ROOT, _PROCESS_DIRECTORY = Path("/sys/fs/cgroup"), Path("/proc/self")


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and its ancestors, where containers and Slurm set limits."""
    cgroup_file = _PROCESS_DIRECTORY / "cgroup"
    for line in cgroup_file.read_text().splitlines() if cgroup_file.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(path.lstrip("/"))
            yield from (_CGROUP_ROOT / controllers / directory for directory in (relative, *relative.parents))


def _read_tokens(directory: Path, *names: str) -> list[str]:
    """Return the tokens of those files in `names` that are readable: cgroup v1 and v2 use different file names."""
    return [
        token
        for name in names
        if os.access(directory / name, os.R_OK)
        for token in (directory / name).read_text(errors="replace").split()
    ]


@functools.cache
def _get_core_quota() -> float:
    quotas = [
        _read_tokens(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for directory in _iter_cgroup_directories("cpu")
    ]
    return min(
        (math.ceil(int(quota[0]) / int(quota[1])) for quota in quotas if quota and quota[0].isdigit()), default=math.inf
    )


def _get_environment_integer(variable: str) -> int:
    return int(text) if (text := os.environ.get(variable, "")).isdecimal() else 0


def _count_slurm_gpus() -> int:
    gpu_ids = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS", "")
    return _get_environment_integer("SLURM_GPUS_ON_NODE") or len(gpu_ids.split(","))


def _count_slurm_cores() -> int:
    """Return the cores that Slurm has allocated to this task, or 0. A node need not enforce them."""
    return _get_environment_integer("SLURM_CPUS_PER_TASK") or _get_environment_integer("SLURM_CPUS_ON_NODE")


def get_usable_core_count() -> int:
    """Return the number of cores in this process's affinity mask, capped by its cgroup quota and Slurm allocation."""
    affinity_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(affinity_count, _get_core_quota(), _count_slurm_cores() or affinity_count))


def _iter_cgroup_free_bytes() -> Iterator[int]:
    """Yield the bytes left under each cgroup limit. Above memory.high the kernel throttles a process."""
    for directory in _iter_cgroup_directories("memory"):
        tokens = _read_tokens(directory, "memory.max", "memory.high", "memory.limit_in_bytes")
        if limits := [int(token) for token in tokens if token.isdigit()]:
            tokens = _read_tokens(directory, "memory.stat")
            usage = dict(zip(tokens[::2], map(int, tokens[1::2]), strict=True))
            # Shared memory and tmpfs files are listed as page cache, but cannot be reclaimed.
            fields = ("total_rss", "total_shmem") if "total_rss" in usage else ("anon", "shmem", "slab_unreclaimable")
            # In a container, cgroup v1 shows the limits of the ancestors only in memory.stat.
            limit = min(*limits, usage.get("hierarchical_memory_limit", limits[0]))
            yield limit - sum(usage.get(field, 0) for field in fields)


def _get_status_bytes(*fields: str) -> int:
    """Return the sum of some memory fields of this process's status file, or 0 if the system has none."""
    tokens = _read_tokens(_PROCESS_DIRECTORY, "status")
    return sum(int(tokens[tokens.index(f"{field}:") + 1]) << 10 for field in fields if f"{field}:" in tokens)


def _iter_slurm_free_bytes() -> Iterator[int]:
    """Yield the bytes left in the allocation. Without cgroups, Slurm polls the resident memory and kills the job."""
    core_count = _get_environment_integer("SLURM_CPUS_ON_NODE") or _count_slurm_cores() or 1
    for unit, unit_count in (("NODE", 1), ("CPU", core_count), ("GPU", _count_slurm_gpus())):
        if megabytes := _get_environment_integer(f"SLURM_MEM_PER_{unit}") * unit_count:
            yield (megabytes << 20) - _get_status_bytes("RssAnon", "RssShmem")


def _iter_rlimit_free_bytes() -> Iterator[int]:
    """Yield the bytes left under ``ulimit -v`` and ``ulimit -d``, with which some schedulers limit a job."""
    if sys.platform == "linux":
        import resource

        for resource_id, field in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
            if (limit := resource.getrlimit(resource_id)[0]) != resource.RLIM_INFINITY:
                yield limit - _get_status_bytes(field)


def get_free_memory() -> int:
    """Return the bytes that can be allocated without swapping or exceeding a limit. The page cache counts as free."""
    import psutil

    available_bytes = psutil.virtual_memory().available
    return max(
        min([available_bytes, *_iter_cgroup_free_bytes(), *_iter_slurm_free_bytes(), *_iter_rlimit_free_bytes()]), 0
    )
