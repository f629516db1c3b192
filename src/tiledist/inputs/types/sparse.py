"""The `registry.Reader` of SciPy's sparse matrices."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tiledist_kernels.contract import Backend, CsrRows, KernelSpec, Rows

from ...sources import tensors
from ...sources.rounding import as_float64, can_exceed_float64
from ...sources.stored import StoredRows, is_optional_instance
from ..arrays import as_rows, is_sparse, read_matching_rows
from ..dask_arrays import DaskRows, convert_to_graph_array
from ..frames import Labels
from ..packed_bits import Bits

MAX_COLUMNS = 2**31 - 1
_MAX_BLOCK_NONZEROS = 1 << 29
_DENSITY_WINDOW_ROWS = 4096
_UNSIGNED_DTYPES = {np.dtype(np.int32): np.uint32, np.dtype(np.int64): np.uint64}


class CsrArrays(NamedTuple):
    """The arrays and the shape of a CSR matrix, under SciPy's names."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    shape: tuple[int, int]


class SparseRows:
    """`contract.Rows` over the arrays of a validated CSR matrix, whose indices may be unsorted or repeated.

    Constructing a SciPy matrix takes longer than a small job, so one is constructed only on demand.
    """

    def __init__(self, matrix: Any) -> None:
        self.arrays = CsrArrays(matrix.data, matrix.indices, matrix.indptr, matrix.shape)
        self.shape, self.dtype = matrix.shape, matrix.data.dtype

    @property
    def matrix(self) -> Any:
        """A `csr_array` that shares the arrays."""
        from scipy import sparse

        return sparse.csr_array(self.arrays[:3], shape=self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "SparseRows":
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            return SparseRows(self.matrix[rows])
        arrays, (start, stop, _) = self.arrays, rows.indices(len(self))
        if stop - start == len(self):
            return self
        offsets = arrays.indptr[start : max(start, stop) + 1]
        nonzeros, shape = slice(offsets[0], offsets[-1]), (len(offsets) - 1, self.shape[1])
        return SparseRows(CsrArrays(arrays.data[nonzeros], arrays.indices[nonzeros], offsets - offsets[0], shape))

    def copy(self) -> "SparseRows":
        return SparseRows(self.tocsr())

    def tocsr(self) -> Any:
        return self.matrix.copy()


def _convert_chunk_to_csr(chunk: Any, name: str) -> Any:
    return read(name, chunk).matrix


class SparseChunks(DaskRows):
    """A Dask array whose sparse or dense chunks are converted to CSR. Its slices are `SparseRows`."""

    def __init__(self, name: str, data: Any) -> None:
        from scipy import sparse

        _validate_shape(name, data)
        # Dask slices and joins chunks in their own format, and not every format can be sliced.
        meta = sparse.csr_array((0, 0), dtype=np.float32 if data.dtype == np.float16 else data.dtype)
        super().__init__(name, convert_to_graph_array(data).map_blocks(_convert_chunk_to_csr, name, meta=meta))
        self.collection = data
        self._bounds = np.unique(np.cumsum([0, *self.array.chunks[0]]))
        self.row_bytes = 8 * estimate_row_width(self)

    def validate_chunk(self, chunk: Any) -> SparseRows:
        return read(self.name, chunk)

    def read(self, start: int, stop: int) -> SparseRows:
        from scipy import sparse

        offsets = [start, *self._bounds[(self._bounds > start) & (self._bounds < stop)], stop]
        blocks = [DaskRows.read(self, row_start, row_stop) for row_start, row_stop in pairwise(offsets)]
        return blocks[0] if len(blocks) == 1 else SparseRows(sparse.vstack([block.matrix for block in blocks], "csr"))

    def gather(self, indices: np.ndarray) -> SparseRows:
        from scipy import sparse

        if not len(indices):
            return SparseRows(sparse.csr_array((0, self.shape[1]), dtype=self.dtype))
        return self.validate_chunk(self.array[indices].compute())

    def tocsr(self) -> Any:
        return self[:].tocsr()


def matches_inputs(inputs: Sequence[Any]) -> bool:
    return any(map(is_sparse, inputs))


def _validate_shape(name: str, data: Any) -> None:
    """Raise an error if the dtype or the shape of `data` is invalid for sparse rows."""
    if data.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {data.dtype}")
    if len(data.shape) != 2:
        raise ValueError(f"{name} must have two dimensions, rows and columns, but has shape {data.shape}")
    if not 0 < data.shape[1] <= MAX_COLUMNS:
        raise ValueError(f"{name} has {data.shape[1]:,} columns, but sparse rows can have 1 to {MAX_COLUMNS:,}")


def is_valid_csr(data: Any) -> bool:
    """Return whether `data` is a valid CSR matrix. This is much faster than SciPy's check, which gives the reason."""
    if not isinstance(data, CsrArrays) and data.format != "csr":
        return False
    offsets, indices = data.indptr, data.indices
    return bool(
        {offsets.dtype, indices.dtype} <= _UNSIGNED_DTYPES.keys()
        and offsets.shape == (data.shape[0] + 1,)
        and data.data.shape == indices.shape == (offsets[-1],)
        and offsets[0] == 0 == np.count_nonzero(offsets[1:] < offsets[:-1])
        and indices.view(_UNSIGNED_DTYPES[indices.dtype]).max(initial=0) < data.shape[1]
    )


def validate_csr(name: str, data: Any) -> Any:
    """Return a sparse matrix as a `csr_array` with validated indices. It shares the arrays of a CSR matrix."""
    from scipy import sparse

    _validate_shape(name, data)
    if data.format in ("csr", "csc", "bsr"):
        try:
            # check_format may modify its matrix, so it gets a new one. SciPy's conversions assume valid indices too.
            data = getattr(sparse, f"{data.format}_array")((data.data, data.indices, data.indptr), shape=data.shape)
            data.check_format()
            if (data.indptr[1:] < data.indptr[:-1]).any():  # SciPy omits this check if the last offset is 0.
                raise ValueError("indptr must be a non-decreasing sequence")
        except ValueError as error:
            raise ValueError(f"{name} is a damaged sparse matrix: {error}") from None
    return sparse.csr_array(data)


def read(name: str, data: Any) -> Rows:
    if isinstance(data, SparseRows) or (isinstance(data, StoredRows) and is_sparse(data)):
        return data
    if is_optional_instance(data, "dask.array", "Array") or (isinstance(data, StoredRows) and data.is_lazy):
        return SparseChunks(name, getattr(data, "array", data))
    if is_sparse(data):
        data = data.get() if type(data).__module__.startswith("cupyx") else data
        _validate_shape(name, data)
        return SparseRows(data if is_valid_csr(data) else validate_csr(name, data))
    from scipy import sparse

    rows = np.asarray(data) if isinstance(data, Bits) else tensors.HOST.convert_array(as_rows(name, data))
    dtype = np.dtype(np.float32) if rows.dtype == np.float16 else rows.dtype.newbyteorder("=")
    return SparseRows(sparse.csr_array(rows.astype(dtype, copy=False)))


def read_like(name: str, data: Any, other_name: str, other: Rows, labels: Labels) -> Rows:
    return read_matching_rows(name, data, other_name, other, labels, read)


def estimate_row_width(rows: Rows) -> int:
    """Return the cost of a row in the densest window of rows. A nonzero is stored in its row and the inverted index."""
    if isinstance(rows, StoredRows):  # Estimated from the first rows.
        return estimate_row_width(rows[: min(_DENSITY_WINDOW_ROWS, rows.get_slab_offsets()[1])]) if len(rows) else 1
    offsets = rows.arrays.indptr
    window_offsets = [*offsets[::_DENSITY_WINDOW_ROWS].tolist(), int(offsets[-1])]
    return (
        2
        * max(stop - start for start, stop in pairwise(window_offsets))
        // max(min(len(rows), _DENSITY_WINDOW_ROWS), 1)
        + 4
    )


def _canonicalize(rows: SparseRows) -> Any:
    """Return the CSR arrays of `rows` with sorted indices, and without explicit zeros or duplicates."""
    data, indices, offsets, _ = rows.arrays
    is_increasing = np.empty(len(indices) + 1, bool)
    np.greater(indices[1:], indices[:-1], out=is_increasing[1:-1])
    is_increasing[offsets] = True
    if np.count_nonzero(is_increasing) == len(is_increasing) and not np.count_nonzero(data == 0):
        return rows.arrays
    block = rows.tocsr()
    block.sum_duplicates()
    block.eliminate_zeros()
    return block


def convert_block(backend: Backend, spec: KernelSpec, name: str, rows: SparseRows, row_start: int) -> CsrRows:
    block = _canonicalize(rows)
    if (nonzero_count := int(block.indptr[-1])) > _MAX_BLOCK_NONZEROS:
        raise ValueError(
            f"rows {row_start} to {row_start + len(rows) - 1} of {name} have {nonzero_count:,} nonzeros; lower memory="
        )
    columns, values = np.empty(nonzero_count + 1, np.int32), np.empty(nonzero_count + 1)
    columns[-1] = values[-1] = 0
    with np.errstate(all="ignore"):
        columns[:-1], values[:-1] = block.indices, block.data
        if can_exceed_float64(rows.dtype):
            for index in np.flatnonzero(
                abs(values[:-1]) >= 2.0**53 if rows.dtype.kind != "f" else values[:-1] != block.data
            ):
                row = int(np.searchsorted(block.indptr, index, "right")) - 1
                as_float64(name, block.data[index : index + 1], row_start + row, int(columns[index]))
    offsets, columns, values = map(backend.to_device, (block.indptr.astype(np.int64), columns, values))
    return CsrRows(offsets, columns, values, rows.shape[1])
