"""The status of packed sets under a formula that is undefined on the empty set. Both back ends use it."""

import numpy as np

from ..contract import PackedSets, RowStatus


def mark_empty_sets(rows: PackedSets, counts: np.ndarray) -> PackedSets:
    """Return `rows` with the status undefined wherever `counts`, each row's number of set bits, is 0."""
    if counts.all():
        return rows
    status = np.where(counts == 0, RowStatus.UNDEFINED, 0 if rows.status is None else rows.status)
    return rows._replace(status=status.astype(np.uint8))
