"""NumPy's archives: a sparse matrix, or named dense arrays. Nothing is unpickled."""

import zipfile
from pathlib import Path

from tiledist.formats.binary.archives import ARCHIVE_ERRORS, read_member_shapes
from tiledist.formats.binary.large_archives import read_member
from tiledist.formats.binary.npy import build_array_rows, choose_array
from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.sources.limits import enforce_shape_limits


def read(path: Path, options: ReadOptions) -> FileRows:
    """Read the sparse matrix, the array that `options.array` names, or else the only matrix."""
    file_size = path.stat().st_size
    try:
        with zipfile.ZipFile(path) as archive:
            shapes = read_member_shapes(archive, file_size)
            if {"format", "shape", "data"} <= shapes.keys():
                from tiledist.formats.binary import sparse

                return sparse.read(path, options)
            name = choose_array(shapes, options)
            enforce_shape_limits(shapes[name], file_size)
            values = read_member(archive, name, options)
    except ARCHIVE_ERRORS as error:
        raise ValueError(f"is truncated, corrupt, or not a .npz file ({error})") from error
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise ValueError("holds pickled objects, which are never loaded; save a numeric array") from error
        raise
    return build_array_rows(path, values, options, [f"the rows are those of {name}"])
