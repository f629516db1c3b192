"""The steps, in order of execution."""

from importlib.util import find_spec
from typing import NamedTuple


class Step(NamedTuple):
    """A Python command that runs in the repository's root directory."""

    name: str
    arguments: tuple[str, ...]
    reserved_seconds: int
    """The time reserved for the step. The sum over all steps must not exceed the check's timeout."""


_PYTEST = "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "-k", "not cpu"
# Nearly all the tests' time goes to compiling hundreds of kernels, on the CPU.
_PARALLEL = ("-p", "xdist.plugin", "--numprocesses=auto", "--maxprocesses=8") if find_spec("xdist") else ()
_SUITE_SECONDS = {"searches": 80, "cmeans": 35, "matrices": 35, "host_inputs": 90, "input_types": 40}

# The tests come early: they leave the kernels of the later steps in Numba's and CuPy's disk caches.
STEPS = (
    Step("first-launch", ("-m", "gpu_check.first_launch"), 25),
    Step("doctor", ("-m", "tiledist", "doctor"), 25),
    Step("tests", (*_PYTEST, *_PARALLEL, "tests/cuda/test_on_gpu.py", "tests/contract"), 140),
    *(Step(suite, ("-m", "bench", "--device", "cuda", suite), seconds) for suite, seconds in _SUITE_SECONDS.items()),
)
