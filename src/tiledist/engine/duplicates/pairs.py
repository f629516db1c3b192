"""Streaming the pairs within a radius between subsets of rows, and estimating their number from a sample."""

import copy
import math
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tiledist_kernels.contract import Backend, Hits, InputType, Rows

from ...runtime.options import Options, ProgressOption
from ..fitting import FittedMeasure
from ..matrices import compute_matrix
from ..overflow import round_radius
from ..planning.tree_costs import supports_tree
from ..planning.workloads import HIT_BYTES, MatrixWorkload, SearchWorkload
from ..reductions.hits import stream_hits
from ..reductions.neighbors import WithinRadius
from ..search import Search
from ..tiling.blocks import Blocks
from ..tiling.sweep import validate_pairs
from .subsets import RowSubset

PairConsumer = Callable[[np.ndarray, np.ndarray], object]
"""Receives two host arrays of ids, one for each side of the pairs. Calls never overlap."""

_BATCH_FACTOR = 4
"""Times the square root of `Backend.block_terms`, the smallest batch: 65,536 pairs on the CPU, a million on a GPU."""
_SAMPLE_FACTOR = 4
"""A sample has this many times the square root of the row count, so that one pair per row gives 16 sampled pairs."""


def count_pairs(row_count: int) -> int:
    """Return the number of pairs i <= j, which is the progress total of a self search."""
    return row_count * (row_count + 1) // 2


def count_candidate_pairs(first: RowSubset, second: RowSubset | None) -> int:
    """Return the number of pairs between two subsets or, without `second`, of distinct rows in `first`."""
    return count_pairs(len(first) - 1) if second is None else len(first) * len(second)


def find_defined_rows(blocks: Blocks, worker_count: int) -> np.ndarray:
    """Validate every row, and return the mask of those on which the metric is defined.

    An error raised here has the row's index in the input, which a search of a subset would not report.
    """
    validate_pairs(blocks, blocks)
    blocks.validate_all(worker_count)
    is_defined = np.ones(len(blocks.rows), bool)
    for rows in blocks.undefined_rows.values():
        is_defined[rows] = False
    return is_defined


def measure_paired(backend: Backend, fitted: FittedMeasure, options: Options, x: Rows, y: Rows) -> np.ndarray:
    """Return the distance from each row of `x` to the same row of `y`, as a host array, without any warning."""
    if x is y and fitted.measure.input_type is InputType.STRINGS:  # Measuring would be quadratic in their lengths.
        spec, dtype = fitted.get_kernel_spec(x.dtype, x.dtype, options.dtype)
        return np.where(fitted.reader.convert_block(backend, spec, "X", x[:], 0).missing, np.nan, 0).astype(dtype)
    return compute_matrix(MatrixWorkload("paired", fitted, x, y), options._replace(device=backend.name, progress=None))[
        0
    ]


class PairSearch:
    """Finds the pairs within `radius` for one metric, back end and set of options. It stores none of them."""

    def __init__(self, backend: Backend, fitted: FittedMeasure, options: Options, radius: float, dtype: Any) -> None:
        """`dtype` is that of the rows."""
        self.spec, _ = fitted.get_kernel_spec(dtype, dtype, options.dtype)
        result_dtype = self.spec.variant.result
        self.backend, self.fitted = backend, fitted
        self.options = options._replace(device=backend.name, progress=None, dtype=result_dtype)
        self.radius = round_radius(fitted.measure, radius, result_dtype)
        self.min_batch_pairs = int(_BATCH_FACTOR * math.sqrt(backend.block_terms))
        """Fewer pairs than this cost less to process than the fixed overhead of another search."""
        self.may_use_tree = supports_tree(backend, fitted, self.spec)
        self._random = np.random.default_rng(0)
        self._lock = threading.Lock()

    def with_radius(self, radius: float) -> Self:
        """Return the same search for another radius, which the result type holds exactly."""
        search = copy.copy(self)
        search.radius = radius
        return search

    def sample_rows(self, subset: RowSubset, row_count: int) -> RowSubset:
        """Return at most `row_count` rows of `subset`, drawn uniformly."""
        return subset[np.sort(self._random.choice(len(subset), min(row_count, len(subset)), replace=False))]

    def estimate_pair_count(
        self,
        first: RowSubset,
        second: RowSubset | None = None,
        count: Callable[[np.ndarray, np.ndarray], int] = lambda ids, _: len(ids),
    ) -> float:
        """Estimate how many pairs `visit_pairs` would report, or bound it if that is under `min_batch_pairs`.

        `count` returns how many pairs of a batch of ids to include.
        """
        total = count_candidate_pairs(first, second)
        if total <= self.min_batch_pairs:
            return total
        row_count = max(len(first), len(second or ()))
        size = min(_SAMPLE_FACTOR * math.isqrt(row_count), row_count // 8 + 2)
        x, y = self.sample_rows(first, size), None if second is None else self.sample_rows(second, size)
        sampled = count_candidate_pairs(x, y)
        counts: list[int] = []
        self.visit_pairs(x, y, lambda *ids: counts.append(count(*ids)), sampled)
        return sum(counts) * total / sampled

    def visit_pairs(
        self,
        first: RowSubset,
        second: RowSubset | None,
        consume: PairConsumer,
        expected_count: float,
        progress: ProgressOption = None,
    ) -> None:
        """Pass to `consume` the pairs with one row in each subset or, without `second`, two rows of `first`.

        Under a symmetric metric each pair is reported once, in either order. Otherwise (x, y) is reported if d(x, y)
        is within the radius, so a pair may come twice. `expected_count` sizes the blocks so that their pairs fit.
        """
        if second is None:
            self._search(first, None, consume, expected_count, progress)
        elif not self.fitted.is_symmetric:
            self._search(first, second, consume, expected_count, progress)
            self._search(second, first, consume, expected_count, None)
        else:
            smaller, larger = sorted((first, second), key=len)
            # A tree is cheapest to build on the smaller side. The screen and the other indexes need a large base.
            queries, base = (larger, smaller) if self.may_use_tree else (smaller, larger)
            self._search(queries, base, consume, expected_count, progress)

    def _search(
        self,
        queries: RowSubset,
        base: RowSubset | None,
        consume: PairConsumer,
        expected_count: float,
        progress: ProgressOption,
    ) -> None:
        backend, fitted, targets = self.backend, self.fitted, queries if base is None else base
        if not count_candidate_pairs(queries, base):
            return

        def consume_hits(hits: Hits) -> None:
            if len(hits.queries):
                ids = queries.ids[backend.to_host(hits.queries)], targets.ids[backend.to_host(hits.indices)]
                with self._lock:
                    consume(*ids)

        density = expected_count / count_candidate_pairs(queries, base)
        query_rows = None if base is None else queries.get_rows(fitted)
        search = self.create_search(targets.get_rows(fitted), query_rows, progress, HIT_BYTES * density)
        stream_hits(search, self.radius, consume_hits)

    def create_search(
        self, base: Rows, queries: Rows | None, progress: ProgressOption, pair_bytes: float = 0
    ) -> Search:
        """Return a planned search of some rows."""
        workload = SearchWorkload(WithinRadius(None, self.radius), self.fitted, base, queries, pair_bytes=pair_bytes)
        return Search(workload, self.options._replace(progress=progress))
