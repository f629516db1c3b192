"""Detect stored numbers that float64 would round: two distinct ones could then compare equal."""

from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pyarrow as pa

from tiledist.sources.rounding import RoundingError, cast_decimals, is_preserved
from tiledist.tables.arrow_arrays import arrow_to_numpy, match_pattern, numpy_to_arrow

MAX_EXACT_INTEGER = 2.0**53
# A float64 needs at most 17 significant digits. Exponent forms are exempt: numpy.savetxt pads them to 19.
LONG_NUMBER_PATTERN = r"[-+]?[0.,]*[1-9]([.,]?[0-9]){17,}"


def build_rounding_error(subject: str) -> RoundingError:
    """Return the error for a value of a file, which `subject` locates."""
    return RoundingError(
        f"{subject} has more digits than float64 holds; pass the column to --id or --exclude if it is a code, "
        "or subtract a common offset"
    )


def has_large_values(values: np.ndarray) -> bool:
    """Return whether a finite value is at or beyond 2^53, where float64 no longer holds every integer."""
    if not values.size or max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) < MAX_EXACT_INTEGER:
        return False
    return bool(((abs(values) >= MAX_EXACT_INTEGER) & np.isfinite(values)).any())


def reject_rounded_text(
    texts: pa.ChunkedArray, numbers: pa.ChunkedArray, describe_row: Callable[[int], str], *, checks_fractions: bool
) -> None:
    """Raise an error if parsing `texts` as `numbers` rounded an integer, or made two distinct numbers equal.

    Numbers below 2^53 are examined only with `checks_fractions`.
    """
    import pyarrow.compute as pc

    floats = arrow_to_numpy(numbers)
    is_suspect = abs(floats) >= MAX_EXACT_INTEGER
    if checks_fractions and (pc.max(pc.binary_length(texts)).as_py() or 0) > 17:
        is_suspect |= match_pattern(texts, LONG_NUMBER_PATTERN)
    if not (is_suspect := is_suspect & np.isfinite(floats)).any():
        return
    distinct, counts = np.unique(floats, return_counts=True)
    is_repeated = np.isin(floats, np.intersect1d(distinct[counts > 1], floats[is_suspect]))
    row_indices = np.flatnonzero(is_repeated | (is_suspect & match_pattern(texts, "[-+]?[0-9]+")))
    first_values: dict[float, Decimal] = {}
    for row_index, text in zip(row_indices.tolist(), texts.take(numpy_to_arrow(row_indices)).to_pylist(), strict=True):
        value = Decimal(text)
        is_rounded_integer = text.lstrip("+-").isdecimal() and not is_preserved(value, float(value))
        if is_rounded_integer or first_values.setdefault(float(value), value) != value:
            raise build_rounding_error(f"{describe_row(row_index)}: {text[:60]}")


def convert_decimals(column: pa.Array | pa.ChunkedArray, describe_row: Callable[[int], str]) -> pa.Array:
    """Return decimals as the nearest float64. A value that this does not preserve is an error."""
    floats, row_index = cast_decimals(column)
    if row_index is not None:
        raise build_rounding_error(f"{describe_row(row_index)}: {column[row_index].as_py()}")
    return numpy_to_arrow(floats, arrow_to_numpy(column.is_valid()))
