"""The prerequisites of the CUDA tests, and when a test may be skipped without them."""

import importlib.util
import os
import sys

import pytest

from tiledist.runtime.devices import choose_backend

EVERY_VARIANT = bool(os.environ.get("TILEDIST_EVERY_VARIANT"))
"""Whether to check every measure with every set of sample parameters, instead of a subset."""


def require_toolkit():
    """Skip without numba-cuda, except in CI where it has wheels."""
    if importlib.util.find_spec("numba_cuda") is None:
        required = os.environ.get("CI") == "true" and sys.platform == "linux" and sys.version_info < (3, 15)
        reason = "numba-cuda is not installed; the dependency group test has it on Linux, up to Python 3.14"
        if required:
            pytest.fail(reason)
        pytest.skip(reason, allow_module_level=True)


def require_cuda_backend():
    """Return the back end of a GPU or of the simulator. Skip without one, unless TILEDIST_REQUIRE_GPU is set."""
    try:
        return choose_backend("cuda")
    except RuntimeError as error:
        if os.environ.get("TILEDIST_REQUIRE_GPU"):
            raise
        pytest.skip(str(error))
