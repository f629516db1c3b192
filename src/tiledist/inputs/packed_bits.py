"""Sets as packed bits."""

from typing import Any, Literal

import numpy as np

from tiledist_kernels.contract import Array
from tiledist_kernels.pickling import STATE_VERSION, use_public_path, validate_state_version

from ..runtime.options import validate_integer
from ..sources import tensors
from ..sources.memory_maps import is_mapped, lease_pages
from ..sources.temporary_files import iter_row_slices

type BitOrder = Literal["big", "little"]


def _validate_padding(packed: Array, n_bits: int, bitorder: BitOrder) -> None:
    """Raise `ValueError` if a bit past the first `n_bits` of a row is set: it would be lost."""
    full_byte_count, extra_bit_count = divmod(n_bits, 8)
    if full_byte_count == packed.shape[1]:
        return
    mask = int(np.packbits(np.arange(8) >= extra_bit_count, bitorder=bitorder)[0])
    batches = (lease_pages(packed[rows]) for rows in iter_row_slices(packed.shape)) if is_mapped(packed) else [packed]
    with tensors.use_array_device(packed):
        if not any((rows[:, full_byte_count] & mask).any() or rows[:, full_byte_count + 1 :].any() for rows in batches):
            return
    other_order = "'little', as RDKit and FPS files do" if bitorder == "big" else "'big', as numpy.packbits does"
    raise ValueError(
        f"packed has a set bit past n_bits={n_bits} with bitorder={bitorder!r}; check n_bits, clear the padding, "
        f"or see whether the bytes use bitorder={other_order}"
    )


@use_public_path
class Bits:
    """Rows of bits, eight to a byte, for the set measures. The bytes are not copied.

    Parameters
    ----------
    packed : uint8 array of shape (n, ceil(n_bits / 8)), or wider
        It may be on a GPU, on disk or in Dask.
    n_bits : int
        The length of a row. A set bit past it is an error.
    bitorder : {"big", "little"}
        As in `numpy.packbits`: whether a byte's highest or lowest bit comes first. RDKit's `BitVectToBinaryText` and
        FPS files use "little".

    Examples
    --------
    >>> import numpy as np
    >>> import tiledist as td
    >>> bits = td.Bits(np.packbits([[1, 1, 0], [0, 1, 1]], axis=1), 3)
    >>> td.pdist(bits, "hamming", normalize=False)
    array([2.])
    """

    dtype = np.dtype(bool)
    ndim = 2

    def __init__(self, packed: Any, n_bits: int, bitorder: BitOrder = "big") -> None:
        if bitorder not in ("big", "little"):
            raise ValueError(f"bitorder must be 'big' or 'little', not {bitorder!r}")
        self.bitorder: BitOrder = bitorder
        self.validates_padding = True
        """False for migrated bits, whose padding is ignored."""
        self.n_bits, self.origin = validate_integer("n_bits", n_bits), tensors.get_origin(packed)
        if tensors.is_tensor(packed) or tensors.is_dlpack_only(packed):
            packed = tensors.as_array(packed)
        elif not hasattr(packed, "dtype"):
            packed = np.asarray(packed)
            packed = packed.astype(np.uint8) if packed.dtype.kind in "iu" and not (packed >> 8).any() else packed
        if packed.dtype != np.uint8:
            raise TypeError(f"packed must hold uint8, not {packed.dtype}; numpy.packbits(rows, axis=1) packs 0s and 1s")
        if len(packed.shape) != 2:
            raise ValueError(f"packed must have two dimensions, rows and bytes, but has shape {packed.shape}")
        if 8 * packed.shape[1] < self.n_bits:
            raise ValueError(f"n_bits is {n_bits}, but rows of {packed.shape[1]} bytes hold {8 * packed.shape[1]} bits")
        if isinstance(packed, np.ndarray) or tensors.is_tensor(packed):  # Stored rows are checked as they are read.
            _validate_padding(packed, self.n_bits, bitorder)
        self.packed: Array = packed

    @property
    def shape(self) -> tuple[int, int]:
        """The row count and the bit count."""
        return self.packed.shape[0], self.n_bits

    @property
    def base(self) -> Array:
        """The array that owns the memory, as `ndarray.base`."""
        return self.packed

    def __len__(self) -> int:
        return self.packed.shape[0]

    def __getitem__(self, rows: Any) -> "Bits":
        """Return the rows that a slice, a list or a mask selects."""
        if isinstance(rows, tuple) or not (isinstance(rows, slice) or np.ndim(rows) == 1):
            raise TypeError(f"Bits are indexed by a slice, a list or a mask of rows, not by {rows!r}")
        return self._replace_packed(tensors.take_rows(self.packed, rows))

    def copy(self) -> "Bits":
        """Return the same rows with a copy of the bytes."""
        with tensors.use_array_device(self.packed):
            return self._replace_packed(self.packed.copy())

    def _replace_packed(self, packed: Array) -> "Bits":
        other = object.__new__(type(self))
        vars(other).update(vars(self), packed=packed)
        vars(other).pop("ids", None)  # Those from `tiledist.read` belong to all the rows.
        return other

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": STATE_VERSION,
            "packed": self.packed,
            "n_bits": self.n_bits,
            "bitorder": self.bitorder,
            "validates_padding": self.validates_padding,
            "origin": self.origin.export_state(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        validate_state_version("tiledist.Bits", state)
        self.packed, self.n_bits, self.bitorder = state["packed"], state["n_bits"], state["bitorder"]
        self.validates_padding, self.origin = state["validates_padding"], tensors.Origin.from_state(state["origin"])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Return the unpacked rows, as booleans."""
        if copy is False:
            raise ValueError("Bits cannot be unpacked without a copy")
        packed = np.asarray(tensors.to_host_array(self.packed))
        if self.validates_padding and not isinstance(self.packed, np.ndarray):
            _validate_padding(packed, self.n_bits, self.bitorder)
        unpacked = np.unpackbits(packed, axis=1, count=self.n_bits, bitorder=self.bitorder).view(bool)
        return unpacked.astype(dtype or bool, copy=False)

    def __repr__(self) -> str:
        return f"Bits({len(self)} rows, n_bits={self.n_bits})"
