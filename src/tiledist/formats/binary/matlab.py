"""MATLAB's .mat files: SciPy reads versions 4 to 7, and version 7.3 is HDF5."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import matlab

from tiledist.formats.binary.npy import build_array_rows, choose_array
from tiledist.formats.binary.sparse import build_sparse_rows, convert_to_csr
from tiledist.formats.binary.stores import enforce_store_limits
from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.runtime.extras import import_extra
from tiledist.sources.limits import ROW_LIMIT, LimitError, enforce_shape_limits

_NUMERIC_CLASSES = {"double", "single", "logical", "sparse"} | {
    f"{prefix}int{bits}" for prefix in ("", "u") for bits in (8, 16, 32, 64)
}
_HEADER_BYTES = 128
# The major versions that `matfile_version` reports for MATLAB 5 to 7, and for 7.3.
_TAGGED_VERSION, _HDF5_VERSION = 1, 2


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except LimitError:
        raise
    except (matlab.MatReadError, ValueError, TypeError, LookupError, OSError, OverflowError, zlib.error) as error:
        raise ValueError(f"is truncated, corrupt, or not a .mat file ({error})") from error


def _choose_variable(shapes: dict[str, tuple[int, ...]], options: ReadOptions) -> str:
    """Return the selected variable. MATLAB gives scalars and vectors two axes, so those of length 1 do not count."""
    return choose_array({name: tuple(size for size in shape if size != 1) for name, shape in shapes.items()}, options)


def _require_complete(path: Path) -> None:
    """Raise an error if the last element of a version 5 file is truncated, which SciPy's listing may not notice."""
    file_size, offset = path.stat().st_size, _HEADER_BYTES
    with path.open("rb") as stream:
        is_little_endian = stream.read(_HEADER_BYTES).endswith(b"IM")
        while offset < file_size:
            stream.seek(offset + 4)  # An element starts with its type and its size, as two uint32.
            offset += 8 + int.from_bytes(stream.read(4), "little" if is_little_endian else "big")
    if offset != file_size:
        raise ValueError(f"its elements take {offset:,} bytes, and it has {file_size:,}")


def _load_variable(path: Path, options: ReadOptions) -> tuple[str, Any]:
    with _translate_errors():
        variables = {entry[0]: entry[1:] for entry in matlab.whosmat(path) if entry[2] in _NUMERIC_CLASSES}
    name = _choose_variable({name: shape for name, (shape, _) in variables.items()}, options)
    shape, class_name = variables[name]
    if class_name in ("sparse", "logical"):  # A sparse logical matrix has the latter class.
        ROW_LIMIT._replace(unit="columns").enforce(shape[-1], path.stat().st_size)
    else:
        enforce_shape_limits(shape, path.stat().st_size)
    with _translate_errors():
        return name, matlab.loadmat(path, variable_names=[name], spmatrix=False)[name]


def _get_hdf5_shape(node: Any) -> tuple[int, ...]:
    """Return the shape of a variable. MATLAB's arrays are column-major, so HDF5 has their axes reversed."""
    if "MATLAB_sparse" in node.attrs:
        return int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
    return node.shape[::-1]


def _load_hdf5_variable(path: Path, options: ReadOptions) -> tuple[str, Any]:
    with import_extra("h5py", "hdf5", "reading .mat version 7.3").File(path, "r") as file:
        with _translate_errors():
            shapes = {
                name: _get_hdf5_shape(node)
                for name, node in file.items()
                if node is not None
                and np.bytes_(node.attrs.get("MATLAB_class", b"")).decode() in _NUMERIC_CLASSES
                and not node.attrs.get("MATLAB_empty")  # An empty array stores its dimensions as its values.
            }
        node = file[name := _choose_variable(shapes, options)]
        with _translate_errors():
            if "MATLAB_sparse" not in node.attrs:
                return name, enforce_store_limits(node, path)[()].T
            values, indices, offsets = (
                enforce_store_limits(node[part], path)[()] if part in node else np.empty(0)
                for part in ("data", "ir", "jc")
            )
            return name, sparse.csc_array((values, indices.astype(np.int64), offsets.astype(np.int64)), shapes[name])


def read(path: Path, options: ReadOptions) -> FileRows:
    """Read the numeric variable that `options.array` names, or else the only matrix."""
    with _translate_errors():
        if (version := matlab.matfile_version(path)[0]) == _TAGGED_VERSION:
            _require_complete(path)
    name, matrix = (_load_hdf5_variable if version == _HDF5_VERSION else _load_variable)(path, options)
    notes = [f"the rows are those of {name}"]
    if sparse.issparse(matrix):
        return build_sparse_rows(path, convert_to_csr(matrix, path.stat().st_size, options), options, notes)
    return build_array_rows(path, matrix, options, notes)
