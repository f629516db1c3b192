"""The binary files of nearest-neighbor benchmarks. All are little-endian.

In the .fvecs family each row starts with its length. The .fbin family starts with the numbers of rows and columns.
"""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from tiledist.formats.binary.npy import build_array_rows
from tiledist.formats.output.results import Result
from tiledist.formats.rows import FileRows, NoRowsError, ReadOptions
from tiledist.sources.memory_maps import lease_pages
from tiledist.sources.stored import SLAB_BYTES
from tiledist.sources.temporary_files import iter_row_slices

_VECS_DTYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
_BIN_DTYPES = {".fbin": "<f4", ".f16bin": "<f2", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}


def _map_vecs(path: Path, dtype: np.dtype, file_size: int) -> np.ndarray:
    if not file_size:
        raise NoRowsError("is empty, or was truncated")
    feature_count = int(np.fromfile(path, "<i4", 1)[0]) if file_size >= 4 else 0
    record_bytes = 4 + feature_count * dtype.itemsize
    if feature_count < 1 or file_size % record_bytes:
        raise ValueError(
            f"its {file_size:,} bytes are not a multiple of the row size ({feature_count:,} {dtype.name} values, as "
            "its first row states); it is truncated, its rows differ in length, or its suffix is wrong"
        )
    records = np.memmap(path, np.uint8, "r").reshape(-1, record_bytes)
    block_rows = max(SLAB_BYTES // record_bytes, 1)
    for start in range(0, len(records), block_rows):
        lengths = lease_pages(records[start : start + block_rows])[:, :4].view("<i4")[:, 0]
        if len(mismatches := np.flatnonzero(lengths != feature_count)):
            problem = f"row {start + mismatches[0]} has {lengths[mismatches[0]]} values and row 0 has {feature_count}"
            raise ValueError(f"{problem}; all vectors must have one length")
    return records[:, 4:].view(dtype)


def _map_bin(path: Path, dtype: np.dtype, file_size: int) -> np.ndarray:
    if file_size < 8:
        raise ValueError("is truncated: it has no header")
    row_count, feature_count = np.fromfile(path, "<u4", 2).tolist()
    if file_size == 8 and not row_count:
        raise NoRowsError("has a header but no rows")
    if (expected_size := 8 + row_count * feature_count * dtype.itemsize) != file_size or file_size == 8:
        advice = (
            "if it was truncated deliberately, correct its first four bytes"
            if expected_size > file_size
            else "is its suffix wrong?"
        )
        raise ValueError(
            f"its header claims {row_count:,} rows of {feature_count:,} {dtype.name} values, or "
            f"{expected_size:,} bytes, and it has {file_size:,}; {advice}"
        )
    return np.memmap(path, dtype, "r", 8, (row_count, feature_count))


def read(path: Path, options: ReadOptions) -> FileRows:
    """Memory-map the rows."""
    suffix, file_size = path.suffix.lower(), path.stat().st_size
    values = (_map_vecs if suffix in _VECS_DTYPES else _map_bin)(
        path, np.dtype((_VECS_DTYPES | _BIN_DTYPES)[suffix]), file_size
    )
    return build_array_rows(path, values, options, [f"{len(values):,} rows of {values.shape[1]:,} {values.dtype.name}"])


def write(stream: BinaryIO, result: Result, suffix: str) -> list[str]:
    """Write each query's neighbor indices. In .bin the distances follow, in DiskANN's layout."""
    indices = result.arrays["indices"]
    if suffix != ".ivecs":
        stream.write(np.array(indices.shape, "<u4").data)
    for rows in iter_row_slices(indices.shape):
        if (batch := indices[rows]).max(initial=0) >= 2**31:
            raise ValueError(f"{suffix} holds row numbers below 2^31; write .npz or .parquet")
        batch = np.insert(batch, 0, batch.shape[1], axis=1) if suffix == ".ivecs" else batch
        stream.write(np.ascontiguousarray(batch, "<i4").data)
    for rows in iter_row_slices(indices.shape) if suffix == ".bin" else ():
        stream.write(np.ascontiguousarray(result.arrays["distances"][rows], "<f4").data)
    return [f"{suffix} holds row numbers, not ids"] * ("neighbor_ids" in result.arrays)
