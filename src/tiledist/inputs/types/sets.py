"""The `registry.Reader` of sets. Their rows are `Bits`, or a plain matrix that is packed a block at a time.

Either may be `StoredRows`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Backend, Domain, KernelSpec, PackedSets, Rows, RowStatus
from tiledist_kernels.cpu.sets.packing import pack_words

from ...sources.stored import StoredRows
from ...sources.tensors import HOST, preserve_subnormals
from ..arrays import is_sparse, read_matching_rows
from ..frames import Labels
from ..packed_bits import BitOrder, Bits
from ..stored_inputs import open_stored_rows
from . import dense

MAX_BITS = 1 << 29
_STAGING_ELEMENTS = 1 << 18


def wrap_packed_bytes(packed: Array, bit_count: int, bitorder: BitOrder, validates_padding: bool) -> Bits:
    """Return in-memory bytes as `Bits`. Unless `validates_padding`, padding bits are cleared instead of rejected."""
    if not validates_padding:
        unpacked = np.unpackbits(HOST.convert_array(packed), axis=1, count=bit_count, bitorder=bitorder)
        packed = np.packbits(unpacked, axis=1, bitorder=bitorder)
    return Bits(packed, bit_count, bitorder)


def _unpack_chunk(packed: Array, bit_count: int, bitorder: BitOrder, validates_padding: bool) -> Array:
    return np.asarray(wrap_packed_bytes(packed, bit_count, bitorder, validates_padding))


class StoredBits(StoredRows):
    """`Bits` whose bytes are read on demand."""

    def __init__(self, packed: StoredRows, bit_count: int, bitorder: BitOrder, validates_padding: bool) -> None:
        super().__init__((len(packed), bit_count), bool)
        self.packed_rows, self.bitorder, self.validates_padding = packed, bitorder, validates_padding
        self.is_lazy, self.is_persisted = packed.is_lazy, getattr(packed, "is_persisted", False)

    def get_slab_offsets(self) -> np.ndarray:
        return self.packed_rows.get_slab_offsets()

    def _wrap_bytes(self, packed: Array) -> Bits:
        return wrap_packed_bytes(packed, self.shape[1], self.bitorder, self.validates_padding)

    def read(self, start: int, stop: int) -> Bits:
        return self._wrap_bytes(self.packed_rows.read(start, stop))

    def gather(self, indices: np.ndarray) -> Bits:
        return self._wrap_bytes(self.packed_rows.gather(indices))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    @property
    def array(self) -> Any:
        """A Dask array of booleans, because a task cannot distinguish packed bytes from uint8 values."""
        packed = self.packed_rows.array.rechunk({1: -1})  # type: ignore[attr-defined]
        arguments = self.shape[1], self.bitorder, self.validates_padding
        chunks = packed.chunks[0], self.shape[1:]
        return packed.map_blocks(_unpack_chunk, *arguments, chunks=chunks, meta=np.empty((0, 0), bool))


def matches_inputs(inputs: Sequence[Any]) -> bool:
    if any(isinstance(data, Bits | StoredBits) for data in inputs):
        return not any(map(is_sparse, inputs))
    return all(str(getattr(data, "dtype", "")).endswith("bool") and not is_sparse(data) for data in inputs)


def read(name: str, data: Any) -> Rows:
    rows: Rows = data if isinstance(data, Bits) else dense.read(name, data)
    if isinstance(data, Bits) and (packed := open_stored_rows(name, data.packed)) is not None:
        rows = StoredBits(packed, data.n_bits, data.bitorder, data.validates_padding)
    if rows.shape[1] > MAX_BITS:
        raise ValueError(f"{name} has {rows.shape[1]:,} columns; sets can have {MAX_BITS:,}, or more as sparse rows")
    return rows


def read_like(name: str, data: Any, other_name: str, other: Rows, labels: Labels) -> Rows:
    return read_matching_rows(name, data, other_name, other, labels, read)


def estimate_row_width(rows: Rows) -> int:
    """Return twice the word count, since a packed block holds both the words and their bit slices."""
    return 2 * _count_words(rows.shape[1])


def _count_words(bit_count: int) -> int:
    return -(-bit_count // 128) * 2


def _reverse_bits(words: Array) -> Array:
    """Return uint64 `words` with the bits of each byte in reverse order."""
    for shift, mask in ((4, 0x0F0F0F0F0F0F0F0F), (2, 0x3333333333333333), (1, 0x5555555555555555)):
        words = (words >> np.uint64(shift)) & np.uint64(mask) | (words & np.uint64(mask)) << np.uint64(shift)
    return words


def _pack_bytes(packed: Array, bit_count: int, xp: Any) -> Array:
    byte_count, word_count = -(-bit_count // 8), _count_words(bit_count)
    source = packed[:, :byte_count]
    if xp is np:
        if bit_count == 64 * word_count and source.flags.c_contiguous and not source.ctypes.data % 8:
            return source.view(np.uint64)
        words = np.empty((len(source), word_count), np.uint64)
        pack_words(source, bit_count, words, packed=True)
        return words
    padded = xp.zeros((len(source), 8 * word_count), np.uint8)
    padded[:, :byte_count] = source
    padded[:, byte_count - 1] &= 0xFF << -bit_count % 8 & 0xFF
    return padded.view(np.uint64)


def _find_non_binary_rows(values: Array, xp: Any) -> np.ndarray | None:
    """Return a mask of the rows with a value other than 0 and 1, or None if there is none."""
    if values.dtype.kind == "b" or (values.dtype.kind != "f" and int(values.min()) >= 0 and int(values.max()) <= 1):
        return None
    values = preserve_subnormals(values, xp)
    is_invalid = (values != 0) & (values != 1)
    return HOST.convert_array(is_invalid.any(axis=1)) if is_invalid.any() else None


def _pack_matrix(rows: Array, staging_elements: int, domain: Domain, xp: Any) -> tuple[Array, np.ndarray | None]:
    row_count, bit_count = rows.shape
    words, status = xp.empty((row_count, _count_words(bit_count)), np.uint64), np.zeros(row_count, np.uint8)
    batch_rows = max(row_count, 1) if xp is np and rows.itemsize == 1 else max(staging_elements // bit_count, 1)
    for start in range(0, row_count, batch_rows):
        values, out = rows[start : start + batch_rows], words[start : start + batch_rows]
        members = values if values.itemsize == 1 else preserve_subnormals(values, xp) != 0
        if xp is np:
            pack_words(members, bit_count, out)
        else:
            padded = xp.zeros((len(values), 64 * out.shape[1]), bool)
            padded[:, :bit_count] = members
            out[...] = xp.packbits(padded.ravel()).view(np.uint64).reshape(out.shape)  # CuPy's takes no axis.
        if domain is Domain.BINARY and (is_non_binary := _find_non_binary_rows(values, xp)) is not None:
            status[start : start + batch_rows][is_non_binary] = RowStatus.OUTSIDE_DOMAIN
        if values.dtype.kind == "f" and not (is_finite := xp.isfinite(values)).all():
            status[start : start + batch_rows][~HOST.convert_array(is_finite.all(axis=1))] = RowStatus.UNDEFINED
    return words, status if np.count_nonzero(status) else None


def convert_block(backend: Backend, spec: KernelSpec, name: str, rows: Rows, row_start: int) -> PackedSets:
    """Return the rows as words. Host rows are packed on the host for any back end, which reduces the transfer."""
    source, bit_count = rows.packed if isinstance(rows, Bits) else rows, rows.shape[1]
    source = source if isinstance(source, np.ndarray) else backend.to_device(source)
    xp = np if isinstance(source, np.ndarray) else backend.xp
    status = None
    if not isinstance(rows, Bits):
        staging_elements = _STAGING_ELEMENTS * (1 if xp is np else backend.block_bytes >> 21 or 1)
        words, status = _pack_matrix(source, staging_elements, spec.variant.formula.domain, xp)
    elif rows.bitorder == "big":
        words = _pack_bytes(source, bit_count, xp)
    else:  # Complete bytes are copied, since the mask of a partial byte assumes big bit order.
        words = _reverse_bits(_pack_bytes(source, 8 * -(-bit_count // 8), xp))
    return PackedSets(backend.to_device(words), bit_count, status)
