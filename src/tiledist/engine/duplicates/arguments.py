"""Validating the arguments of `duplicates`."""

from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np

from ...runtime.diagnostics import format_suggestion
from ...sources.tensors import to_host_array

Method = Literal["leader", "butina", "chain"]


def validate_method(method: Any, priority: Any) -> Method:
    """Return `method` if it is a known name and is compatible with `priority`."""
    methods = get_args(Method)
    if not isinstance(method, str) or method not in methods:
        raise ValueError(
            f"method must be one of {', '.join(methods)}, not {method!r}{format_suggestion(str(method), methods)}"
        )
    if priority is not None and method != "leader":
        raise ValueError(f"priority applies only to method='leader', not to method={method!r}")
    return methods[methods.index(method)]


def _validate_priority(priority: Any, row_count: int) -> np.ndarray:
    values = np.asarray(to_host_array(priority))
    if values.shape != (row_count,):
        raise ValueError(f"priority must have shape ({row_count},), one value for each row of X, not {values.shape}")
    if values.dtype == object:
        for row, value in enumerate(values):
            if not isinstance(value, Real | Decimal | date | timedelta):
                raise TypeError(f"priority must hold numbers or dates, but row {row} has {value!r}")
    elif values.dtype.kind not in "biufmM":
        raise TypeError(f"priority must hold numbers or dates, not {values.dtype}")
    is_missing = values != values
    if isinstance(priority, np.ma.MaskedArray):
        is_missing |= np.ma.getmaskarray(priority)
    if is_missing.any():
        raise ValueError(f"priority is missing for row {is_missing.argmax()}; give every row a value")
    return values


def sort_by_priority(priority: Any, row_count: int) -> np.ndarray:
    """Return the row indices by descending `priority`, with ties in row order.

    >>> sort_by_priority([1, 5, 1, 5], 4)
    array([1, 3, 0, 2])
    """
    # Negating the values would wrap unsigned integers, and is undefined for booleans and dates.
    return row_count - 1 - np.argsort(_validate_priority(priority, row_count)[::-1], kind="stable")[::-1]
