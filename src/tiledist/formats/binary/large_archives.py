"""The members of a .npz file that is too large to load, copied to temporary files a batch at a time."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tiledist.formats.rows import ReadOptions
from tiledist.inputs.spilled_rows import build_sparse_rows, iter_row_batches
from tiledist.inputs.types.sparse import MAX_COLUMNS, CsrArrays, SparseRows, is_valid_csr
from tiledist.sources.temporary_files import BATCH_ELEMENTS, BucketFile, DiskFullError, iter_row_slices

_MAX_BUCKET_COUNT = 1024
_MAX_ROWS_PER_VALUE = 16


def _is_large(byte_count: int, options: ReadOptions) -> bool:
    return byte_count > options.get_max_held_bytes(byte_count)


def read_member(archive: zipfile.ZipFile, name: str, options: ReadOptions, *, is_spilled: bool = False) -> np.ndarray:
    """Return the array `name`: in a temporary file if it `is_spilled` or large, and otherwise in memory."""
    with archive.open(f"{name}.npy") as stream:
        is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, is_fortran_order, dtype = read_header(stream)
        size = math.prod(shape)
        if dtype.kind not in "biuf" or size <= 0 or not (is_spilled or _is_large(size * dtype.itemsize, options)):
            stream.seek(0)
            return np.lib.format.read_array(stream, allow_pickle=False)
        builder = options.create_builder(max_bytes=0)
        for span in iter_row_slices((size,)):
            content = stream.read(byte_count := (span.stop - span.start) * dtype.itemsize)
            if len(content) < byte_count:
                raise EOFError(f"its array {name} ends early")
            builder.append_rows(np.frombuffer(content, dtype))
    return builder.build_array().reshape(shape, order="F" if is_fortran_order else "C")


def _iter_valid_batches(rows: SparseRows) -> Iterator[SparseRows]:
    data, indices, offsets, shape = rows.arrays
    if offsets.shape != (shape[0] + 1,) or offsets[0] or not data.shape == indices.shape == (offsets[-1],):
        raise ValueError("the arrays differ in length")
    for batch in iter_row_batches(rows, len(data) + len(offsets)):
        if not is_valid_csr(batch.arrays):
            raise ValueError("an index is out of range")
        yield batch


def _iter_triplets(arrays: dict[str, np.ndarray], shape: tuple[int, int], layout: str) -> Iterator[list[np.ndarray]]:
    """Yield the rows, the columns and the values of a matrix in the `layout` "coo", "csr" or "csc", in batches."""
    if layout == "coo":
        triplets = [arrays[name] for name in ("row", "col", "data")]
        if len({values.shape for values in triplets}) > 1:
            raise ValueError("the arrays differ in length")
        yield from ([values[span] for values in triplets] for span in iter_row_slices(triplets[0].shape))
        return
    order, start = 1 if layout == "csr" else -1, 0
    compressed = CsrArrays(arrays["data"], arrays["indices"], arrays["indptr"], (shape[::order][0], shape[::order][1]))
    for batch in _iter_valid_batches(SparseRows(compressed)):
        data, indices, offsets, _ = batch.arrays
        yield [*[np.arange(start, start + len(batch)).repeat(np.diff(offsets)), indices][::order], data]
        start += len(batch)


def _sort_by_row(
    triplets: Iterator[list[np.ndarray]], shape: tuple[int, ...], value_count: int, options: ReadOptions
) -> Iterator[SparseRows]:
    from scipy import sparse

    height = -(-shape[0] // min(value_count // BATCH_ELEMENTS + 1, _MAX_BUCKET_COUNT))
    starts = range(0, shape[0], height)
    file = BucketFile(len(starts), options.spill_directory)
    for rows, columns, values in triplets:
        if len(rows) and not 0 <= rows.min() <= rows.max() < shape[0]:
            raise ValueError("a row index is out of range")
        file.add_records(rows // height, rows, columns, values)
    for bucket, start in enumerate(starts):
        empty = [rows[:0], columns[:0], values[:0]]
        rows, columns, values = next(file.iter_records(bucket, int(file.sizes[bucket])), empty)
        yield SparseRows(sparse.csr_array((values, (rows - start, columns)), (min(height, shape[0] - start), shape[1])))


def read_large_sparse_rows(path: Path, options: ReadOptions) -> SparseRows | None:
    """Return the sparse matrix of an archive in temporary files, transposed if `options` say so.

    Return None if it is small or irregular. The reader that loads it then reports any damage.
    """
    try:
        return _read_large_sparse_rows(path, options)
    except DiskFullError:
        raise
    except (KeyError, TypeError, IndexError, ValueError):
        return None


def _read_large_sparse_rows(path: Path, options: ReadOptions) -> SparseRows | None:
    with zipfile.ZipFile(path) as archive:
        if not _is_large(sum(member.file_size for member in archive.infolist()), options):
            return None
        layout = read_member(archive, "format", options).astype(str).item()
        row_count, column_count = shape = read_member(archive, "shape", options).tolist()
        names = {"coo": ("row", "col"), "csr": ("indices", "indptr"), "csc": ("indices", "indptr")}[layout]
        arrays = {name: read_member(archive, name, options, is_spilled=True) for name in ("data", *names)}
        shape, value_count = shape[:: -1 if options.transpose else 1], len(arrays["data"])
        is_regular = 0 < shape[0] <= _MAX_ROWS_PER_VALUE * value_count and 0 < shape[1] <= MAX_COLUMNS
        if not is_regular or arrays["data"].dtype.kind not in "biuf":
            return None
        if layout == ("csc" if options.transpose else "csr"):
            rows = SparseRows(CsrArrays(arrays["data"], arrays["indices"], arrays["indptr"], (shape[0], shape[1])))
            for _ in _iter_valid_batches(rows):
                pass
            return rows
        triplets = _iter_triplets(arrays, (row_count, column_count), layout)
        if options.transpose:
            triplets = ([columns, rows, values] for rows, columns, values in triplets)
        batches = _sort_by_row(triplets, shape, value_count, options)
        return build_sparse_rows(batches, lambda: options.create_builder(max_bytes=0))
