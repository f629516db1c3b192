"""Run the benchmark suites, and print each measurement with its target."""

import argparse
import importlib
import inspect
import os
import pkgutil
import platform
import re
from pathlib import Path


def _list_suites(device: str) -> dict[str, str]:
    """Return the module of each suite for a device."""
    directory, package = (
        (Path(__file__).parent / "cuda", "bench.cuda") if device == "cuda" else (Path(__file__).parent, "bench")
    )
    names = {module.name for module in pkgutil.iter_modules([str(directory)])} - {
        "__main__",
        "cuda",
        "harness",
        "peers",
    }
    return {name: f"{package}.{name}" for name in sorted(names)}


def _select_instruction_set(avx2: bool) -> None:
    """Set each library's instruction set before it loads. OpenBLAS misidentifies some new processors as old ones."""
    from llvmlite import binding

    os.environ.pop("OPENBLAS_L2_SIZE", None)
    os.environ.pop("OPENBLAS_CORETYPE", None)
    if avx2:
        os.environ.update(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+popcnt")
        os.environ.update(OPENBLAS_CORETYPE="Haswell", FAISS_OPT_LEVEL="avx2", FAISS_SIMD_LEVEL="AVX2")
    elif binding.get_host_cpu_features().get("avx512f"):
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"


def _print_cpu_description() -> None:
    import faiss
    import sklearn
    import threadpoolctl
    from llvmlite import binding

    from tiledist_kernels.cpu.backend import CPU
    from tiledist_kernels.cpu.jit.machine import SHAPE

    from .peers.libraries import HAS_NUMKONG

    print(
        f"{binding.get_host_cpu_name()}, {CPU.get_worker_count(None)} cores, {8 * SHAPE.register_bytes}-bit registers;",
        end=" ",
    )
    print(f"Python {platform.python_version()}, FAISS {faiss.__version__}, scikit-learn {sklearn.__version__}")
    pools = {
        f"{pool['internal_api']} {pool.get('architecture', '')}".strip() for pool in threadpoolctl.threadpool_info()
    }
    print(f"peers' thread pools: {', '.join(sorted(pools))}")
    if not HAS_NUMKONG:
        print("NumKong is not installed, so no measurement is compared with it; it has wheels up to Python 3.14")


def _print_gpu_description() -> None:
    from tiledist.runtime.devices import choose_backend, is_simulated

    if is_simulated():
        print("The GPU is simulated, so the times are not meaningful")
        return
    cupy = choose_backend("cuda").xp
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    core_count = choose_backend("cpu").get_worker_count(None)
    print(f"{name}, {core_count} cores; Python {platform.python_version()}, CuPy {cupy.__version__}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    choices = "; ".join(f"on {device}: {', '.join(_list_suites(device))}" for device in ("cpu", "cuda"))
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"by default all; {choices}")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="the device whose suites run")
    parser.add_argument("--only", default="", metavar="PATTERN", help="run only the benchmarks whose names match")
    parser.add_argument("--avx2", action="store_true", help="restrict tiledist and the peers to AVX2")
    parser.add_argument("--seed", type=int, default=0, help="the random seed of the suites sweep and recovery")
    parser.add_argument("--jobs", default="", dest="pattern", help="run only the sweep's jobs whose labels match")
    parser.add_argument("--data", type=Path, metavar="DIRECTORY", help="the .npy files of the suite real")
    arguments = parser.parse_args()
    suites = _list_suites(arguments.device)
    if unknown := set(arguments.suites) - set(suites):
        parser.error(f"there is no suite {min(unknown)!r}")
    _select_instruction_set(arguments.avx2)
    _print_gpu_description() if arguments.device == "cuda" else _print_cpu_description()
    measurements = []
    for suite in arguments.suites or suites:
        for benchmark in importlib.import_module(suites[suite]).BENCHMARKS:
            if re.search(arguments.only, benchmark.__name__):
                print(f"\n{suite}.{benchmark.__name__}: {benchmark.__doc__}")
                for measurement in benchmark(
                    *(getattr(arguments, name) for name in inspect.signature(benchmark).parameters)
                ):
                    print(f"  {measurement}", flush=True)
                    measurements.append(measurement)
    miss_count = sum(measurement.misses_target for measurement in measurements)
    print(f"\n{len(measurements)} measurements, {miss_count} missed their target")


if __name__ == "__main__":
    main()
