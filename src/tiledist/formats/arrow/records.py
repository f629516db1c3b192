"""Read Arrow IPC and JSON Lines files, whose columns are typed."""

from pathlib import Path

from tiledist.formats.arrow.ipc import load_ipc
from tiledist.formats.paths import split_suffix
from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.formats.table.features import read_features
from tiledist.formats.text.json_lines import iter_json_lines, load_json_lines
from tiledist.tables.number_text import NumberFormat
from tiledist.tables.source_table import ArrowTable
from tiledist.tables.spill import Spill


def read(path: Path, options: ReadOptions) -> FileRows:
    """Read a column for each feature, or a list column of vectors."""
    spill = Spill(options)
    is_json = split_suffix(path)[0] in (".jsonl", ".ndjson")
    table = ArrowTable.wrap(
        load_json_lines(path, options, spill) if is_json else load_ipc(path, spill),
        source=str(path),
        spill=spill,
        number_format=NumberFormat(markers=options.missing),
        iter_lines=(lambda: iter_json_lines(path, options)) if is_json else None,
    )
    return read_features(table, options)
