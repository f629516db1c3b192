"""Recognize and parse the numbers in text files."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tiledist.tables.arrow_arrays import arrow_to_numpy, match_pattern, strings_to_arrow
from tiledist.tables.rounding import reject_rounded_text

MISSING = ("", "NA", "N/A", "n/a", "na", "#N/A", "NULL", "null", "None", "<NA>", "?")

_NUMBER = r"(?i:[-+]?(([0-9]+{0}?[0-9]*|{0}[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan))"
# Amounts as people format them: 1,234.5  1 234,5  $12  45%  (80.2)  80.2-  and the typographic minus.
_AMOUNT = (
    "[-+\u2212(<>]?[$€£¥]? ?-?([0-9]{1,3}([,.' \u00a0\u202f][0-9]{3})+|[0-9]+)([.,][0-9]+)?([eE][-+]?[0-9]+)?"
    "[ \u00a0]?[-%$€£)]?"
)
NUMERIC_PATTERN = f"{_NUMBER.format('[.,]')}|{_AMOUNT}"
BOOLEAN_PATTERN = "(?i:true|false)"
PLAIN_PATTERNS = {mark: _NUMBER.format(re.escape(mark)) for mark in ".,"}
_NUMERIC = re.compile(NUMERIC_PATTERN)
_PLAIN = {mark: re.compile(pattern) for mark, pattern in PLAIN_PATTERNS.items()}
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SEPARATORS = {".": ",", ",": "."}
"""The thousands separator that goes with each decimal mark."""
_SEPARATED_INTEGER = r"[-+]?[1-9][0-9]{{0,2}}([{0}][0-9]{{3}})+"
_SEPARATED_PATTERNS = {mark: _SEPARATED_INTEGER.format(_SEPARATORS[mark]) + f"([{mark}][0-9]+)?" for mark in ".,"}
# Only a number with both marks, such as 2,000.5, proves that one of them separates thousands.
_BOTH_MARKS_PATTERNS = {mark: pattern.removesuffix("?") for mark, pattern in _SEPARATED_PATTERNS.items()}
_ZERO_PADDED = re.compile(r"0[0-9]+")
_MAX_NUMBER_LENGTH = 400
MIN_FINGERPRINT_BITS = 8


class NumberFormat(NamedTuple):
    """The decimal mark of a table's text, and the markers of --missing (None if it is not given)."""

    decimal: str = "."
    markers: tuple[str, ...] | None = None
    checks_fractions: bool = False
    """Whether distinct fractions that round to one float64 are an error. Only a test for equality depends on it."""
    has_separators: bool = False
    """Whether the table's first rows prove that it has thousands separators."""

    @property
    def pattern(self) -> str:
        """A regular expression for the numbers that can be parsed."""
        return PLAIN_PATTERNS[self.decimal] + f"|{_SEPARATED_PATTERNS[self.decimal]}" * self.has_separators

    @property
    def missing(self) -> tuple[str, ...]:
        """The texts that are missing values in a column of numbers."""
        return *MISSING, *(self.markers or ())


def looks_numeric(text: str) -> bool:
    """Return whether `text` is formatted as a number or an amount, whether or not it can be parsed."""
    return len(text) < _MAX_NUMBER_LENGTH and _NUMERIC.fullmatch(text) is not None


def is_plain_number(text: str, decimal: str) -> bool:
    """Return whether a text is a number that can be parsed with this decimal mark."""
    return len(text) < _MAX_NUMBER_LENGTH and _PLAIN[decimal].fullmatch(text) is not None


def are_zero_padded_codes(sample: Sequence[str]) -> bool:
    """Return whether the texts are digits zero-padded to one length, as postcodes and hours are."""
    return any(map(_ZERO_PADDED.fullmatch, sample)) and len({len(text) for text in sample if text not in MISSING}) == 1


def are_bit_strings(sample: Sequence[str]) -> bool:
    """Return whether the texts have only the digits 0 and 1, and too many of them for counts such as 10 and 11."""
    lengths = list(map(len, sample))
    is_long = bool(lengths) and (min(lengths) >= 3 or max(lengths) >= MIN_FINGERPRINT_BITS)
    return is_long and not "".join(sample).strip("01")


def has_thousands_separators(columns: Sequence[Sequence[str]], decimal: str) -> bool:
    """Return whether a sample of the columns has a number with both a thousands separator and this decimal mark.

    >>> has_thousands_separators([["2,000.5"]], "."), has_thousands_separators([["2,000"]], ".")
    (True, False)
    """
    pattern, separator = _BOTH_MARKS_PATTERNS[decimal], _SEPARATORS[decimal]
    return any(re.fullmatch(pattern, text) for column in columns for text in column if separator in text)


def detect_decimal_mark(columns: Sequence[Sequence[str]], delimiter: str) -> str:
    """Return the decimal mark that a sample of each column uses. Fields such as 1,234 and 1.234 are ambiguous.

    >>> detect_decimal_mark([["12", "1,5", "1,234"]], ";"), detect_decimal_mark([["1.5", "1,234"]], ";")
    (',', '.')
    """
    texts_by_mark = {
        mark: [text for column in columns for text in column if mark in text and is_plain_number(text, mark)]
        for mark in ".,"
    }
    for mark, texts in texts_by_mark.items():
        if not all(map(_GROUPED.fullmatch, texts)):
            return mark
    for mark in ".,":
        if has_thousands_separators(columns, mark):
            return mark
    # Points are ambiguous where decimal commas are usual, or in a column whose other numbers have no decimals.
    has_mixed_column = any(
        any(map(str.isdecimal, column)) and any(map(_GROUPED.fullmatch, column)) for column in columns
    )
    for mark in ",." if delimiter == ";" or (delimiter != "," and has_mixed_column) else ",":
        if texts_by_mark[mark]:
            raise ValueError(
                f"the {mark!r} in {texts_by_mark[mark][0]!r} may be a decimal mark or a thousands separator; pass "
                f"--decimal {mark} if it is the first, and save the file without separators if it is the second"
            )
    return "."


def mask_markers(column: pa.ChunkedArray, markers: Sequence[str]) -> pa.ChunkedArray:
    """Return a text column without outer whitespace, and with nulls in place of `markers`."""
    import pyarrow.compute as pc

    texts = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.is_in(texts, strings_to_arrow(markers).cast(texts.type)), pa.nulls(1, texts.type)[0], texts)


def parse_numbers(
    column: pa.ChunkedArray, number_format: NumberFormat, describe_row: Callable[[int], str]
) -> pa.ChunkedArray:
    """Parse a text column as float64 or booleans, or as 64-bit integers if float64 would round those.

    Any other value is an error at the location that `describe_row` gives for its row.
    """
    import pyarrow.compute as pc

    decimal = number_format.decimal
    texts = mask_markers(column, number_format.missing)
    if decimal == "." or not pc.any(pc.match_substring(texts, ".")).as_py():
        with suppress(pa.ArrowInvalid):
            return cast_numbers(
                texts if decimal == "." else pc.replace_substring(texts, decimal, "."),
                describe_row,
                checks_fractions=number_format.checks_fractions,
            )
    is_present = arrow_to_numpy(texts.is_valid())
    is_boolean = match_pattern(texts, BOOLEAN_PATTERN)
    if (is_boolean == is_present).all():
        return texts.cast(pa.bool_())

    is_valid = match_pattern(texts, PLAIN_PATTERNS[decimal])
    if number_format.has_separators or match_pattern(texts, _BOTH_MARKS_PATTERNS[decimal]).any():
        is_valid = is_valid | match_pattern(texts, _SEPARATED_PATTERNS[decimal])
        if (is_valid == is_present).all():
            plain = pc.replace_substring(pc.replace_substring(texts, _SEPARATORS[decimal], ""), decimal, ".")
            return cast_numbers(plain, describe_row, checks_fractions=number_format.checks_fractions)
    row_index = int(np.argmax(is_present & ~(is_valid if is_valid.any() else is_boolean)))
    text = texts[row_index].as_py()
    if looks_numeric(text):
        advice = f"; write plain numbers such as -1234{decimal}5 (--decimal sets the decimal mark)"
    else:
        example = texts[int(np.argmax(is_valid))].as_py() if is_valid.any() else None
        advice = f", unlike {example[:60]!r} in its column" if example else ""
        advice += "; correct it, list it in --missing if it marks a missing value"
        advice += ", skip extra header lines with --skip-rows" * (row_index == 0)
    raise ValueError(
        f"{describe_row(row_index)}: {text[:60]!r} is not a number{advice}, or pass the column to --id or --exclude"
    )


def cast_numbers(
    texts: pa.ChunkedArray, describe_row: Callable[[int], str], *, checks_fractions: bool = False
) -> pa.ChunkedArray:
    """Cast texts to float64, or to 64-bit integers if float64 would round those. Raises `ArrowInvalid`."""
    numbers = texts.cast(pa.float64())
    try:
        reject_rounded_text(texts, numbers, describe_row, checks_fractions=checks_fractions)
    except ValueError:
        for integer_type in pa.int64(), pa.uint64():
            with suppress(pa.ArrowInvalid):
                return texts.cast(integer_type)
        raise
    return numbers
