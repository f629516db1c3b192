"""Binary rows: packed bits, and the types of chemical fingerprints."""

from dataclasses import replace

import numpy as np

from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.inputs.packed_bits import Bits
from tiledist.sources.memory_maps import lease_pages
from tiledist.sources.stored import StoredRows
from tiledist.sources.temporary_files import iter_row_slices


def require_same_fingerprint_type(first: FileRows, second: FileRows) -> None:
    """Raise an error if both files state a fingerprint type, and the two differ."""
    if first.fingerprint_type and second.fingerprint_type and first.fingerprint_type != second.fingerprint_type:
        raise ValueError(
            f"{first.source} has fingerprints of the #type {first.fingerprint_type!r} and {second.source} of "
            f"{second.fingerprint_type!r}, whose bits do not correspond; generate both with the same method"
        )


def _has_byte_dtype(rows: FileRows) -> bool:
    """Return whether the features are stored as 8-bit integers."""
    if rows.table is None or len(rows.positions) != 1:
        return rows.values.dtype in (np.uint8, np.int8)
    return str(getattr(rows.table.schema.field(rows.positions[0]).type, "value_type", "")) in ("uint8", "int8")


def resolve_packed_bits(rows: FileRows, options: ReadOptions) -> FileRows:
    """Return the rows as `Bits` under --packed. Without it, bytes that may be packed bits are an error."""
    values = rows.values
    if not isinstance(values, np.ndarray | StoredRows) or options.packed is False:
        return rows
    blocks = (lease_pages(np.asarray(values[span])) for span in iter_row_slices(values.shape))
    if not options.packed:
        # Under hamming, small integers are codes of categories. Packed bits set the highest bit of some byte.
        limit = 1 if options.comparison == "sets" else 127
        if _has_byte_dtype(rows) and any(
            np.fmax.reduce(x, None) > limit or np.fmin.reduce(x, None) < 0 for x in blocks
        ):
            raise ValueError(
                "holds bytes that may be packed bits; pass --packed if each is eight bits, as numpy.packbits writes "
                "them, or --no-packed if each is one feature"
            )
        return rows
    if values.dtype != np.uint8:
        builder = options.create_builder()
        for block in blocks:
            if not ((block >= 0) & (block <= 255) & (block == np.trunc(block))).all():
                raise ValueError(
                    "--packed needs integers from 0 to 255; save the bytes as uint8 (add 128 to signed ones)"
                )
            builder.append_rows(block.astype(np.uint8))
        values = builder.build_array()
    bit_count = 8 * values.shape[1]
    # The other file may be fingerprints whose length is not a multiple of eight.
    if options.reference is not None and bit_count - 8 < options.reference.values.shape[1] < bit_count:
        bit_count = options.reference.values.shape[1]
    notes = *rows.notes, f"the bytes are read as {bit_count:,} bits a row"
    return replace(rows, values=Bits(values, bit_count), columns=None, notes=notes)
