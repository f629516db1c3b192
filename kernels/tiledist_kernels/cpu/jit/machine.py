"""The target processor, and the register block shapes that suit it."""

import importlib.util
import itertools
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...cache import read_entry, write_entry
from ...fingerprint import compute_fingerprint

_STABLE_CPUINFO_FIELDS = ("vendor_id", "cpu family", "model", "stepping", "flags", "Features", "CPU ")


class Target(NamedTuple):
    """A processor, in LLVM's terms."""

    triple: str
    cpu_name: str
    feature_list: str
    """Such as "+avx,-avx512f"."""


def _read_version_file(package: str) -> bytes:
    """Return the file that states the version of `package`, without importing the package."""
    spec: Any = importlib.util.find_spec(package)
    try:
        return spec.loader.get_data(os.path.join(os.path.dirname(spec.origin), "_version.py"))
    except (AttributeError, OSError):
        return importlib.import_module(package).__version__.encode()


COMPILER_VERSIONS = _read_version_file("numba"), _read_version_file("llvmlite")


def _query_host() -> Target:
    from llvmlite import binding

    try:
        feature_list = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system.
        feature_list = ""
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), feature_list)


def _detect_host() -> Target:
    """Return LLVM's description of this processor. It is cached on Linux, because loading LLVM is slow."""
    try:
        with open("/proc/cpuinfo", encoding="latin-1") as file:
            first_core = itertools.takewhile(str.strip, file)
            identity = [line for line in first_core if line.startswith(_STABLE_CPUINFO_FIELDS)]
        # NumPy asks the processor itself, so it also sees the features that an emulator hides.
        numpy_features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    except (OSError, ImportError, AttributeError):
        return _query_host()
    if not any(line.startswith(("flags", "Features")) for line in identity):
        return _query_host()
    platform = os.uname().machine, np.dtype(np.intp).itemsize
    name = f"host-{compute_fingerprint('cpu', identity, numpy_features, platform, COMPILER_VERSIONS)}"
    if (content := read_entry(name)) is None:
        write_entry(name, content := "\n".join(_query_host()).encode())
    return Target(*content.decode().split("\n"))


def _choose_target() -> Target:
    """Return the host, as modified by Numba's environment variables."""
    triple, cpu_name, feature_list = _detect_host()
    if os.environ.get("NUMBA_ENABLE_AVX") == "0" and triple.startswith("x86"):
        cpu_name, feature_list = "x86-64", "+sse2"
    cpu_name = os.environ.get("NUMBA_CPU_NAME", cpu_name)
    default_features = "" if os.environ.get("NUMBA_CPU_NAME", "").lower() == "generic" else feature_list
    return Target(triple, cpu_name, os.environ.get("NUMBA_CPU_FEATURES", default_features))


TARGET = _choose_target()
FEATURES = frozenset(feature[1:] for feature in TARGET.feature_list.split(",") if feature.startswith("+"))
IS_X86 = TARGET.triple.startswith("x86")


@dataclass(frozen=True)
class RegisterBlockShape:
    """A register block. Lanes run across pairs, so no shape changes the order of any pair's sum."""

    register_bytes: int
    panel_registers: int
    """The number of registers that one feature of a panel fills."""
    accumulator_count: int
    """The number of panel-wide accumulators that fit in registers together with the operands of a step."""

    def get_panel_width(self, dtype: np.dtype[Any]) -> int:
        """Return the number of rows in a panel of `dtype`."""
        return self.panel_registers * self.register_bytes // dtype.itemsize


SHAPES = {
    "avx512": RegisterBlockShape(register_bytes=64, panel_registers=2, accumulator_count=8),
    "avx2": RegisterBlockShape(register_bytes=32, panel_registers=2, accumulator_count=4),
    "sse": RegisterBlockShape(register_bytes=16, panel_registers=2, accumulator_count=4),
    "neon": RegisterBlockShape(register_bytes=16, panel_registers=4, accumulator_count=4),
}
SHAPE = SHAPES["avx512" if "avx512f" in FEATURES else "avx2" if "avx" in FEATURES else "sse" if IS_X86 else "neon"]
