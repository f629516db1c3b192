"""The .npy files and Zarr arrays that a matrix is written into, block by block.

Opening one that exists rebuilds its metadata and drops what is unreadable. The values that remain are unverified.
"""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from tiledist.formats.registry import import_format
from tiledist.runtime.locks import remove_path
from tiledist.sources.memory_maps import preallocate_file


def open_npy_output(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.memmap:
    """Map the file `path` for writing, as an array of `shape` and `dtype`."""
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": tuple(map(int, shape))}
    path.touch()
    with path.open("rb+") as file:
        np.lib.format.write_array_header_1_0(file, header)
        preallocate_file(file, file.tell() + math.prod(shape) * dtype.itemsize)
    return np.lib.format.open_memmap(path, "r+")


def open_zarr_output(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Open the directory `path` for writing, as a Zarr array of `shape` and `dtype`."""
    path.mkdir(exist_ok=True)
    chunk_indices = {}
    for file in [file for file in path.rglob("*") if not file.is_dir()]:
        key = file.relative_to(path).as_posix()
        if re.fullmatch(r"c(/\d+)+|\d+(\.\d+)*", key):  # The chunk keys of Zarr formats 3 and 2.
            chunk_indices[file] = tuple(map(int, re.findall(r"\d+", key)))
        else:
            remove_path(file)
    array = import_format("binary.stores").open_zarr(path, shape, dtype)
    for file, index in chunk_indices.items():
        try:
            array.blocks[index]
        except (OSError, RuntimeError, ValueError, IndexError):  # Writing to a part of this chunk would fail too.
            remove_path(file)
    return array
