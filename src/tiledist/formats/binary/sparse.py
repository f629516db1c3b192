"""Sparse matrices: the files of `scipy.sparse.save_npz`, and the steps that all sparse formats share."""

import math
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from scipy import sparse

from tiledist.formats.binary.large_archives import read_large_sparse_rows
from tiledist.formats.roles.selection import select_columns
from tiledist.formats.rows import FileRows, NoRowsError, ReadOptions
from tiledist.inputs.types.sparse import SparseRows, validate_csr
from tiledist.sources.limits import ROW_LIMIT, LimitError
from tiledist.tables.names import ColumnNames

_LOAD_ERRORS = ValueError, TypeError, KeyError, AttributeError, EOFError, NotImplementedError, SyntaxError, TokenError


def read(path: Path, options: ReadOptions) -> FileRows:
    """Read the matrix, without unpickling. Its columns are selected by position."""
    selects_columns = options.columns or options.exclude
    if not selects_columns and (rows := read_large_sparse_rows(path, options)) is not None:
        return _build_file_rows(path, rows, options, [_describe_shape(rows.shape, len(rows.arrays.data))])
    try:
        with path.open("rb") as stream:
            matrix = convert_to_csr(sparse.load_npz(stream), path.stat().st_size, options)
    except LimitError:
        raise
    except (*_LOAD_ERRORS, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error) if str(error).startswith("it ") else "it is corrupt, or holds something else"
        raise ValueError(f"cannot be read as a matrix from scipy.sparse.save_npz: {cause}") from error
    return build_sparse_rows(path, matrix, replace(options, accepts_sparse=True), [])


def convert_to_csr(matrix: Any, file_size: int, options: ReadOptions) -> Any:
    """Return a validated CSR matrix, transposed under --transpose. Each row takes memory, even an empty one."""
    ROW_LIMIT.enforce(matrix.shape[0], file_size)
    if options.transpose or options.columns or options.exclude:
        ROW_LIMIT._replace(unit="columns").enforce(matrix.shape[-1], file_size)
    matrix = validate_csr("it", matrix)
    return matrix.T.tocsr() if options.transpose else matrix


def wrap_csr(matrix: Any, options: ReadOptions) -> Any:
    """Return a CSR matrix as rows: dense ones if the measure takes no others and they are small enough to load."""
    is_dense = not options.accepts_sparse and 8 * math.prod(matrix.shape) <= options.max_loaded_bytes
    return matrix.toarray() if is_dense else SparseRows(matrix)


def build_sparse_rows(path: Path, matrix: Any, options: ReadOptions, notes: list[str]) -> FileRows:
    """Return the selected columns of a matrix from `convert_to_csr` as rows."""
    if not matrix.shape[0]:
        raise NoRowsError("has no rows")
    notes = [*notes, _describe_shape(matrix.shape, matrix.nnz)]
    if options.columns or options.exclude:
        selection = select_columns(ColumnNames.from_column_count(matrix.shape[1]), replace(options, transpose=False))
        matrix = matrix[:, selection.features or np.setdiff1d(np.arange(matrix.shape[1]), list(selection.excluded))]
    return _build_file_rows(path, wrap_csr(matrix, options), options, notes)


def _describe_shape(shape: tuple[int, ...], value_count: int) -> str:
    return f"{shape[0]:,} sparse rows, {shape[1]:,} features, {value_count:,} stored values"


def _build_file_rows(path: Path, values: Any, options: ReadOptions, notes: list[str]) -> FileRows:
    if options.id is not None:
        if not (options.is_shared or options.reference):
            raise ValueError("holds only numbers, so --id cannot name one of its columns")
        notes.append(f"has no column {options.id!r}, so its rows are numbered")
    return FileRows(str(path), values, notes=tuple(notes))
