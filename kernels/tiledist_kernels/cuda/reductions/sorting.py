"""Ordering by several keys, with the array module's stable sort."""

from typing import Any

import numpy as np

from ...contract import Array


def _to_sortable_integers(xp: Any, key: Array) -> Array:
    """Return integers that sort as the non-NaN floats do. CuPy's float32 kernels flush subnormal numbers to 0."""
    if key.dtype.kind != "f":
        return key
    bits = key.view(f"i{key.dtype.itemsize}")
    return xp.where(bits < 0, -(bits & np.iinfo(bits.dtype).max), bits)


def argsort_by_keys(xp: Any, *keys: Array) -> Array:
    """Return the indices that sort along the last axis by the first key, then the second, and so on.

    CuPy's `lexsort` requires its keys in one array of one dtype, and sorts one row at a time.
    """
    order = xp.argsort(_to_sortable_integers(xp, keys[-1]), axis=-1, kind="stable")
    for key in reversed(keys[:-1]):
        permuted_key = xp.take_along_axis(_to_sortable_integers(xp, key), order, -1)
        order = xp.take_along_axis(order, xp.argsort(permuted_key, axis=-1, kind="stable"), -1)
    return order
