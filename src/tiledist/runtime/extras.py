"""Optional dependencies, and the command that installs one beside this copy of the package."""

import json
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

_CHECKOUT = Path(__file__).parents[3]
_MAX_PYTHON_OF_EXTRA = dict.fromkeys(("cuda12", "cuda13", "hdf5"), (3, 14))
"""numba-cuda and h5py have no wheels for later versions."""


def _get_installer_arguments() -> list[str]:
    """Return the start of a command that installs into this interpreter. An environment made by uv has no pip."""
    if find_spec("pip") is not None:
        return [sys.executable, "-m", "pip", "install"]
    local_uv = _CHECKOUT / ".uv" / "bin" / "uv"
    return [str(local_uv) if local_uv.is_file() else "uv", "pip", "install", "--python", sys.executable]


def format_install_command(name: str) -> str:
    """Return the command that installs an extra from the package's own origin, not from a public index."""
    import shlex
    from importlib import metadata

    pip = _get_installer_arguments()
    if (_CHECKOUT / "pyproject.toml").is_file() and (_CHECKOUT / "kernels" / "tiledist_kernels").is_dir():
        return shlex.join([*pip, "-e", f"{_CHECKOUT}[{name}]"])
    try:
        origin = json.loads(metadata.distribution("tiledist").read_text("direct_url.json") or "")
    except (ImportError, ValueError):
        return shlex.join([*pip, f"PATH/TO/CHECKOUT[{name}]"])
    url = "{vcs}+{url}@{commit_id}".format(**origin, **origin["vcs_info"]) if "vcs_info" in origin else origin["url"]
    return shlex.join([*pip, f"tiledist[{name}] @ {url}"])


def _describe_installation(name: str) -> str:
    """Return the step that makes the extra `name` available: a command, or another version of Python."""
    version = sys.version_info[:2]
    if version > (max_version := _MAX_PYTHON_OF_EXTRA.get(name, version)):
        return "install the extra {} under Python {}.{}, as it has no wheels for {}.{}".format(
            name, *max_version, *version
        )
    return f"run {format_install_command(name)}"


def import_extra(module: str, name: str, purpose: str) -> ModuleType:
    """Import a module that needs the extra `name`. Raise RuntimeError with the command that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        missing = (error.name or module).partition(".")[0]
        message = f"{purpose} needs {missing}, of the extra {name}: {_describe_installation(name)}"
        raise RuntimeError(message) from error


def format_cuda_advice() -> str:
    """Return how to install the CUDA dependencies."""
    return f"{_describe_installation('cuda13')} (for a CUDA 12 driver, the extra is cuda12)"
