"""Value decoding and path resolution for Zarr arrays and HDF5 datasets."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .rounding import as_float64


class ValueEncoding(NamedTuple):
    """How stored values are packed under the CF conventions, which netCDF and xarray follow."""

    scale: float
    offset: float
    fill_values: np.ndarray
    stored_dtype: np.dtype[Any]
    decoded_dtype: np.dtype[Any]

    @classmethod
    def from_array(cls, array: Any) -> "ValueEncoding | None":
        """Return the encoding that an array's attributes state, or None if its values are plain."""
        attributes, dtype = array.attrs, np.dtype(array.dtype)
        if dtype.kind not in "fiu":
            return None
        declared_fills = [attributes[name] for name in ("_FillValue", "missing_value") if name in attributes]
        if "_ARRAY_DIMENSIONS" in attributes:  # In Zarr format 2, xarray keeps _FillValue as the array's fill value.
            declared_fills.append(getattr(array, "fill_value", None))
        try:
            fills = [fill for value in declared_fills if value is not None for fill in _parse_fill_values(value)]
            fill_values = np.array([fill for fill in fills if fill == fill]).astype(dtype)
            scale, offset = (
                float(np.asarray(attributes.get(name, default)).item())
                for name, default in (("scale_factor", 1), ("add_offset", 0))
            )
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"the scale_factor, add_offset or _FillValue of the array {array.name} is not one number ({error})"
            ) from error
        is_unsigned = dtype.kind == "i" and attributes.get("_Unsigned") in ("true", b"true")
        is_scaled = (scale, offset) != (1, 0)
        if not (is_scaled or is_unsigned or len(fill_values)):
            return None
        is_float32 = dtype.kind == "f" and dtype.itemsize <= 4 and not is_scaled
        stored_dtype = np.dtype(dtype.str.replace("i", "u")) if is_unsigned else dtype
        return cls(scale, offset, fill_values, stored_dtype, np.dtype(np.float32 if is_float32 else np.float64))

    def decode(self, name: str, stored: np.ndarray, first_row: int = 0) -> np.ndarray:
        """Return the values of rows numbered from `first_row`, with NaN for fill values."""
        is_missing = np.isin(stored, self.fill_values)
        present = np.where(is_missing, 0, stored.view(self.stored_dtype))
        values = as_float64(name, present, first_row) * self.scale + self.offset
        values[is_missing] = np.nan
        return values.astype(self.decoded_dtype, copy=False)


def _parse_fill_values(value: Any) -> list[Any]:
    if isinstance(value, str):  # In Zarr format 3, xarray writes a float's bytes in Base64.
        return np.frombuffer(base64.b64decode(value), "<f8").tolist() if value.endswith("=") else [float(value)]
    return np.ravel(value).tolist()


def read_decoded_array(array: Any) -> np.ndarray:
    """Return all decoded values of a Zarr array or an HDF5 dataset."""
    encoding, stored = ValueEncoding.from_array(array), np.asarray(array)
    return stored if encoding is None else encoding.decode(array.name, stored)


def list_chunk_rows(array: Any, default_bytes: int) -> Sequence[int]:
    """Return the row count of each chunk of a matrix along axis 0. Unchunked rows are split at `default_bytes`."""
    try:
        chunks = array.chunks
    except NotImplementedError:  # Zarr's rectilinear grid has no single chunk shape.
        return array.read_chunk_sizes[0]
    chunk_rows = chunks[0] if chunks else max(default_bytes // (array.shape[1] * array.dtype.itemsize + 1), 1)
    return [chunk_rows] * -(-array.shape[0] // chunk_rows)


def make_store_path_absolute(array: Any) -> Path | None:
    """Make the path of a local Zarr array absolute, and return it.

    Zarr reads an absent chunk as the fill value, so a relative path gives zeros in any other working directory.
    """
    store: Any = getattr(array, "store", None)
    if not isinstance(root := getattr(store, "root", None), Path):
        return None
    store.root = Path(os.path.abspath(root))
    return store.root / array.path


def find_zarr_metadata(directory: Path) -> Path | None:
    """Return the metadata file of the Zarr array at `directory`, or None if there is none."""
    return next((directory / name for name in ("zarr.json", ".zarray") if (directory / name).is_file()), None)


def get_store_url(array: Any) -> Path | None:
    """Return the URL of a Zarr array whose store is an fsspec file system."""
    store: Any = getattr(array, "store", None)
    if (filesystem := getattr(store, "fs", None)) is None:
        return None
    return Path(getattr(filesystem, "sync_fs", filesystem).unstrip_protocol(store.path), array.path)


def require_zarr_array(directory: Path) -> None:
    """Raise an error if this process does not see a Zarr array at `directory`."""
    if find_zarr_metadata(directory) is None:
        raise ValueError(
            f"{directory}: this process finds no Zarr array there; keep the array, and the working directory in which "
            "it was opened, until the call ends, and give every worker access to it at that path"
        )
