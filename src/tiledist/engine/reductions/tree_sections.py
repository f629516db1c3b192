"""A tree search whose base does not fit the memory budget. docs/scale.md describes it.

The top levels of a k-d tree, fitted to a sample, divide the rows into *sections*, which wait in a temporary file. A
query is searched in its *home* section, and as a *foreign* query in each other section that its limit reaches.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tiledist_kernels.contract import KdTree, Rows

from ...runtime.progress import ProgressCounter, count_progress
from ...sources.temporary_files import BucketFile, iter_releasing_pages
from ...sources.tensors import take_rows, to_host_array
from ..search import Search
from ..tiling.blocks import Blocks
from ..tree_search import build_tree, read_defined_rows
from .subsearches import report_true_row_indices

_SAMPLE_ROWS_PER_SECTION = 256


class RowBatch(NamedTuple):
    """Defined rows as the input stores them, with their indices in it and, for foreign queries, their limits."""

    rows: np.ndarray
    indices: np.ndarray
    limits: np.ndarray | None = None


class _Splits:
    """A complete binary tree of `depth` levels, in heap order. The row index breaks ties, so that copies spread."""

    def __init__(self, coordinates: np.ndarray, indices: np.ndarray, axis_units: np.ndarray, depth: int) -> None:
        self._depth, self._node_count = depth, (1 << depth) - 1
        self._axes, self._indices = np.zeros((2, self._node_count), np.int64)
        self._values = np.zeros(self._node_count)
        members = [np.arange(len(indices))]
        for node in range(self._node_count):
            if len(rows := members[node]):
                with np.errstate(all="ignore"):
                    axis = np.nan_to_num(coordinates[rows].std(axis=0, dtype=np.float64) / axis_units).argmax()
                rows = rows[np.lexsort((indices[rows], coordinates[rows, axis]))]
                median = rows[len(rows) // 2]
                self._axes[node], self._indices[node] = axis, indices[median]
                self._values[node] = coordinates[median, axis]
            members += np.split(rows, [len(rows) // 2])

    def find_homes(self, coordinates: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return the section of each row."""
        nodes, row_starts = np.zeros(len(indices), np.int64), np.arange(len(indices)) * coordinates.shape[1]
        for _ in range(self._depth):
            values, split_values = coordinates.take(row_starts + self._axes.take(nodes)), self._values.take(nodes)
            is_upper, ties = values > split_values, np.flatnonzero(values == split_values)
            is_upper[ties] = indices[ties] >= self._indices[nodes[ties]]
            nodes = 2 * nodes + 1 + is_upper
        return nodes - self._node_count

    def iter_reached(
        self, coordinates: np.ndarray, max_differences: np.ndarray, max_count: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield batches of (row, section) pairs: all in which the section can have a row within `max_differences`."""
        stack = [(0, np.arange(len(coordinates)), np.zeros(len(coordinates), np.int64))]
        while stack:
            level, rows, nodes = stack.pop()
            if len(rows) > max_count:
                stack += zip([level] * 2, np.array_split(rows, 2), np.array_split(nodes, 2), strict=True)
            elif level == self._depth:
                yield rows, nodes - self._node_count
            else:
                elements = rows * coordinates.shape[1] + self._axes.take(nodes)
                with np.errstate(over="ignore"):
                    differences = coordinates.take(elements) - self._values.take(nodes)
                crossing = np.flatnonzero(abs(differences) <= max_differences.take(elements))
                is_upper = differences > 0
                children = np.append(2 * nodes + 1 + is_upper, 2 * nodes[crossing] + 2 - is_upper[crossing])
                stack.append((level + 1, np.append(rows, rows[crossing]), children))


class Section:
    """The base rows of one section, and their tree, which is built on first use."""

    def __init__(self, search: Search, base: RowBatch) -> None:
        self._search, self.base = search, base
        self._tree: KdTree | None = None

    def create_search(self, queries: RowBatch) -> Search:
        """Return the search of this section for `queries`. Its row indices are positions in the two batches."""
        search = self._search.create_subsearch(
            self._search.workload.goal, self.base.rows, queries.rows, allows_tree=False
        )
        if self._tree is None:
            built = build_tree(search.base_blocks, search.backend.get_worker_count(search.options.threads))
            self._tree = built and built[0]
        search.shared_tree = self._tree
        return search


class TreeSections:
    """The sections of a search. With a rounded `radius`, the foreign queries are distributed at once."""

    def __init__(self, search: Search, counter: ProgressCounter, radius: float | None) -> None:
        assert search.plan.section_rows is not None and search.backend.trees is not None
        self._search, self._counter, self._trees = search, counter, search.backend.trees
        self.batch_rows = search.plan.section_rows
        base, queries = search.base_blocks, search.query_blocks
        depth = max(math.ceil(math.log2(len(base.rows) / self.batch_rows)), 0)
        self._section_count, directory = 1 << depth, search.options.context.spill_directory
        self._splits = self._fit_splits(depth)
        self._base, self._foreign = (BucketFile(self._section_count, directory) for _ in range(2))
        self._home = self._base if queries is base else BucketFile(self._section_count, directory)
        for blocks, file in {base: self._base, queries: self._home}.items():
            for start in iter_releasing_pages(range(0, len(blocks.rows), self.batch_rows)):
                stop = min(start + self.batch_rows, len(blocks.rows))
                coordinates, indices = read_defined_rows(blocks, start, stop, 1)
                rows = np.asarray(to_host_array(blocks.rows[start:stop]))
                batch = RowBatch(rows if len(indices) == len(rows) else rows[indices - start], indices)
                homes = self._splits.find_homes(coordinates, indices)
                file.add_records(homes, batch.rows, indices)
                if radius is not None and blocks is queries:
                    self._distribute(batch, coordinates, homes, np.full(len(indices), radius))

    def _read_coordinates(self, blocks: Blocks, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return the defined ones of some `rows` of an input, prepared, and their positions."""
        return read_defined_rows(Blocks(blocks.backend, blocks.measure, blocks.spec, "X", rows, 1), 0, len(rows), 1)

    def _fit_splits(self, depth: int) -> _Splits:
        base = self._search.base_blocks
        sample = np.sort(np.random.default_rng(0).integers(len(base.rows), size=_SAMPLE_ROWS_PER_SECTION << depth))
        with report_true_row_indices(self._search):
            coordinates, positions = self._read_coordinates(base, take_rows(base.rows, sample))
        axis_units = self._trees.bound_differences(base.spec, coordinates.shape[1], np.ones(1))[0]
        return _Splits(coordinates, sample[positions], axis_units, depth)

    def _distribute(self, queries: RowBatch, coordinates: np.ndarray, homes: np.ndarray, limits: np.ndarray) -> None:
        max_differences = self._trees.bound_differences(self._search.spec, coordinates.shape[1], limits)
        for rows, sections in self._splits.iter_reached(coordinates, max_differences, 2 * self.batch_rows):
            is_foreign = sections != homes[rows]
            if len(rows := rows[is_foreign]):
                self._foreign.add_records(sections[is_foreign], queries.rows[rows], queries.indices[rows], limits[rows])

    def add_foreign_queries(self, home: int, queries: RowBatch, limits: np.ndarray) -> None:
        """Distribute queries of the section `home` to the other sections that their `limits` reach."""
        coordinates, _ = self._read_coordinates(self._search.query_blocks, queries.rows)
        self._distribute(queries, coordinates, np.full(len(limits), home), limits)

    def iter_sections(self, progress_fraction: float = 1) -> Iterator[tuple[int, Section]]:
        """Yield each section with its index. An empty one has no rows."""
        for index, size in enumerate(self._base.sizes.tolist()):
            empty = [np.empty((0, 0)), np.empty(0, np.int64)]
            yield index, Section(self._search, RowBatch(*next(self._base.iter_records(index, size), empty)))
            self._counter.add(progress_fraction * _count_pairs(self._search) / self._section_count)

    def iter_queries(self, index: int, max_count: int, *, is_home: bool) -> Iterator[RowBatch]:
        """Yield the home or the foreign queries of a section, in batches."""
        file = self._home if is_home else self._foreign
        return (RowBatch(*arrays) for arrays in file.iter_records(index, max_count))


def _count_pairs(search: Search) -> int:
    query_count, row_count = map(len, search.workload.inputs)
    return row_count * (row_count + 1) // 2 if search.workload.is_self else query_count * row_count


@contextmanager
def open_sections(search: Search, radius: float | None) -> Iterator[TreeSections]:
    """Yield the `TreeSections` of a search whose plan has `section_rows`, and report its progress."""
    with count_progress(search.options.progress, _count_pairs(search)) as counter:
        yield TreeSections(search, counter, radius)
