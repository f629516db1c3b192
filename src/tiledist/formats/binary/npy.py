"""NumPy's .npy and .npz files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np

from tiledist.formats.output.results import Result
from tiledist.formats.roles.selection import select_columns
from tiledist.formats.rows import FileRows, NoRowsError, ReadOptions
from tiledist.formats.table.transposed import transpose_values
from tiledist.sources.memory_maps import wrap_large_memory_map
from tiledist.sources.temporary_files import iter_row_slices
from tiledist.tables.names import ColumnNames, format_names

_ID_ELEMENTS = 16
"""An id that is converted to a Python string takes the memory of this many numbers."""


def map_npy(path: Path) -> np.ndarray:
    """Memory-map a .npy file, read-only. Mapping never unpickles, and rejects a file shorter than its header says."""
    try:
        with np.errstate(over="ignore"):
            return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        if "Python objects" in str(error):
            raise ValueError("holds pickled objects, which are never loaded; save a numeric array") from error
        raise ValueError(f"is truncated, or is not a .npy file ({error})") from error


def read(path: Path, options: ReadOptions) -> FileRows:
    """Read a .npy file of numbers or, for a string metric, of strings."""
    array = map_npy(path)
    return _read_strings(path, array, options) if options.strings else build_array_rows(path, array, options, [])


def _read_strings(path: Path, array: np.ndarray, options: ReadOptions) -> FileRows:
    from tiledist.formats.table.features import read_features
    from tiledist.tables.source_table import StringsTable

    if array.dtype.kind != "U" or not array.itemsize or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"holds {array.dtype} of shape {array.shape}, not one column of strings")
    return read_features(StringsTable.wrap(array.reshape(-1), str(path), options), options)


def choose_array(shapes: Mapping[str, tuple[int, ...]], options: ReadOptions) -> str:
    """Return the name of the array that `options` select, or else of the only matrix."""
    name = options.array_name and options.array_name.strip("/")
    matrices = [name for name, shape in shapes.items() if len(shape) == 2] or list(shapes)
    if name not in shapes and (name is not None or len(matrices) != 1):
        problem = f"has no array {name!r}" if name else "has several matrices" if matrices else "has no array"
        raise ValueError(problem + (f"; choose one of {format_names(matrices)} with --array" if matrices else ""))
    return name or matrices[0]


def build_array_rows(path: Path, values: Any, options: ReadOptions, notes: list[str]) -> FileRows:
    """Validate the array `values` of a file, and return its selected columns as rows."""
    if values.dtype.kind not in "biuf":
        raise ValueError(f"holds {values.dtype}, not real numbers")
    if values.ndim not in (1, 2) or values.size == 0:
        raise (NoRowsError if values.ndim in (1, 2) and not len(values) else ValueError)(
            f"has shape {values.shape}; save an array of rows by features, with at least one of each"
        )

    if options.transpose and values.ndim == 2:
        values, options = transpose_values(values), replace(options, transpose=False)
    if values.ndim == 1:
        is_single_row = options.reference is not None and options.reference.values.shape[1] > 1
        values = values[None, :] if is_single_row else values[:, None]
        notes.append(f"has one dimension, and is read as one {'row' if is_single_row else 'column'}")
    if not (options.id or options.columns or options.exclude):
        return FileRows(str(path), values, notes=tuple(notes))

    selection = select_columns(ColumnNames.from_column_count(values.shape[1]), replace(options, key_columns=()))
    if selection.id_position is not None:
        raise ValueError("holds only numbers, so --id cannot name one of its columns")
    selected = selection.features or [column for column in range(values.shape[1]) if column not in selection.excluded]
    if selected != list(range(values.shape[1])):
        values = wrap_large_memory_map(values, options.max_loaded_bytes).take(selected, axis=1)
    return FileRows(str(path), values, notes=(*notes, *selection.notes))


def write(stream: BinaryIO, result: Result, suffix: str) -> list[str]:
    """Write a result's array as .npy, or its named arrays as .npz."""
    if suffix == ".npy":
        assert result.array is not None
        _write_array(stream, result.array)
        return []
    import zipfile

    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in result.arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, array)
    return []


def _write_array(stream: IO[bytes], array: Any) -> None:
    """Write a NumPy array or Arrow ids in the .npy format, a batch at a time."""
    shape = array.shape if isinstance(array, np.ndarray) else (len(array),)
    dtype = _convert_to_numpy(array[:0] if shape else array).dtype
    if not isinstance(array, np.ndarray):  # The longest id sets the width of text.
        batch_dtypes = {_convert_to_numpy(array[rows]).dtype for rows in iter_row_slices((*shape, _ID_ELEMENTS))}
        dtype = np.result_type(dtype, *batch_dtypes)
    if dtype.hasobject:
        raise ValueError("an array of Python objects cannot be saved without pickling")
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    array = array if shape else array[None]
    for rows in iter_row_slices(array.shape if isinstance(array, np.ndarray) else (*shape, _ID_ELEMENTS)):
        stream.write(np.ascontiguousarray(_convert_to_numpy(array[rows]), dtype).tobytes())


def _convert_to_numpy(array: Any) -> np.ndarray:
    """Convert Arrow ids to a NumPy array that loads without unpickling."""
    if isinstance(array, np.ndarray):
        return array
    from tiledist.tables.arrow_arrays import arrow_to_numpy, is_text

    if is_text(array.type) or array.null_count:
        return np.array(["" if value is None else str(value) for value in array.to_pylist()], dtype=str)
    return arrow_to_numpy(array)
