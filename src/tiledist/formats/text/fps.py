"""Chemical fingerprints in the FPS format: header lines that start with #, then hex digits, a tab and an id."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiledist.formats.rows import FileRows, NoRowsError, ReadOptions
from tiledist.formats.text.text_file import TextFile
from tiledist.inputs.packed_bits import Bits
from tiledist.tables.arrow_arrays import strings_to_arrow

# FPS numbers a byte's bits from the least significant, and Bits from the most significant.
_BIT_REVERSAL_TABLE = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_BATCH_BYTES, _ID_BYTES = 1 << 21, 64


def _parse_bit_count(line: str, line_number: int) -> int:
    text = line.partition("=")[2].strip()
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise ValueError(f"line {line_number}: num_bits is {text[:20]!r}, not a positive integer")
    return int(text)


def _parse_fingerprint(digits: str, line_number: int, bit_count: int | None) -> bytes:
    try:
        row = bytes.fromhex(digits)
    except ValueError:
        row = b""
    if not row:
        raise ValueError(f"line {line_number} must start with pairs of hex digits and a tab, not {digits[:20]!r}")
    if bit_count is not None and len(row) != (bit_count + 7) // 8:
        raise ValueError(
            f"line {line_number} has {len(row)} bytes, but fingerprints of {bit_count} bits have {(bit_count + 7) // 8}"
        )
    if bit_count is not None and bit_count % 8 and row[-1] >> bit_count % 8:
        raise ValueError(f"line {line_number} sets a bit past the {bit_count} that num_bits states")
    return row


def read(path: Path, options: ReadOptions) -> FileRows:
    """Read fingerprints as `Bits`. Their ids are the column `id`."""
    if (options.columns or options.exclude) and not (options.is_shared or options.reference):
        raise ValueError("has fingerprints instead of columns, so --columns and --exclude do not apply")
    has_ids = options.id is not None and options.id.lower() in ("id", "2")
    if options.id is not None and not (has_ids or options.is_shared or options.reference):
        raise ValueError(f"has no column {options.id!r}; its ids are taken with --id id")

    bit_count, packed, ids, fingerprint_type = None, bytearray(), list[str](), None
    builder, id_batches = options.create_builder(), []
    for line_number, line in TextFile(path, replace(options, delimiter="\t")).iter_lines():
        if line.startswith("#num_bits"):
            declared_bits = _parse_bit_count(line, line_number)
            if bit_count not in (None, declared_bits):
                raise ValueError(
                    f"line {line_number} states {declared_bits} bits, but the lines above it have {bit_count}"
                )
            bit_count = declared_bits
        elif line.startswith("#type") and (declared_type := " ".join(line.partition("=")[2].split())):
            if fingerprint_type not in (None, declared_type):
                raise ValueError(
                    f"line {line_number} states the #type {declared_type!r}, after {fingerprint_type!r} above it"
                )
            fingerprint_type = declared_type
        elif line.strip() and not line.startswith("#"):
            digits, _, rest = line.partition("\t")
            row = _parse_fingerprint(digits, line_number, bit_count)
            bit_count = bit_count or 8 * len(row)
            if len(packed) + _ID_BYTES * len(ids) > _BATCH_BYTES:
                builder.append_rows(np.frombuffer(packed, np.uint8))
                id_batches += [strings_to_arrow(ids)] if has_ids else []
                packed, ids = bytearray(), []
            packed += row.translate(_BIT_REVERSAL_TABLE)
            if has_ids:
                if not (name := rest.partition("\t")[0].strip()):
                    raise ValueError(f"line {line_number} has no id after its fingerprint and a tab")
                ids.append(name)
    if bit_count is None or not packed:
        raise NoRowsError("has no fingerprints")
    builder.append_rows(np.frombuffer(packed, np.uint8))
    values = Bits(builder.build_array().reshape(-1, (bit_count + 7) // 8), bit_count)
    note = f"{len(values):,} fingerprints of {bit_count} bits"
    note += "" if has_ids else "; they are numbered (--id id names them)"
    rows = FileRows(str(path), values, notes=(note,), fingerprint_type=fingerprint_type)
    if not has_ids:
        return rows
    return replace(rows, ids=pa.concat_arrays([*id_batches, strings_to_arrow(ids)]), id_column="id")
