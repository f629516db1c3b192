"""Matrix Market files, dense or sparse."""

import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import io

from tiledist.formats.binary.npy import build_array_rows
from tiledist.formats.binary.sparse import build_sparse_rows, convert_to_csr
from tiledist.formats.paths import split_suffix
from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.formats.text.compression import estimate_decompressed_size

# An entry takes at least one byte. The margin is for the estimated size of a compressed file.
_MAX_ENTRIES_PER_BYTE = 16


def read(path: Path, options: ReadOptions) -> FileRows:
    """Read the matrix. SciPy allocates the entries that the header states, so their count is checked first."""
    file_size, compression = path.stat().st_size, split_suffix(path)[1]
    text_size = estimate_decompressed_size(pa.OSFile(bytes(path)), compression) if compression else file_size
    if compression == "zstd":
        raise ValueError("a Matrix Market file may be compressed only as .gz or .bz2")
    try:
        if (entry_count := io.mminfo(path)[2]) > _MAX_ENTRIES_PER_BYTE * text_size:
            raise ValueError(f"its header claims {entry_count:,} entries")
        matrix = io.mmread(path, spmatrix=False)
    except (ValueError, OverflowError, EOFError, RuntimeError, zlib.error) as error:
        raise ValueError(f"is truncated, corrupt, or not a Matrix Market file ({error})") from error
    if isinstance(matrix, np.ndarray):
        return build_array_rows(path, matrix, options, [])
    return build_sparse_rows(path, convert_to_csr(matrix, file_size, options), options, [])
