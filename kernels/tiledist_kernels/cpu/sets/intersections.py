"""A block of sets for traced code, and the intersections of its rows with a panel of another block."""

from typing import Any

import numpy as np

from ...algorithms.evaluation import finalize_distance
from ...arithmetic import Traced, constant_like, where
from ...contract import CONSTANT_COUNT, ContingencyCounts, Variant
from ..blocks import ROW_COUNT, SHARED_WORDS
from ..jit.memory import Pointer
from . import slices, words

BIT_COUNT, WORD_COUNT, CONSTANTS, STATUS, DATA, COUNTS, ORDER, LIST_STARTS, SCRATCH, IS_UPPER, IS_DIAGONAL = range(
    SHARED_WORDS, SHARED_WORDS + 11
)
"""The other header fields. `DATA` holds rows of words or, when bit-sliced, the slice lists of x and the panels of y.
The fields from `ORDER` on are only for bit slices, and those after it only for x.
"""

SCRATCH_WORDS = slices.CARRY_WORDS + slices.PANEL_ROWS + 8


class SetBlockView:
    """A block's header and arrays. The arrays are indexed by position, and padded by one vector past the last row."""

    def __init__(self, address: Traced) -> None:
        self.header = Pointer(address, np.int64)
        self.row_count, self.word_count, self.bit_count = (
            self[ROW_COUNT],
            self[WORD_COUNT],
            self[BIT_COUNT].astype(np.int32),
        )
        self.status, self.data = self.get_array(STATUS, np.uint8), self.get_array(DATA, np.int64)
        self.constants = [self.get_array(CONSTANTS, np.float64)[i] for i in range(CONSTANT_COUNT)]

    def __getitem__(self, field: int) -> Traced:
        return self.header[field]

    def get_array(self, field: int, dtype: Any) -> Pointer:
        return Pointer(self[field], dtype)

    def get_row_group(self, row_start: Traced) -> words.RowGroup:
        return words.RowGroup(self.data, row_start, self.row_count)

    def compute_distances(self, variant: Variant, counts: ContingencyCounts, status: Traced) -> Traced:
        """Return the distances for `counts`. `status` is nonzero where either row is undefined."""
        return finalize_distance(
            variant, counts, self.constants, where(status != 0, np.nan, constant_like(counts.both, 0)), None
        )[0]


class PanelIntersections:
    """Intersects rows of x with the panel of y that starts at position `panel_start`, word by word."""

    def __init__(self, variant: Variant, x: Traced, y: Traced, panel_start: Traced) -> None:
        self.variant, self.x, self.y, self.panel_start = variant, SetBlockView(x), SetBlockView(y), panel_start
        self.x_counts, self.y_counts = self.x.get_array(COUNTS, np.int32), self.y.get_array(COUNTS, np.int32)

    def select_row(self, i: Traced) -> None:
        """Make row `i` of x the current row."""
        self.i, self.x_count, self.status = i, self.x_counts[i], self.x.status[i]

    def count_intersections(self, j: Traced, lanes: int | None) -> Traced:
        """Return the size of the current row's intersection with each of `lanes` rows of y, from position `j` on."""
        assert lanes == words.LANES
        return words.count_intersections(
            words.RowGroup(self.x.data, self.i), self.y.get_row_group(j), self.x.word_count
        )

    def compute_contingency_counts(self, j: Traced, lanes: int | None, dtype: Any) -> ContingencyCounts:
        return ContingencyCounts.from_counts(
            self.count_intersections(j, lanes), self.x_count, (self.y_counts + j).load(lanes), self.x.bit_count, dtype
        )

    def compute_distances(self, j: Traced, lanes: int | None) -> Traced:
        status = (self.y.status + j).load(lanes) | self.status
        return self.x.compute_distances(self.variant, self.compute_contingency_counts(j, lanes, np.float64), status)


class SlicedPanelIntersections(PanelIntersections):
    """Computes the same intersections from bit slices. The slice lists of x have the dtype `list_dtype`."""

    def __init__(self, variant: Variant, x: Traced, y: Traced, panel_start: Traced, list_dtype: np.dtype[Any]) -> None:
        super().__init__(variant, x, y, panel_start)
        self.lists, self.list_starts = self.x.data.view(list_dtype), self.x.get_array(LIST_STARTS, np.int64)
        self.panel = self.y.data + (panel_start >> slices.PANEL_ROWS.bit_length() - 1) * slices.get_panel_word_count(
            self.y.word_count
        )
        self.carries = Pointer(self.x[SCRATCH] + 63 & -64, np.int64)
        self.sums = (self.carries + slices.CARRY_WORDS).view(np.int32)

    def select_row(self, i: Traced) -> None:
        super().select_row(i)
        start = self.list_starts[i]
        slices.sum_slices(self.panel, self.lists + start, self.list_starts[i + 1] - start, self.carries, self.sums)

    def count_intersections(self, j: Traced, lanes: int | None) -> Traced:
        sums = (self.sums + (j - self.panel_start)).load(lanes)
        lists_complement = self.x_count.astype(np.int64) > self.x.word_count * 32
        return where(lists_complement.broadcast(lanes), (self.y_counts + j).load(lanes) - sums, sums)
