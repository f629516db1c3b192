"""Locate the table in a text file: its column count, its header and its data records."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from tiledist.formats.roles.rows import FirstRow, classify_first_row, count_preamble_records, has_merged_rows
from tiledist.formats.rows import NoRowsError, ReadOptions
from tiledist.formats.text.text_file import COMMENT, TextFile
from tiledist.sources.limits import VALUE_LIMIT
from tiledist.tables.names import ColumnNames
from tiledist.tables.number_text import looks_numeric

Record = tuple[int, list[str]]

_SAMPLE_RECORDS = 200
_SAMPLE_FIELDS = 20_000
_MIN_SAMPLE_RECORDS = 12


@dataclass(frozen=True)
class TextLayout:
    """A table's column names, its raw header, the line number of its first data row, and a sample of its rows."""

    names: ColumnNames
    header: Sequence[str] | None
    first_line: int
    sample: list[list[str]]
    notes: list[str]


def _is_blank_line(fields: list[str], column_count: int) -> bool:
    """Return whether a record is a line without delimiters or text. In one column, that is a missing value."""
    return column_count > 1 and len(fields) < 2 and not "".join(fields).strip()


def find_layout(file: TextFile, options: ReadOptions) -> TextLayout:
    """Read the first records of a file, and return the layout of its table."""
    head = _read_head(file.iter_records())
    filled = [fields for _, fields in head if any(fields)]
    below_comments = list(dropwhile(lambda fields: COMMENT.match(file.delimiter.join(fields)), filled))
    field_counts = Counter(map(len, reversed(below_comments if len(below_comments) > 1 else filled)))
    if not field_counts:
        raise NoRowsError("is empty")
    column_count = field_counts.most_common(1)[0][0]
    start = count_preamble_records([fields for _, fields in head], column_count)
    (line, header), *body = (record for record in head[start:] if not _is_blank_line(record[1], column_count))
    notes = [f"the table starts on line {line}"] if any(any(fields) for _, fields in head[:start]) else []
    sample = [fields for _, fields in body if len(fields) == column_count and any(fields)]
    first = _pad_first_record(line, header, column_count, sample, options)

    role = classify_first_row(first, sample, options)
    # A line of one field above the table is its title, or else the header of one column whose values were split.
    above_line, above = head[max(start - 1, 0)]
    if (
        options.header is None
        and len(above) == 1 < column_count
        and above[0]
        and not above[0].startswith(("#", "sep="))
    ):
        may_have_row_names = options.delimiter or file.delimiter in ", \t"
        if role is not FirstRow.HEADER or not (start or may_have_row_names):
            raise ValueError(
                f"line {above_line} has 1 field and the lines below have {column_count}; pass --skip-rows if it is "
                f"a title, or another --delimiter if {file.delimiter!r} is part of the values"
            )
    if role is None:
        raise ValueError(f"line {line} may be column names or data; pass --header or --no-header")
    if role is FirstRow.DATA:
        if options.header is None:
            notes.append(f"line {line} holds numbers, so it is read as data (--header reads it as column names)")
        return TextLayout(ColumnNames.from_column_count(column_count), None, line, [first, *sample], notes)
    if not any(any(fields) for _, fields in body) and len(body) < 2:
        raise NoRowsError("has a header but no rows", first)
    if role is FirstRow.ASSUMED_HEADER:
        notes.append("the first row is read as column names (--no-header reads it as data)")
    # numpy.savetxt writes its header as a comment.
    return TextLayout(ColumnNames([first[0].removeprefix("# "), *first[1:]]), header, body[0][0], sample, notes)


def _pad_first_record(
    line: int, first: list[str], column_count: int, sample: list[list[str]], options: ReadOptions
) -> list[str]:
    """Return the first record with `column_count` fields."""
    if options.header is not False and len(first) == column_count - 1 and not all(map(looks_numeric, first)):
        # Either the rows end in a delimiter, or this is R's write.table, which gives row names no heading.
        if not any(fields[-1] for fields in sample):
            first = [*first, ""]
        elif _has_row_names(sample):
            first = ["", *first]
    elif len(first) > column_count and not any(first[column_count:]):
        first = first[:column_count]
    if len(first) != column_count:
        raise ValueError(
            f"line {line} has {len(first)} field{'s' * (len(first) > 1)} and most lines below have {column_count}; "
            "pass --skip-rows if the table starts further down, or --delimiter if the fields were split wrongly"
        )
    return first


def iter_data_records(file: TextFile, layout: TextLayout, options: ReadOptions) -> Iterator[Record]:
    """Yield the rows of the table. A row of empty fields keeps its row number, unless no other row follows it."""
    column_count = len(layout.names.names)
    empty_lines: list[int] = []
    padded_count = 0
    for line, fields in file.iter_records(verbatim=True):
        if line < layout.first_line or _is_blank_line(fields, column_count):
            continue
        joined = "".join(fields)
        # pandas writes the missing value of a single column as "".
        if not joined.strip() and (column_count > 1 or fields != [""]):
            empty_lines.append(line)
            if len(fields) < column_count:
                padded_count += column_count
            continue
        if empty_lines:
            VALUE_LIMIT.enforce(padded_count, file.file_size)
        if len(fields) < column_count or "".join(fields[column_count:]).strip():
            raise ValueError(
                f"line {line} has {len(fields)} field{'s' * (len(fields) > 1)} where the table has {column_count}; "
                f"is the file truncated, or a {file.delimiter!r} in a field not quoted?"
            )
        if options.quotes is None and ("\n" in joined or "\r" in joined) and has_merged_rows(fields, file.delimiter):
            raise ValueError(
                f"line {line} opens a quote that is closed on a later line, but each of these lines is a whole row; "
                "pass --no-quotes if quotes are ordinary characters in this file, or --quotes if they enclose a field"
            )
        yield from ((empty_line, [""] * column_count) for empty_line in empty_lines)
        empty_lines.clear()
        yield line, fields[:column_count]


def _read_head(records: Iterator[Record]) -> list[Record]:
    head, row_count, field_count = [], 0, 0
    blank_count = 0
    for record in records:
        blank_count = 0 if any(record[1]) else blank_count + 1
        if blank_count > _SAMPLE_RECORDS:  # More of one run of blank records would tell nothing new.
            continue
        head.append(record)
        row_count += any(record[1])
        field_count += len(record[1])
        if row_count >= _SAMPLE_RECORDS or (row_count >= _MIN_SAMPLE_RECORDS and field_count >= _SAMPLE_FIELDS):
            break
    return head


def _has_row_names(sample: list[list[str]]) -> bool:
    """Return whether the first fields could be R's row names. Two fields of digits may be one with a decimal comma."""
    labels = [fields[0] for fields in sample]
    is_numbered = len(sample[0]) > 2 and all(map(str.isdecimal, labels))
    return len(set(labels)) == len(labels) and (is_numbered or not all(map(looks_numeric, labels)))
