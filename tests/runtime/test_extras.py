"""Installation hints name a step that works in the running environment."""

import shlex
import sys
from types import SimpleNamespace

import pytest

from tiledist.runtime import extras


@pytest.mark.parametrize(
    ("has_pip", "expected"),
    [(True, [sys.executable, "-m", "pip", "install"]), (False, ["uv", "pip", "install", "--python", sys.executable])],
)
def test_the_command_uses_an_available_installer(has_pip, expected, monkeypatch, tmp_path):
    monkeypatch.setattr(extras, "_CHECKOUT", tmp_path)
    monkeypatch.setattr(extras, "find_spec", lambda _: object() if has_pip else None)
    assert shlex.split(extras.format_install_command("plot"))[:-1] == expected


@pytest.mark.parametrize(("version", "expected"), [((3, 14), "pip install"), ((3, 15), "under Python 3.14")])
def test_an_extra_without_wheels_names_the_supported_python(version, expected, monkeypatch):
    monkeypatch.setattr(extras, "sys", SimpleNamespace(version_info=version, executable=sys.executable))
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.setitem(sys.modules, "zarr", None)
    assert expected in extras.format_cuda_advice()
    with pytest.raises(RuntimeError, match=expected):
        extras.import_extra("h5py", "hdf5", "reading HDF5")
    with pytest.raises(RuntimeError, match="pip install"):
        extras.import_extra("zarr", "zarr", "reading .zarr")
