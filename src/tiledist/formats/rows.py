"""The options that a reader takes, and the rows that it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tiledist.sources.urls import get_url
from tiledist.tables.options import TableOptions

if TYPE_CHECKING:
    import pyarrow as pa

    from tiledist.inputs.types.coordinates import Coordinates
    from tiledist.tables.source_table import SourceTable

STANDARD_STREAM = Path("-")


class NoRowsError(ValueError):
    """A file is well-formed, but has no rows. `column_names` are those of its header or its schema."""

    def __init__(self, message: str, column_names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.column_names = column_names


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReadOptions(TableOptions):
    """How to read a file. An option left at its default is inferred from the file."""

    id: str | None = None
    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    quotes: bool | None = None
    # Whether a last row labeled Total is skipped.
    total_row: bool | None = None
    file_order: Literal["natural", "lexical"] | None = None
    # Columns that are copied into the result. This does not affect whether they are features.
    carried_columns: tuple[str, ...] = ()
    # The columns of --block and --different, which are not features.
    key_columns: tuple[str, ...] = ()
    key_flags: str = "--block"
    # Columns with another use, such as --priority. They are features only if `columns` lists them.
    reserved_columns: tuple[str, ...] = ()
    # Every column of a text file keeps its text, to be copied.
    verbatim: bool = False
    # The measure compares sets, or only tests values for equality.
    comparison: Literal["numbers", "sets", "equality"] = "numbers"
    # Rows at distance 0 are treated as duplicates.
    is_deduplicating: bool = False
    # Whether each value is a byte of eight packed bits.
    packed: bool | None = None
    # The measure has a variant for sparse rows.
    accepts_sparse: bool = True
    # The features are these coordinates, located by name if the column names identify them.
    coordinates: Coordinates | None = None
    # Text and dates are features too. These columns hold categories even where they look like numbers or dates.
    mixed_types: bool = False
    nominal: tuple[str, ...] = ()
    ordinal: tuple[str, ...] = ()
    # The file holds a measure's parameters for the features of these names.
    parameter_features: tuple[str, ...] | None = None
    # Each row is one string.
    strings: bool = False
    # The array or sheet to read; after a comma, that of the second file.
    array: str | None = None
    # The file has a row for each feature.
    transpose: bool | None = None
    # Caches the text of pipes and sheets, for a file that is read more than once.
    text_cache: dict[tuple[Path, str | None], tuple[bytes, dict[int, str]]] | None = None
    # A larger input is streamed from its file, if the format allows that.
    max_loaded_bytes: int = 1 << 28
    # The options also apply to another file, so this one need not have the columns that they name.
    is_shared: bool = False
    # A file without rows gives an empty slice of `reference`, instead of an error.
    allows_no_rows: bool = False
    # The rows that this file is compared with: its features are matched to theirs by name.
    reference: FileRows | None = None

    @property
    def array_name(self) -> str | None:
        """The name of the array or sheet to read from this file."""
        return self.array and self.array.split(",")[-1 if self.reference else 0].strip()


@dataclass(frozen=True)
class FileRows:
    """The rows of a file, with their ids and feature names.

    Attributes
    ----------
    source : str
        The file name, for messages.
    values : ndarray of shape (n, d)
        Or `StoredRows`, which stay on disk, or rows of another input type, such as `Bits`.
    ids : pyarrow.Array or None
        The id of each row, if an id column was requested.
    id_column : str or None
        That column's name.
    columns : tuple of str or None
        The d feature names, if the file has any. The elements of a list column ``v`` are ``v[0]``, ``v[1]``, ...
    source_columns : tuple of str
        The columns of the file that the features came from, if they have names: a list column is listed once.
    positions : tuple of int
        The 0-based positions of those columns in the table, whether or not they have names.
    transposed : bool
        Whether the rows were the file's columns.
    metric : str or None
        The metric that a benchmark file specifies.
    carried_columns : mapping
        Columns to copy into a table of neighbors.
    notes : tuple of str
        Messages that report how the file was read.
    warnings : tuple of str
        Messages about an interpretation that may be unintended. --quiet does not hide these.
    table : SourceTable or None
        All columns of these same rows, if the file is a table with a record for each row.
    skipped_positions : tuple of int
        The positions of the columns that are not features, although no option excludes them.
    text_positions : tuple of int
        The positions of the columns that were read as text even if they hold digits: the ids, strings and categories.
    is_order_ambiguous : bool
        Whether the rows come from files whose natural and lexical orders differ.
    has_generated_ids : bool
        Whether `ids` are FILE:ROW for that reason.
    fingerprint_type : str or None
        The ``#type`` of an FPS file.
    """

    source: str
    values: Any
    ids: pa.Array | None = None
    id_column: str | None = None
    columns: tuple[str, ...] | None = None
    source_columns: tuple[str, ...] = ()
    positions: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    transposed: bool = False
    metric: str | None = None
    carried_columns: Mapping[str, pa.Array] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    table: SourceTable | None = field(default=None, compare=False, repr=False)
    skipped_positions: tuple[int, ...] = ()
    text_positions: tuple[int, ...] = ()
    is_order_ambiguous: bool = False
    has_generated_ids: bool = False
    fingerprint_type: str | None = None

    @property
    def has_id_column(self) -> bool:
        """Whether the ids come from the file's values, rather than being FILE:ROW."""
        return self.ids is not None and not self.has_generated_ids

    def require_table(self, flag: str) -> SourceTable:
        """Return `table`, or raise an error that names the option `flag` that needs it."""
        if self.table is None:
            raise ValueError(f"is not a table with a line for each row, which {flag} needs")
        return self.table


def format_source_name(path: str | Path) -> str:
    """Return the name of an input, for messages."""
    return "standard input" if path == STANDARD_STREAM else get_url(Path(path)) or str(path)
