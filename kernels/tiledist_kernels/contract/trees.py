"""The k-d trees of a back end that has them. Their arrays are on the host."""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from .neighbors import Hits, NeighborLists, PairFilter
from .spec import KernelSpec


class KdTree(Protocol):
    """A tree of prepared, defined rows."""

    @property
    def spec(self) -> KernelSpec: ...

    def get_query_order(self, rows: np.ndarray) -> np.ndarray:
        """Return an order of prepared rows in which consecutive queries reach the same leaves."""


class TreeTraversal(Protocol):
    """The searches of a tree for some queries, on one thread. Results are addressed by the rows' indices."""

    @property
    def visited_leaf_count(self) -> int:
        """The number of leaves that the queries have reached."""

    def select_nearest(self, lists: NeighborLists, pair_filter: PairFilter | None = None, /) -> None:
        """Fill the queries' empty lists with the rows that `pair_filter` admits, and sort them."""

    def find_within(self, radius: float) -> Iterator[Hits]:
        """Yield the pairs at `radius` or less, in batches."""

    def count_leaves(self, radius: float) -> None:
        """Count the leaves that a search within `radius` would reach, and measure nothing."""

    def link_components(self, radius: float, parents: np.ndarray) -> None:
        """Merge the components of the pairs at `radius` or less, as `Backend.link_components` does."""

    def assign_leaders(self, radius: float, ranks: np.ndarray, leaders: np.ndarray) -> None:
        """Make each query that is its own leader the leader of the rows of a later rank at `radius` or less."""


class TreeFactory(Protocol):
    """Builds and traverses k-d trees."""

    def supports(self, spec: KernelSpec) -> bool:
        """Return whether the formula has a norm that bounds its distance to a box."""

    def bound_differences(self, spec: KernelSpec, feature_count: int, limits: np.ndarray) -> np.ndarray:
        """Return, for each limit and feature, the largest difference between two prepared rows within that limit."""

    def build(
        self,
        spec: KernelSpec,
        rows: np.ndarray,
        indices: np.ndarray,
        run_in_parallel: Callable[[Callable[[int], object], range], None],
    ) -> tuple[KdTree, np.ndarray]:
        """Return the tree of at least one prepared row, and the rows' order in it. `indices` are ascending."""

    def create_traversal(
        self, tree: KdTree, rows: np.ndarray, indices: np.ndarray, order: np.ndarray, excludes_self: bool
    ) -> TreeTraversal:
        """Return the traversal for `rows[order]`. With `excludes_self`, each omits the tree's row of its own index."""
