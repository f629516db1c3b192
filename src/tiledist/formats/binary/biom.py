"""BIOM 2: counts of features in samples, stored sparsely in HDF5."""

from pathlib import Path

import numpy as np
from scipy import sparse

from tiledist.formats.binary.stores import enforce_store_limits
from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.inputs.types.sparse import SparseRows, validate_csr
from tiledist.runtime.extras import import_extra
from tiledist.sources.limits import LimitError
from tiledist.tables.arrow_arrays import strings_to_arrow


def read(path: Path, options: ReadOptions) -> FileRows:
    """Read a row for each sample. The table stays sparse if it is large."""
    h5py = import_extra("h5py", "hdf5", "reading .biom")
    if (options.columns or options.exclude) and not (options.is_shared or options.reference):
        raise ValueError("is always read with all its features, so --columns and --exclude do not apply")
    if not h5py.is_hdf5(path):
        raise ValueError("is not BIOM 2; convert a BIOM 1 file with: biom convert -i OLD -o NEW --to-hdf5")
    row_axis, column_axis = ("observation", "sample") if options.transpose is False else ("sample", "observation")
    try:
        with h5py.File(path, "r") as file:
            ids, columns = (
                list(enforce_store_limits(file[f"{axis}/ids"], path).asstr("utf-8")[:])
                for axis in (row_axis, column_axis)
            )
            parts = (
                enforce_store_limits(file[f"{row_axis}/matrix/{part}"], path)[:]
                for part in ("data", "indices", "indptr")
            )
            matrix = validate_csr("its table", sparse.csr_array(tuple(parts), (len(ids), len(columns)), np.float64))
    except LimitError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(f"is empty, corrupt, or not a BIOM 2 table ({error})") from error
    values = SparseRows(matrix) if 8 * len(ids) * len(columns) > options.max_loaded_bytes else matrix.toarray()
    note, names = f"{len(ids):,} {row_axis}s, {len(columns):,} {column_axis}s", tuple(columns)
    return FileRows(
        str(path), values, strings_to_arrow(ids), row_axis, names, source_columns=names, notes=(note,), transposed=True
    )
