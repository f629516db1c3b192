"""Zarr arrays and HDF5 datasets. Their rows stay on disk until they are needed."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tiledist.formats.binary.npy import build_array_rows, choose_array
from tiledist.formats.output.results import Result
from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.runtime.extras import import_extra
from tiledist.sources.limits import BYTE_LIMIT, CHUNK_LIMIT, ROW_LIMIT, VALUE_LIMIT
from tiledist.sources.memory_maps import lease_pages
from tiledist.sources.stored import ArrayRows, is_optional_instance, is_store
from tiledist.sources.stores import ValueEncoding, read_decoded_array
from tiledist.sources.temporary_files import iter_row_slices
from tiledist.sources.urls import get_url, open_filesystem

_MAX_GROUP_DEPTH = 8
# The metric names of ann-benchmarks, mapped to those of tiledist.
_METRICS = {"euclidean": "euclidean", "angular": "cosine", "hamming": "hamming", "jaccard": "jaccard"}
# The metric names of other benchmarks.
_METRIC_ALIASES = {
    "l2": "euclidean",
    "normalized": "cosine",
    **dict.fromkeys(("ip", "dot", "inner_product", "innerproduct", "mips"), "negative_dot"),
}


def find_arrays(group: Any, prefix: str = "", visited: set[Any] | None = None) -> dict[str, Any]:
    """Return the arrays below `group`, by path. HDF5 links can form cycles, so each group is visited once."""
    arrays, visited = {}, set() if visited is None else visited
    if prefix.count("/") >= _MAX_GROUP_DEPTH or (identity := getattr(group, "id", prefix)) in visited:
        return {}
    visited.add(identity)
    for name in sorted(group.keys()):
        if is_store(member := group.get(name)):
            arrays[prefix + name] = member
        elif hasattr(member, "keys"):
            arrays |= find_arrays(member, f"{prefix}{name}/", visited)
    return arrays


def _get_stored_size(array: Any, path: Path) -> int:
    """Return the size of the files that hold an array of the store at `path`."""
    if is_optional_instance(array, "zarr", "Array"):
        filesystem, location = open_filesystem(path / array.path)
        return filesystem.du(location)
    file = Path(array.file.filename)
    names = [source.file_name for source in array.virtual_sources()] if array.is_virtual else []
    sources = {file, *(file.parent / name for name in names), *(Path(entry[0]) for entry in array.external or ())}
    return sum(source.stat().st_size for source in sources if source.is_file())


def enforce_store_limits(array: Any, path: Path) -> Any:
    """Return an array of the store at `path`, or raise `LimitError`. Unwritten chunks take no space in a store."""
    shape = array.shape or ()
    try:
        chunk_shape = array.chunks or shape
    except NotImplementedError:  # A rectilinear grid lists each of its chunks.
        chunk_shape = tuple(map(max, array.read_chunk_sizes))
    chunk_count = math.prod(-(-length // max(size, 1)) for length, size in zip(shape, chunk_shape, strict=True))
    value_count = max(math.prod(shape), math.prod(chunk_shape))
    claims = [(ROW_LIMIT, max(shape, default=0)), (VALUE_LIMIT, value_count), (CHUNK_LIMIT, chunk_count)]
    if array.dtype.kind not in "biuf":
        claims.append((BYTE_LIMIT, value_count * array.dtype.itemsize))
    if any(count > limit.base_count for limit, count in claims):  # Listing a large Zarr store takes time.
        stored_size = _get_stored_size(array, path)
        for limit, count in claims:
            limit.enforce(count, stored_size)
    return array


def open_array_values(array: Any, path: Path) -> Any:
    """Return the decoded values of an array of the store at `path`. A matrix stays on disk."""
    enforce_store_limits(array, path)
    return ArrayRows(array) if array.ndim == 2 else read_decoded_array(array)


def read(path: Path, options: ReadOptions) -> FileRows:
    """Open the array that `options.array` names, or else the only matrix in the file."""
    if path.suffix.lower() != ".zarr":
        return _read_store(path, import_extra("h5py", "hdf5", "reading HDF5").File(path.resolve(), "r"), options)
    zarr = import_extra("zarr", "zarr", "reading .zarr")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        try:
            store = zarr.open(get_url(path) or path.resolve(), mode="r")
        except (ValueError, KeyError, FileNotFoundError) as error:
            raise ValueError(f"is corrupt, or is not a Zarr array or group ({error})") from error
        return _read_store(path, store, options)


def _read_store(path: Path, array: Any, options: ReadOptions) -> FileRows:
    notes, metric = [], None
    if not is_store(array):
        arrays = find_arrays(array)
        is_benchmark = {"train", "test"} <= arrays.keys()  # The ann-benchmarks layout.
        if "train" in arrays:
            metric_name = array.attrs.get("distance", array.attrs.get("metric", ""))
            metric_name = (metric_name.decode() if isinstance(metric_name, bytes) else str(metric_name)).strip().lower()
            metric = (_METRICS | _METRIC_ALIASES).get(metric_name, metric_name) or None
        if options.array is None and is_benchmark:
            if arrays["train"].ndim != 2:
                raise ValueError("is a benchmark of sparse sets, which cannot be read; save them as a sparse .npz")
            name = "test" if options.reference else "train"
            notes += (
                []
                if options.reference or options.is_shared
                else ["name it as --queries too, to search for its test rows"]
            )
        else:
            name = choose_array({name: member.shape for name, member in arrays.items()}, options)
        array = arrays[name]
        notes.insert(0, f"the rows are those of {name}")
    values = open_array_values(array, path)
    if ValueEncoding.from_array(array):
        notes.append("the values are decoded by the array's scale_factor, add_offset and _FillValue")
    return replace(build_array_rows(path, values, options, notes), metric=metric)


def write(stream: BinaryIO, result: Result, suffix: str) -> list[str]:
    """Write a search in the ann-benchmarks layout, with the base rows, the queries and the metric name."""
    assert result.search_inputs is not None
    base, queries, metric = result.search_inputs
    with import_extra("h5py", "hdf5", "writing HDF5").File(stream, "w") as file:
        metric_name = next((name for name, tiledist_name in _METRICS.items() if tiledist_name == metric), metric)
        point_type = {"b": "bit", "f": "float"}.get(base.dtype.kind, base.dtype.name)
        file.attrs.update(type="dense", distance=metric_name, dimension=base.shape[1], point_type=point_type)
        arrays = {"train": base, "test": queries}
        arrays |= {"neighbors": result.arrays["indices"], "distances": result.arrays["distances"]}
        for name, array in arrays.items():
            dataset = file.create_dataset(name, array.shape, array.dtype)
            for rows in iter_row_slices(array.shape):
                dataset[rows] = lease_pages(array[rows])
    return []


def is_zarr_array(path: Path) -> bool:
    """Return whether a directory is a single Zarr array. A .zarr output may replace nothing else."""
    zarr = import_extra("zarr", "zarr", "writing .zarr")
    try:
        zarr.open_array(get_url(path) or path, mode="r")
    except (ValueError, KeyError, OSError):
        return False
    return True


def open_zarr_read_only(path: Path) -> Any:
    """Open a finished Zarr array, read-only."""
    return import_extra("zarr", "zarr", "reading .zarr").open_array(path, mode="r")


def open_zarr(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Create a Zarr array for writing, or open the one that exists at `path`."""
    zarr = import_extra("zarr", "zarr", "writing .zarr")
    return zarr.open_array(path, mode="a", shape=shape, dtype=dtype, chunks=(1024, 1024) if shape[1:] else (1 << 20,))
