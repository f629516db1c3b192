"""Detection of values that float64 would round: two distinct values could otherwise become equal."""

from decimal import Decimal
from numbers import Integral, Rational
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, RowLocation, make_row_error

_FLOAT64_DIGITS = 15
"""Decimals of up to this many significant digits round to distinct float64 values."""


class RoundingError(ValueError):
    """An input holds a value that float64 cannot distinguish from adjacent values of its type."""


def can_exceed_float64(dtype: np.dtype[Any]) -> bool:
    """Return whether `dtype` has values that float64 cannot represent."""
    return dtype.itemsize >= 8 if dtype.kind in "iu" else dtype.kind == "f" and dtype.itemsize > 8


def is_exact_in_float64(values: Array) -> bool:
    """Return whether the dtype or the range of `values` guarantees that float64 represents them exactly."""
    if not can_exceed_float64(values.dtype) or not values.size:
        return True
    return values.dtype.kind != "f" and int(values.min()) >= -(2**53) and int(values.max()) <= 2**53


def _build_rounding_error(name: str, value: Any, row: int, column: Any) -> ValueError:
    return make_row_error(
        "{1} in row {0.row}, column {2} of {0.name} has more digits than float64 holds; "
        "subtract a common offset, or accept the rounding with astype(float)",
        *(RowLocation(name, row), value, repr(column)),
        kind=RoundingError,
    )


def as_float64(name: str, values: Array, row_start: int = 0, label: Any = None, xp: Any = np) -> Array:
    """Return a block at `row_start`, or the column `label`, as C-contiguous float64, or raise `RoundingError`."""
    with np.errstate(all="ignore"):
        floats = xp.array(values, dtype=np.float64, order="C")
    if is_exact_in_float64(values):
        return floats
    if values.dtype.kind == "f":
        is_rounded = (floats != values) & (values == values)
    else:
        max_value = np.nextafter(float(np.iinfo(values.dtype).max), 0)
        is_rounded = xp.minimum(floats, max_value).astype(values.dtype) != values
    if is_rounded.any():
        index = tuple(xp.argwhere(is_rounded)[0].tolist())
        raise _build_rounding_error(name, values[index], row_start + index[0], index[-1] if label is None else label)
    return floats


def is_preserved(value: Any, rounded: float) -> bool:
    """Return whether the float `rounded` identifies the Python number `value` among the numbers of its type.

    >>> is_preserved(Decimal("0.1"), 0.1), is_preserved(Decimal("0.1000000000000000001"), 0.1)
    (True, False)
    """
    if (int(value) if isinstance(value, Integral) else value) == rounded or rounded != rounded:
        return True
    if abs(rounded) >= 2**53:
        return False
    if isinstance(value, Decimal):
        return value == Decimal(repr(rounded))
    # Two fractions this simple differ by more than float64's relative spacing.
    return isinstance(value, Rational) and abs(int(value.numerator)) * int(value.denominator) < 2**52


def validate_object_rounding(name: str, objects: Any, floats: np.ndarray) -> None:
    """Raise `RoundingError` if a number among the nested Python `objects` is not preserved in `floats`."""
    if floats.ndim != 2:
        return
    # From a list, NumPy infers float64 only for floats and integers, and small integers are exact.
    may_be_rounded = abs(floats) >= 2.0**53
    if isinstance(objects, np.ndarray):
        may_be_rounded |= objects != floats.astype(object)
    if may_be_rounded.any():
        values = np.asarray(objects, object)[may_be_rounded]
        for value, rounded, index in zip(
            values, floats[may_be_rounded].tolist(), np.argwhere(may_be_rounded), strict=True
        ):
            if value is not None and not is_preserved(value, rounded):
                raise _build_rounding_error(name, value, *index.tolist())


def cast_decimals(column: Any) -> tuple[np.ndarray, int | None]:
    """Return an Arrow column of decimals as float64, with NaN for nulls, and the index of the first rounded value."""
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = column.cast(pa.string())  # Arrow's direct cast to float64 is not correctly rounded.
    floats = np.asarray(texts.cast(pa.float64()))
    may_be_rounded = abs(floats) >= 2.0**53
    if column.type.precision > _FLOAT64_DIGITS:
        digits = pc.utf8_trim(pc.replace_substring_regex(texts, r"E.*|\D", ""), "0")
        may_be_rounded |= np.asarray(pc.utf8_length(digits).fill_null(0)) > _FLOAT64_DIGITS
    indices = np.flatnonzero(may_be_rounded)
    for index, value in zip(indices.tolist(), column.take(indices).to_pylist(), strict=True):
        if not is_preserved(value, float(floats[index])):
            return floats, index
    return floats, None


def convert_decimals(name: str, label: Any, column: Any, *, row_length: int = 1) -> np.ndarray:
    """Return an Arrow column of decimals as float64, with NaN for nulls, or raise `RoundingError`.

    `row_length` is the number of values in a row, if the column is a flattened list column.
    """
    floats, index = cast_decimals(column)
    if index is not None:
        raise _build_rounding_error(name, column[index].as_py(), index // row_length, label)
    return floats
