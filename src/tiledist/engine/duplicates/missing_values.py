"""Which rows may replace which under a metric that skips missing values."""

import numpy as np

from tiledist_kernels.contract import Domain, Rows

from ...sources.temporary_files import iter_releasing_pages
from ..search import Search
from .pairs import PairSearch

_BLOCK_ELEMENTS = 1 << 18


def find_missing_values(search: PairSearch | Search, rows: Rows) -> np.ndarray | None:
    """Return a bit mask of each row's missing columns, or None if every defined row is complete."""
    backend, fitted, missing_masks = search.backend, search.fitted, []
    if fitted.measure.domain is not Domain.REAL_OR_MISSING or not len(rows):
        return None
    block_rows = max(_BLOCK_ELEMENTS // fitted.feature_count, 1)
    for start in iter_releasing_pages(range(0, len(rows), block_rows)):
        values = fitted.reader.convert_block(backend, search.spec, "X", rows[start : start + block_rows], start)
        missing_masks.append(np.packbits(backend.to_host(values != values), axis=1))
    return np.concatenate(missing_masks) if any(masks.any() for masks in missing_masks) else None


def can_replace(missing_masks: np.ndarray, kept_rows: np.ndarray, dropped_rows: np.ndarray) -> np.ndarray:
    """Return for each pair whether the kept row has a value in every column in which the dropped row has one."""
    is_complete = np.ones(len(kept_rows), bool)
    for column in missing_masks.T:
        is_complete &= column[kept_rows] & ~column[dropped_rows] == 0
    return is_complete
