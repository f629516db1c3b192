"""The cost model of a k-d tree search, against a scan.

Times are nanoseconds of one core, fitted on normal rows, which fill their space and so are a tree's worst case.
"""

import math
from typing import NamedTuple

from tiledist_kernels.contract import Backend, KernelSpec

from ...runtime.memory import UNCHECKED_BYTES
from ..fitting import FittedMeasure

MAX_TREE_FEATURES = 16
MIN_TREE_ROWS = 256
_CALL_NANOSECONDS = 5e4
"""The interpreter's overhead in one search, or in building one tree."""
_LEAF_ROWS = 32
_MIN_SECTION_ROWS = 1024
SECTIONED_BUILD_FACTOR = 3
"""Distributing the rows to sections, and building each one's tree twice, take as long as this many builds."""
_SCREENED_PAIR_NANOSECONDS = 0.15


def supports_tree(backend: Backend, fitted: FittedMeasure, spec: KernelSpec) -> bool:
    """Return whether `backend` has a k-d tree for the metric, and the rows are short enough for one to prune."""
    is_short = fitted.measure.input_type.is_matrix and fitted.feature_count <= MAX_TREE_FEATURES
    return is_short and backend.trees is not None and backend.trees.supports(spec)


class TreeCosts(NamedTuple):
    """The estimates for one base."""

    spec: KernelSpec
    row_count: int
    feature_count: int
    is_screened: bool = False
    """Whether the alternative to the tree is a screen."""
    is_self: bool = False

    @property
    def _pair_nanoseconds(self) -> float:
        variant = self.spec.variant
        return (0.1 + 0.02 * self.feature_count * variant.formula.cost) * variant.work.itemsize / 4

    @property
    def leaf_nanoseconds(self) -> float:
        """Finding a leaf, and measuring its rows."""
        return 40 + 2 * self.feature_count + _LEAF_ROWS * self._pair_nanoseconds

    @property
    def build_nanoseconds(self) -> float:
        return _CALL_NANOSECONDS + self.row_count * (8 * math.log2(self.row_count / 16) + 5 * self.feature_count)

    @property
    def row_bytes(self) -> int:
        """The memory of a row while the tree is built, or of a query in a batch: three copies, and its indices."""
        return (self.feature_count + 1) * (3 * self.spec.variant.work.itemsize + 1) + 48

    def _estimate_scan_nanoseconds(self, k: int) -> float:
        """Estimate a query's scan, with the rows that enter its list only to be replaced."""
        pair = min(self._pair_nanoseconds, _SCREENED_PAIR_NANOSECONDS if self.is_screened else math.inf)
        list_updates = k * min(math.log(self.row_count / k + 1), 4)
        return self.row_count * pair / (1.5 if self.is_self else 1) + 12 * list_updates

    def estimate_query_nanoseconds(self, k: int) -> float:
        """Estimate a query's traversal for k neighbors."""
        leaf_count = (1 + 0.8 * (k / _LEAF_ROWS) ** (1 / self.feature_count)) ** self.feature_count
        return 100 + min(leaf_count, self.row_count / _LEAF_ROWS) * self.leaf_nanoseconds

    def estimate_saving(self, query_count: int, k: int) -> float:
        """Estimate the nanoseconds that an existing tree saves a search for k neighbors."""
        saving = self._estimate_scan_nanoseconds(k) - self.estimate_query_nanoseconds(k)
        return query_count * saving - _CALL_NANOSECONDS

    def compute_max_leaf_count(self, k: int) -> float:
        """Return the number of leaves beyond which a query is faster by a scan."""
        return self._estimate_scan_nanoseconds(k) / self.leaf_nanoseconds

    def count_section_rows(self, backend: Backend, memory_budget: int | None) -> int:
        """Return the number of rows in a section: half of those whose tree would fit the budget."""
        budget = memory_budget or backend.get_free_memory() // 2
        return max(budget // (3 * self.row_bytes), _MIN_SECTION_ROWS)

    def needs_sections(self, backend: Backend, memory_budget: int | None) -> bool:
        """Return whether the tree must be built one section at a time."""
        return self.row_count > 2 * _MIN_SECTION_ROWS and not self.fits_memory(backend, memory_budget)

    def fits_memory(self, backend: Backend, memory_budget: int | None) -> bool:
        """Return whether the tree leaves a third of the memory budget for its queries."""
        size = self.row_count * self.row_bytes * 3 // 2
        if memory_budget is not None:
            return size <= memory_budget
        return size < UNCHECKED_BYTES or size <= backend.get_free_memory() // 2
