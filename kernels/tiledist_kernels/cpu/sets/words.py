"""Population counts on unsliced rows of words, eight pairs at a time. It needs no preparation, so it suits few rows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...arithmetic import Traced, Value, count_bits, if_else, loop, minimum
from ..jit import types
from ..jit.compiling import kernel, make_array_type, traced
from ..jit.memory import Pointer, concatenate

LANES = 8
_HALF = LANES // 2


class RowGroup(NamedTuple):
    """One row for each lane, from `row_start` on, repeating the last row. Without `row_count`, one row in all lanes."""

    data: Pointer
    row_start: Traced
    row_count: Traced | None = None

    def get_row_pointers(self, word_count: Traced) -> list[Pointer]:
        start = self.row_start * word_count
        if self.row_count is None:
            return [self.data + start] * LANES
        return [
            self.data + minimum(start + lane * word_count, (self.row_count - 1) * word_count) for lane in range(LANES)
        ]

    def is_full(self) -> Value:
        return True if self.row_count is None else self.row_start + LANES <= self.row_count

    def load_short_rows(self, half: int) -> Traced:
        """Return one half of a full group of two-word rows."""
        start = self.data + 2 * self.row_start
        return concatenate([start.load(2)] * _HALF) if self.row_count is None else (start + half * LANES).load(LANES)


def _add_adjacent_groups(a: Traced, b: Traced, group_size: int) -> Traced:
    """Return the sums of adjacent groups of `group_size` lanes: those of `a`, then those of `b`."""
    evens = [lane for lane in range(2 * LANES) if not lane & group_size]
    return a.shuffle(evens, b) + a.shuffle([lane + group_size for lane in evens], b)


def _count_long_rows(xs: Sequence[Pointer], ys: Sequence[Pointer], word_count: Traced) -> Traced:
    zero, vector_stop = word_count.constant(0, np.int64, LANES), word_count & -LANES

    def add_vectors(offset: Traced, totals: list[Traced]) -> list[Traced]:
        intersections = ((x + offset).load(LANES) & (y + offset).load(LANES) for x, y in zip(xs, ys, strict=True))
        return [total + count_bits(intersection) for total, intersection in zip(totals, intersections, strict=True)]

    def count_vector_part() -> Traced:
        totals = loop(0, vector_stop, LANES, add_vectors, [zero] * LANES)
        # A count fits half of a word, so two rows are reduced as one.
        totals = [low | high << 32 for low, high in zip(totals[::2], totals[1::2], strict=True)]
        total = _add_adjacent_groups(
            _add_adjacent_groups(totals[0], totals[1], 2), _add_adjacent_groups(totals[2], totals[3], 2), 2
        )
        return _add_adjacent_groups(total, total, 1).shuffle(list(range(_HALF))).view(np.int32)

    def add_remainder(offset: Traced, totals: list[Traced]) -> list[Traced]:
        def gather(rows: Sequence[Pointer], half: int) -> Traced:
            return concatenate([(row + offset).load(2) for row in rows[half * _HALF :][:_HALF]])

        return [total + count_bits(gather(xs, half) & gather(ys, half)) for half, total in enumerate(totals)]

    low, high = loop(vector_stop, word_count, 2, add_remainder, [zero] * 2)
    remainder = _add_adjacent_groups(low, high, 1).astype(np.int32)
    return if_else(vector_stop == 0, lambda: remainder, lambda: remainder + count_vector_part())


def count_intersections(x: RowGroup, y: RowGroup, word_count: Traced) -> Traced:
    """Return the size of the intersection of each row of `x` with the row in the same lane of `y`, as int32."""

    def count_short_rows() -> Traced:
        low, high = (count_bits(x.load_short_rows(half) & y.load_short_rows(half)) for half in (0, 1))
        return _add_adjacent_groups(low, high, 1).astype(np.int32)

    are_short = (word_count == 2) & x.is_full() & y.is_full()
    return if_else(
        are_short,
        count_short_rows,
        lambda: _count_long_rows(x.get_row_pointers(word_count), y.get_row_pointers(word_count), word_count),
    )


@functools.cache
def _build_count_kernel() -> Callable[..., None]:
    @traced()
    def count_all(data: Pointer, row_count: Traced, word_count: Traced, counts: Pointer) -> None:
        def count_group(row_start: Traced, _: Any) -> None:
            rows = RowGroup(data.view(np.int64), row_start, row_count)
            (counts + row_start).store(count_intersections(rows, rows, word_count))

        loop(0, row_count, LANES, count_group)

    @kernel(types.void(make_array_type(np.uint64, 2, readonly=True), make_array_type(np.int32)))
    def count_rows(rows: Any, counts: Any) -> None:
        count_all(rows, rows.shape[0], rows.shape[1], counts)

    return count_rows


def count_set_bits(rows: np.ndarray) -> np.ndarray:
    """Return the number of set bits in each row of words, followed by `LANES` padding elements."""
    counts = np.empty(len(rows) + LANES, np.int32)
    _build_count_kernel()(rows, counts)
    return counts
