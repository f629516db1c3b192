"""The grid of partitions into which a call's pairs are divided, each the work of one Dask task."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

MAX_PARTITION_COUNT = 1 << 14
"""A larger graph takes too long to schedule. Partitions grow instead, and stream their rows."""
_MIN_STRIPE_ROWS = 64


class Partition(NamedTuple):
    """The pairs of stripe `i` of the rows and stripe `j` of the columns."""

    i: int
    j: int

    @property
    def name(self) -> str:
        """Its name in a checkpoint."""
        return f"part-{self.i}-{self.j}"


class Layout(NamedTuple):
    """The start of each stripe of the rows and of the columns, followed by the stop of the last."""

    rows: list[int]
    columns: list[int]
    is_triangular: bool = False
    """Whether both are the same rows, and each partition above the diagonal covers its mirror image too."""

    @property
    def partition_count(self) -> int:
        height, width = len(self.rows) - 1, len(self.columns) - 1
        return height * (height + 1) // 2 if self.is_triangular else height * width

    @property
    def max_shape(self) -> tuple[int, int]:
        """The lengths of the longest stripes of rows and of columns."""
        return int(np.diff(self.rows).max()), int(np.diff(self.columns).max())

    def iterate_partitions(self) -> Iterator[Partition]:
        """Yield all partitions. A triangle's come in rounds in which no stripe occurs twice, the diagonal first."""
        height, width = len(self.rows) - 1, len(self.columns) - 1
        if not self.is_triangular:
            yield from (Partition(i, j) for i in range(height) for j in range(width))
            return
        yield from (Partition(i, i) for i in range(height))
        for round_index in range(height):
            yield from (Partition(i, j) for i in range(height) if i < (j := (round_index - i) % height))

    def get_slices(self, partition: Partition) -> tuple[slice, slice]:
        """Return a partition's rows and columns."""
        i, j = partition
        return slice(*self.rows[i : i + 2]), slice(*self.columns[j : j + 2])


def split_evenly(row_count: int, max_rows: float) -> list[int]:
    """Return the bounds of equal stripes of at most `max_rows` rows.

    >>> split_evenly(10, 4)
    [0, 3, 6, 10]
    """
    stripe_count = max(math.ceil(row_count / max(int(max_rows), 1)), 1)
    return [row_count * i // stripe_count for i in range(stripe_count + 1)]


def split_grid(
    shape: tuple[int, int],
    max_shape: tuple[float, float],
    pair_count: float,
    *,
    is_square: bool = False,
    max_partition_count: float = MAX_PARTITION_COUNT,
) -> Layout:
    """Return partitions of about `pair_count` pairs, within `max_shape`, and as near to square as that allows."""
    n, m = max(shape[0], 1), max(shape[1], 1)
    max_height, max_width = min(n, max(max_shape[0], _MIN_STRIPE_ROWS)), min(m, max(max_shape[1], _MIN_STRIPE_ROWS))
    height = max(min(max_height, math.sqrt(pair_count)), 1)
    width = max(min(max_width, pair_count / height), 1)
    height, width = (min(height, width),) * 2 if is_square else (max(min(max_height, pair_count / width), 1), width)
    while math.ceil(n / int(height)) * math.ceil(m / int(width)) > max_partition_count:
        height, width = min(height * 1.1, n), min(width * 1.1, m)
    return Layout(split_evenly(shape[0], height), split_evenly(shape[1], width))


def split_condensed(row_count: int, pair_count: float) -> list[int]:
    """Return the bounds of stripes that each have about `pair_count` pairs with later rows.

    >>> split_condensed(10, 15)
    [0, 2, 4, 10]
    """
    stripe_count = min(max(math.ceil(row_count * (row_count - 1) / 2 / max(pair_count, 1)), 1), 4 * MAX_PARTITION_COUNT)
    inner = np.round(row_count * (1 - np.sqrt(1 - np.arange(1, stripe_count) / stripe_count))).astype(int)
    return [0, *sorted(set(inner[(inner > 0) & (inner < row_count - 1)].tolist())), row_count]
