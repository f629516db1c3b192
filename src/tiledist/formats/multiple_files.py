"""Read the files of a glob pattern one at a time, and concatenate their rows."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tiledist.formats.binary.fingerprints import require_same_fingerprint_type
from tiledist.formats.roles.files import find_files
from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.formats.table.features import describe_duplicate_ids
from tiledist.inputs.packed_bits import Bits
from tiledist.inputs.spilled_rows import build_sparse_rows, build_strings, iter_row_batches
from tiledist.inputs.types import sparse
from tiledist.inputs.types.sparse import SparseRows
from tiledist.sources.memory_maps import lease_pages
from tiledist.sources.stored import SLAB_BYTES
from tiledist.tables.names import format_names, normalize_name
from tiledist.tables.source_table import ConcatenatedTable
from tiledist.tables.spill import Spill
from tiledist_kernels.cpu.resources import get_free_memory


def _get_column_order(rows: FileRows, first: FileRows) -> list[int] | slice:
    """Return the column index in `rows` of each feature of `first`."""
    names, expected_names = ([normalize_name(name) for name in part.columns or ()] for part in (rows, first))
    if rows.values.shape[1] == first.values.shape[1]:
        if names == expected_names:
            return slice(None)
        if sorted(names) == sorted(set(expected_names)):
            return [names.index(name) for name in expected_names]
    descriptions = (
        f"{part.source} has {format_names(part.columns or [str(part.values.shape[1])])}" for part in (first, rows)
    )
    raise ValueError(f"its files differ in their features: {', and '.join(descriptions)}; choose with --columns")


def _concatenate_values(parts: list[FileRows], options: ReadOptions) -> Any:
    orders, values = [_get_column_order(rows, parts[0]) for rows in parts], [rows.values for rows in parts]
    if options.strings:
        batches = (batch for part in values for batch in iter_row_batches(part, len(part.points)))
        return build_strings(batches, options.create_builder)
    if all(isinstance(part_values, Bits) for part_values in values):
        builder = options.create_builder()
        for part in values:
            for batch in iter_row_batches(part.packed, part.packed.size):
                builder.append_rows(np.array(lease_pages(batch)))
        return Bits(builder.build_array(), values[0].n_bits)
    if any(isinstance(part_values, SparseRows) for part_values in values):
        sparse_parts: list[Any] = [sparse.read("X", part) for part in values]
        batches = (batch for part in sparse_parts for batch in iter_row_batches(part, len(part.arrays.data)))
        return build_sparse_rows(batches, options.create_builder)
    shape, dtype = (
        (sum(map(len, values)), values[0].shape[1]),
        np.result_type(*{part_values.dtype for part_values in values}),
    )
    spill, row_start, block_rows = Spill(options), 0, SLAB_BYTES // (shape[1] * dtype.itemsize) + 1
    spill.spill_if_large(shape[0] * shape[1] * dtype.itemsize)
    matrix = spill.allocate_matrix(shape, dtype)
    for part_values, order in zip(values, orders, strict=True):
        for block in spill.iter_releasing_pages(
            part_values[offset : offset + block_rows] for offset in range(0, len(part_values), block_rows)
        ):
            matrix[row_start : row_start + len(block)] = block[:, order]
            row_start += len(block)
    return matrix


def _concatenate_tables(path: Path, parts: list[FileRows]) -> tuple[ConcatenatedTable | None, tuple[int, ...]]:
    """Return the concatenated tables, with the union of their columns, and the positions of the skipped columns."""
    tables = [rows.table for rows in parts if rows.table is not None]
    if len(tables) < len(parts):
        return None, ()
    table = ConcatenatedTable.from_tables(str(path), tables)
    skipped_positions = {
        positions.index(position)
        for rows, positions in zip(parts, table.positions, strict=True)
        for position in rows.skipped_positions
    }
    return table, tuple(sorted(skipped_positions))


def read_files(path: Path, options: ReadOptions, read_file: Callable[[Path, ReadOptions], FileRows]) -> FileRows:
    """Read each file that matches `path` with `read_file`, in order. Features are matched by name."""
    files = find_files(path, options)
    paths = files.paths
    file_options = replace(
        options, allows_no_rows=False, memory_budget=(options.memory_budget or get_free_memory() // 2) // len(paths)
    )
    parts = [read_file(file_path, file_options) for file_path in paths]
    if len(parts) == 1:
        return parts[0]
    if options.mixed_types or any(rows.transposed for rows in parts):
        raise ValueError("tables for gower, and those with features as rows, are read one at a time; join them first")
    typed_part = next((rows for rows in parts if rows.fingerprint_type), parts[0])
    for rows in parts:
        require_same_fingerprint_type(typed_part, rows)
    # Of notes that differ only in their numbers, the first is kept.
    notes: dict[str, str] = {}
    for rows in parts:
        for note in rows.notes:
            notes.setdefault(re.sub(r"\d[\d,]*", "", note), f"{Path(rows.source).name}: {note}")
    values, ids = _concatenate_values(parts, options), None
    all_notes = [*notes.values(), f"{len(values):,} rows from {len(parts):,} files"]
    if id_arrays := [rows.ids for rows in parts if rows.ids is not None]:
        if len(id_arrays) < len(parts):
            raise ValueError(f"{next(rows.source for rows in parts if rows.ids is None)} has no column {options.id!r}")
        has_mixed_types = len({array.type for array in id_arrays}) > 1
        ids = pa.concat_arrays([array.cast(pa.large_string()) if has_mixed_types else array for array in id_arrays])
        all_notes += describe_duplicate_ids(ids)
    table, skipped_positions = _concatenate_tables(path, parts)
    warnings = tuple(f"{Path(rows.source).name}: {warning}" for rows in parts for warning in rows.warnings)
    concatenated = replace(
        parts[0], source=str(path), values=values, ids=ids, notes=tuple(all_notes), warnings=warnings
    )
    concatenated = replace(
        concatenated, table=table, skipped_positions=skipped_positions, fingerprint_type=typed_part.fingerprint_type
    )
    return files.label_rows(concatenated, [len(rows.values) for rows in parts])
