"""Word vectors as GloVe, word2vec and fastText write them: a token and its numbers on each line, without quoting."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import batched, islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from tiledist.formats.paths import split_suffix
from tiledist.formats.rows import FileRows, NoRowsError, ReadOptions, format_source_name
from tiledist.formats.table.features import read_features
from tiledist.formats.text.text_file import TextFile
from tiledist.sources.limits import COLUMN_LIMIT
from tiledist.tables.arrow_arrays import strings_to_arrow
from tiledist.tables.names import ColumnNames
from tiledist.tables.number_text import NumberFormat, is_plain_number, looks_numeric
from tiledist.tables.source_table import ArrowTable, TextDialect
from tiledist.tables.spill import CHUNK_BYTES, Spill

_SHAPE_LINE = re.compile(r"([0-9]{1,12}) ([1-9][0-9]{0,8})")
_SAMPLE_LINES = 200
# GloVe's smallest vectors have this length.
_MIN_EMBEDDING_LENGTH = 25


class VectorLayout(NamedTuple):
    """The length of the vectors, and their count if the first line states it."""

    feature_count: int
    row_count: int | None = None


def _iter_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank. Only ASCII spaces separate fields: U+0085 and U+00A0 are tokens."""
    return ((line_number, text) for line_number, line in file.iter_lines() if (text := line.rstrip(" ")))


def _count_values(line: str) -> int:
    """Return how many numbers follow the token of `line`, or 0 if anything else does."""
    fields = line.split(" ", COLUMN_LIMIT.base_count)[1:]
    return len(fields) if all(is_plain_number(field, ".") for field in fields) else 0


def find_vector_layout(path: Path, file: TextFile, options: ReadOptions) -> VectorLayout | None:
    """Return the layout of a file of word vectors, or None if the rules for delimited text apply."""
    suffix = split_suffix(path)[0]
    if suffix not in (".vec", ".txt", "") or options.header or options.quotes or options.delimiter not in (None, " "):
        return None
    lines = (line for _, line in _iter_lines(file))
    if not (head := list(islice(lines, 2))):
        return None
    if (shape := _SHAPE_LINE.fullmatch(head[0])) and (suffix == ".vec" or _count_values(head[-1]) == int(shape[2]) > 1):
        return VectorLayout(int(shape[2]), int(shape[1]))
    if not (feature_count := _count_values(head[0])) or feature_count != _count_values(head[-1]):
        return None
    if suffix == ".vec":
        return VectorLayout(feature_count)
    token = head[0].partition(" ")[0]
    if not token or "\t" in token or looks_numeric(token) or re.fullmatch('".+"', token) or options.missing:
        return None
    # A row of headings, such as wavelengths, has no negative number.
    if feature_count >= _MIN_EMBEDDING_LENGTH and " -" in head[0]:
        return VectorLayout(feature_count)
    tokens = (line.rsplit(" ", feature_count)[0] for line in (*head, *islice(lines, _SAMPLE_LINES)))
    return VectorLayout(feature_count) if any(token.count('"') % 2 or token.isspace() for token in tokens) else None


def _split_token(line_number: int, line: str, feature_count: int) -> tuple[str, str]:
    """Return the token of a line, and the text of its numbers. A token may have spaces, as ". . ." in GloVe does."""
    part_count = line.count(" ") - feature_count + 1
    *parts, numbers = line.split(" ", max(part_count, 0))
    if part_count < 1 or (part_count > 1 and (not parts[-1] or is_plain_number(parts[-1], "."))):
        raise ValueError(
            f"line {line_number} has {line.count(' ')} fields after its token, but the vectors have {feature_count} "
            "values; if the file is a table, pass --quotes"
        )
    return " ".join(parts), numbers


def _iter_chunks(file: TextFile, layout: VectorLayout, options: ReadOptions) -> Iterator[pa.Table]:
    lines = islice(_iter_lines(file), layout.row_count is not None, None)
    for batch in batched(lines, CHUNK_BYTES // (8 * layout.feature_count) + 1):
        tokens, numbers = zip(*(_split_token(*line, layout.feature_count) for line in batch), strict=True)
        names, content = [str(position) for position in range(layout.feature_count)], "\n".join(numbers).encode()
        # If a value is not a number, the columns are read as text, and their conversion reports its line.
        for dtype in [pa.float64()] * (not options.verbatim) + [pa.string()]:
            with suppress(pa.ArrowInvalid):
                values = pyarrow.csv.read_csv(
                    pa.BufferReader(content),
                    pyarrow.csv.ReadOptions(column_names=names, block_size=len(content) + 1),
                    pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, dtype)),
                )
                break
        yield values.add_column(0, "token", strings_to_arrow(tokens))


def _open_table(path: Path, file: TextFile, layout: VectorLayout, options: ReadOptions) -> ArrowTable:
    spill, suffix, has_shape_line = Spill(options), split_suffix(path)[0], layout.row_count is not None
    spill.spill_if_large(file.estimate_size())
    chunks = spill.store_tables(_iter_chunks(file, layout, options))
    if (row_count := sum(map(len, chunks))) != layout.row_count and has_shape_line:
        raise ValueError(
            f"its first line states {layout.row_count:,} vectors, but it has {row_count:,}; if it was truncated "
            "deliberately, pass --skip-rows 1"
        )
    if not chunks:
        raise NoRowsError("has a header but no rows")
    if len({chunk.schema for chunk in chunks}) > 1:
        return _open_table(path, file, layout, replace(options, verbatim=True))
    return ArrowTable.wrap(
        pa.concat_tables(chunks),
        format_source_name(path),
        spill,
        NumberFormat(markers=options.missing),
        names=ColumnNames.from_column_count(layout.feature_count + 1),
        notes=["each line is a token and its vector"],
        dialect=TextDialect(" ", False, None, suffix),
        get_line_number=lambda row_index: next(islice(_iter_lines(file), row_index + has_shape_line, None))[0],
    )


def read_word_vectors(path: Path, file: TextFile, layout: VectorLayout, options: ReadOptions) -> FileRows:
    """Read the vectors as a table without a header, whose first column has the tokens."""
    table = _open_table(path, file, layout, options)
    # A .txt file without a shape line may be any table, whose rows are numbered unless --id is given.
    id_column = options.id or ("1" if split_suffix(path)[0] == ".vec" or layout.row_count is not None else None)
    rows = read_features(
        table,
        replace(options, id=id_column, columns=options.columns or ("2:",)),
        reopen=lambda: _open_table(path, file, layout, replace(options, verbatim=True)),
    )
    # The ids of other text files lose their outer whitespace.
    return (
        replace(rows, ids=table.content.column(0).combine_chunks())
        if id_column == "1" and not rows.transposed
        else rows
    )
