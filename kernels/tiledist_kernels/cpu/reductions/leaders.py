"""The sequential step of leader clustering, on a list of edges."""

from typing import Any

import numpy as np

from ..jit import types
from ..jit.compiling import kernel, make_array_type

_INDICES = make_array_type(np.int64)


@kernel(types.void(_INDICES, _INDICES, types.int64, _INDICES, _INDICES, _INDICES))
def _propagate_leaders(earlier: Any, later: Any, start: int, heads: Any, links: Any, leaders: Any) -> None:
    for edge in range(len(earlier)):
        links[edge] = heads[earlier[edge] - start]
        heads[earlier[edge] - start] = edge
    for row in range(start, start + len(heads)):
        edge = heads[row - start] if leaders[row] == row else -1
        while edge >= 0:
            if row < leaders[later[edge]]:
                leaders[later[edge]] = row
            edge = links[edge]


def assign_leaders(earlier: np.ndarray, later: np.ndarray, start: int, stop: int, leaders: np.ndarray) -> None:
    """Visit the rows from `start` to `stop`. One that is its own leader lowers the leader of each later neighbor to it.

    `earlier` and `later` (int64) are the ends of the edges. Every value of `earlier` must be in the visited range.
    """
    # Each row's edges form a linked list, which takes one pass where sorting them would take several.
    heads, links = np.full(stop - start, -1, np.int64), np.empty(len(earlier), np.int64)
    _propagate_leaders(np.ascontiguousarray(earlier), np.ascontiguousarray(later), start, heads, links, leaders)
