"""Which records of a text file are data, and which are a preamble, a header or totals."""

import re
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tiledist.formats.roles.selection import FEATURE_HEADER
from tiledist.formats.rows import ReadOptions
from tiledist.tables.arrow_arrays import arrow_to_numpy, is_text
from tiledist.tables.field_patterns import BIT_STRING, DATE_OR_TIME, VECTOR
from tiledist.tables.names import TOTAL_LABEL, is_id_name, normalize_name
from tiledist.tables.number_text import MISSING, looks_numeric, parse_numbers
from tiledist.tables.source_table import ArrowTable

TOTAL_TOLERANCE = 1e-3
"""The relative difference between a sum and a total of rounded values."""


class FirstRow(Enum):
    """The role of a table's first record."""

    DATA = auto()
    HEADER = auto()
    ASSUMED_HEADER = auto()
    """All columns hold text, so the values cannot confirm it."""


def count_preamble_records(records: Sequence[list[str]], column_count: int) -> int:
    """Count the titles and comments above a table, and the narrower lines that a blank line separates from it."""
    start = 0
    last_filled = max((index for index, fields in enumerate(records) if any(fields)), default=-1)
    for index, fields in enumerate(records):
        filled_count = sum(map(bool, fields))
        if not filled_count:
            if index < last_filled:
                start = index + 1
        elif fields[0].startswith("#") and len(fields) != column_count:
            start += start == index
        elif column_count > 1 and filled_count == 1 and fields[0] and not looks_numeric(fields[0]):
            # Unless it is the header of R's one column with row names, or is a row that has only its label.
            below = next(filter(any, records[index + 1 :]), [])
            if any(map(looks_numeric, below)) and (len(fields) == column_count or column_count == 2):
                break
            start += start == index
        elif (
            filled_count > 2
            or column_count - 1 <= filled_count <= column_count <= len(fields)
            or _is_data_record(fields)
        ):
            break
    return start if any(map(any, records[start:])) else 0


def _is_data_record(fields: list[str]) -> bool:
    """Return whether a record with few filled fields is a data row, unlike a line such as ``Year:,2020``."""
    return looks_numeric(fields[0]) or sum(map(looks_numeric, fields)) > 1


def _get_value_class(text: str) -> str | None:
    """Return "number", "date" or "vector" for a field that holds one, and None for text."""
    if looks_numeric(text) or re.fullmatch(BIT_STRING, text):
        return "number"
    return "vector" if re.fullmatch(VECTOR, text) else "date" if re.fullmatch(DATE_OR_TIME, text) else None


def _get_column_class(texts: Sequence[str], missing: Sequence[str]) -> str | None:
    """Return the class of at least half of the values, if they have one."""
    present = [text for text in texts if text not in missing]
    if 2 * sum(map(looks_numeric, present)) >= max(len(present), 1):
        return "number"
    classes = list(map(_get_value_class, present))
    return next(
        (value_class for value_class in classes if value_class and 2 * classes.count(value_class) >= len(classes)), None
    )


def classify_first_row(first: list[str], sample: list[list[str]], options: ReadOptions) -> FirstRow | None:
    """Compare the first record with the columns below it. None means that it could be names as well as data."""
    if options.header is not None:
        return FirstRow.HEADER if options.header else FirstRow.DATA
    option_names = ",".join(
        [options.id or "", *options.columns, *options.exclude, *options.key_columns, *options.carried_columns]
    ).split(",")
    requested = {normalize_name(name) for name in option_names if name and not name.isdecimal()}
    if requested.intersection(map(normalize_name, first)) or any(map(FEATURE_HEADER.fullmatch, first)):
        return FirstRow.HEADER

    if (
        normalize_name(first[0]) in map(normalize_name, options.parameter_features or ())
        and first[1:]
        and all(map(looks_numeric, first[1:]))
    ):
        return FirstRow.HEADER if looks_numeric(first[0]) else FirstRow.DATA

    missing = *MISSING, *(options.missing or ())
    columns = list(zip(*(sample or [first]), strict=True))
    classes = {
        index: value_class
        for index, column in enumerate(columns)
        if (value_class := _get_column_class(column, missing))
    }
    values = [first[index] for index in classes if _get_value_class(first[index]) == classes[index]]
    non_values = [first[index] for index in classes if first[index] not in missing]
    non_values = [text for text in non_values if text not in values] if values else non_values
    if not classes:
        # Column names do not recur among their values, except where files were concatenated.
        if not sample or not any(name and name in column for name, column in zip(first, columns, strict=True)):
            return FirstRow.ASSUMED_HEADER
    elif non_values:
        are_names = len(set(non_values)) > 1 or (_is_increasing(values) and all(map(str.isdecimal, values)))
        if not values or (are_names and len(set(values)) == len(values)):
            return FirstRow.HEADER
    elif values:
        return _classify_numeric_row(first, sample, list(classes), options)
    return None


def _classify_numeric_row(
    first: list[str], sample: list[list[str]], numeric: list[int], options: ReadOptions
) -> FirstRow | None:
    """Classify a first record that has only numbers above the `numeric` columns. None means that it is ambiguous."""
    numbers = [first[index] for index in numeric if first[index] not in MISSING]
    below = [fields[index] for fields in sample for index in numeric if first[index]]
    has_only_fractions = bool(below) and not any(text.lstrip("-").isdecimal() for text in below)
    # pandas names unnamed columns 0, 1, 2, ..., and writes every float with a point.
    is_counter = numbers == [str(number) for number in range(len(numbers))]
    if is_counter and (has_only_fractions or (first[0] == "" and len(numbers) > 1)):
        return FirstRow.HEADER
    if not sample or len(set(numbers)) < len(numbers):
        return FirstRow.DATA

    are_integers = all(map(str.isdecimal, numbers))
    # The first field could be the name of its column, unless it has the form of a value there, as s1 has above s2.
    shapes = [re.sub(r"\d+", "0", fields[0]) for fields in (first, *sample)]
    label = None if 0 in numeric or shapes[0] in shapes[1:] else first[0]
    # Years and wavelengths increase from column to column, as few rows of data do.
    is_axis = _is_increasing(numbers) and not any(_is_increasing([row[i] for i in numeric]) for row in sample)
    is_heading = bool(label) and _is_heading_name(first[0]) and not any(_is_heading_name(row[0]) for row in sample)
    has_blank_corner = first[0] == "" and all(first[1:]) and all(fields[0] for fields in sample)
    is_ambiguous = (
        has_blank_corner
        or is_heading
        or (label is not None and (are_integers or is_axis or options.transpose))
        or (is_counter and len(numbers) > 2)
        or (is_axis and are_integers and has_only_fractions)
    )
    return None if is_ambiguous else FirstRow.DATA


def _is_heading_name(text: str) -> bool:
    return text.startswith("#") or is_id_name(text)


def _is_increasing(texts: list[str]) -> bool:
    try:
        return len(texts) > 1 and all(float(left) < float(right) for left, right in pairwise(texts))
    except ValueError:
        return False


def has_merged_rows(fields: list[str], delimiter: str) -> bool:
    """Return whether each line of a multi-line record would be a whole row if its quotes were ordinary characters."""
    if len(fields) == 1:
        return delimiter == "\t"  # TSV has no standard for quoting, and one column gives no other evidence.
    lines = [line.split(delimiter) for line in re.split(r"[\r\n]+", delimiter.join(fields))]
    numeric = [index for index, field in enumerate(fields) if looks_numeric(field.strip())]
    return all(len(line) == len(fields) for line in lines) and all(
        line[index].strip() in MISSING or looks_numeric(line[index].strip()) for line in lines for index in numeric
    )


def find_total_row(table: ArrowTable, id_position: int | None, options: ReadOptions) -> tuple[bool, list[str]]:
    """Return whether the last row holds the totals of the others and is to be skipped, and warnings about it."""
    last_row = [column[-1].as_py() for column in table.content.columns]
    labels = [value.strip() for value in last_row if isinstance(value, str) and TOTAL_LABEL.fullmatch(value.strip())]
    if not labels or options.total_row is False or (table.row_count < 3 and options.total_row is None):
        return False, []
    matches, has_inexact_counts = [], False
    for position, column in enumerate(table.spill.iter_releasing_pages(table.content.columns)):
        if position != id_position and not table.names.is_id(position):
            with suppress(ValueError):  # A column of text has no total.
                column = parse_numbers(column, table.number_format, str) if is_text(column.type) else column
                numbers = arrow_to_numpy(column.cast(pa.float64(), safe=False))
                if not np.isnan(numbers[-1]) and (numbers[-1] or np.nansum(numbers)):
                    total = np.nansum(numbers[:-1])
                    matches.append(np.isclose(total, numbers[-1], rtol=TOTAL_TOLERANCE, atol=0))
                    has_inexact_counts |= total != numbers[-1] and np.array_equal(
                        numbers, numbers.round(), equal_nan=True
                    )
    if options.total_row or (len(matches) > 1 and all(matches) and not has_inexact_counts):
        return True, []
    if matches and all(matches):
        subject = "a total of rounded integers" if has_inexact_counts else "the total of one column"
        raise ValueError(f"the last row, {labels[0]!r}, may be data or {subject}; pass --total-row or --no-total-row")
    warning = f"the last row, {labels[0]!r}, is read as data, as not every column adds up to it (see --total-row)"
    return False, [warning] * bool(matches)
