"""Parse a text column of dates. A column is read only if all forms that fit it give the same dates."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiledist.tables.arrow_arrays import arrow_to_numpy, match_pattern, strings_to_arrow

_ISO_DATE = r"\d{4}-\d\d-\d\d.*"
_DATE_AND_TIME = (
    r"^(?:[A-Z][a-z]+day,? |(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?P<date>.*?)(?:(?:T|,? )(?P<time>\d\d?:.*))?$"
)
# Each separator has been replaced by one space. A two-digit year is never read, as its century is unknown.
_UNAMBIGUOUS_FORMATS = "%Y %m %d", "%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y"
_FORMATS_BY_ORDER = [(*_UNAMBIGUOUS_FORMATS, numeric_format) for numeric_format in ("%m %d %Y", "%d %m %Y")]
_TIME_FORMATS = "", "%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p"


def _convert_to_iso(texts: pa.Array, formats: Sequence[str], format_value: Callable[[datetime], str]) -> pa.Array:
    """Return `texts` in ISO 8601, with an empty string where none of `formats` fits. Equal texts are parsed once."""

    def convert_text(text: str) -> str:
        for text_format in formats:
            with suppress(ValueError):
                return format_value(datetime.strptime(text, text_format))
        return ""

    encoded = texts.dictionary_encode()
    return strings_to_arrow(list(map(convert_text, encoded.dictionary.to_pylist()))).take(encoded.indices)


def _parse_local_dates(texts: pa.Array, describe_row: Callable[[int], str]) -> pa.Array:
    """Parse dates such as 1/14/2024 and Jan 14 2024, with or without a time."""
    dates, times = pc.extract_regex(texts, f"(?s){_DATE_AND_TIME}").flatten()
    dates = pc.replace_substring_regex(dates, "[-/., ]+", " ")
    times = _convert_to_iso(times, _TIME_FORMATS, lambda value: f"T{value.time()}")
    readings = [_convert_to_iso(dates, formats, lambda value: str(value.date())) for formats in _FORMATS_BY_ORDER]
    invalid_masks = [match_pattern(reading, "") | match_pattern(times, "") for reading in readings]
    valid = [reading for reading, mask in zip(readings, invalid_masks, strict=True) if not mask.any()]
    if not valid:
        row_index = max(int(np.argmax(mask)) for mask in invalid_masks)
        problem = "is not a date like the others, with a four-digit year and no time zone"
    elif not valid[0].equals(valid[-1]):
        row_index = int(np.argmax(arrow_to_numpy(pc.and_kleene(pc.not_equal(*valid), texts.is_valid()))))
        problem = "may have the day or the month first, and no other row decides it"
    else:
        return pc.binary_join_element_wise(valid[0], times, strings_to_arrow([""])[0]).cast(pa.timestamp("us"))
    raise ValueError(
        f"{describe_row(row_index)}: {texts[row_index].as_py()[:60]!r} {problem}; save the column in the form "
        "2024-01-31 or 2024-01-31 23:59:59, or make it nominal with --kinds"
    )


def parse_dates(texts: pa.ChunkedArray, describe_row: Callable[[int], str]) -> pa.ChunkedArray:
    """Return a text column, whose missing values are null, as timestamps."""
    for dtype in (pa.timestamp("us"), pa.timestamp("ns"), pa.timestamp("us", "UTC"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):
            return texts.cast(dtype)
    is_present = arrow_to_numpy(texts.is_valid())
    if (match_pattern(texts, _ISO_DATE) == is_present).all():
        with suppress(ValueError):
            return pa.chunked_array([_parse_local_dates(texts.combine_chunks(), describe_row)])
        raise ValueError(
            f"{describe_row(int(np.argmax(is_present)))}: not every value is a date in the form 2024-01-31 or "
            "2024-01-31 23:59:59, with a time zone in all rows or none; save it so, or make it nominal with --kinds"
        )
    return pa.chunked_array([_parse_local_dates(texts.combine_chunks(), describe_row)])
