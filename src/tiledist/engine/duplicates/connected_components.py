"""Connected components. Exact copies and dense clusters are removed first, as a search would visit all their pairs."""

import itertools

import numpy as np

from tiledist_kernels.contract import Array, Axioms, InputType, PackedBlock

from ...runtime.options import ProgressOption
from ...runtime.progress import ProgressCounter, count_progress
from ...sources.stored import StoredRows
from ..invalid_rows import sort_unique
from ..planning.block_sizes import is_single_block
from ..planning.workloads import get_row_width
from ..reductions.neighbors import WithinRadius
from ..reductions.sparse_lists import SparseLists
from ..row_selection import select_rows
from ..search import Search
from ..union_find import find_roots, flatten_parents, merge_components
from .exact_duplicates import find_first_copies
from .pairs import count_pairs, find_defined_rows
from .triangle import bound_two_steps

_MIN_REDUCED_ROWS = 2048
"""Fewer rows are searched directly, unless their pairs are costly."""
_MIN_STEPS_PER_HASHED_VALUE = 1024
"""Hashing takes about a tenth of the time of this many steps."""
_SAMPLE_ROWS, _MIN_CLUSTER_HITS = 512, 5
"""A row is the pivot of a dense cluster if this many rows of a sample of this size are within the radius of it."""


class _LinkAccumulator:
    """A union-find forest, in which each pair within the radius is linked."""

    def __init__(self, search: Search, radius: float) -> None:
        self._search, self._radius = search, radius
        self.parents = search.backend.xp.arange(search.list_count, dtype=np.int64)

    def visit(self, worker: int, x: PackedBlock, y: PackedBlock) -> None:
        # Two blocks that are wholly in one component can add no link.
        ancestors = [self.parents[self.parents[block.get_indices()]] for block in (x, y)]
        if not all((values == ancestors[0][0]).all() for values in ancestors):
            self._search.backend.link_components(x, y, self._search.pairs, self._radius, self.parents)


def _link_sections(search: Search, radius: float) -> np.ndarray:
    """Link the rows of each section among themselves, and with each batch of its foreign queries."""
    from ..reductions.tree_sections import open_sections

    parents = np.arange(search.list_count)
    with open_sections(search, radius) as sections:
        for index, section in sections.iter_sections():
            base = section.base
            if not len(base.indices):
                continue
            batches = sections.iter_queries(index, sections.batch_rows // 2, is_home=False)
            first_batch = next(batches, base._replace(rows=base.rows[:0], indices=base.indices[:0]))
            for batch in itertools.chain([first_batch], batches):
                rows, indices = np.concatenate([base.rows, batch.rows]), np.append(base.indices, batch.indices)
                roots = find_components(search.create_subsearch(search.workload.goal, rows), radius)
                linked = np.flatnonzero(roots != np.arange(len(roots)))
                merge_components(parents, indices[linked], indices[roots[linked]])
    return flatten_parents(parents)


def _link_all_pairs(search: Search, radius: float) -> Array:
    if search.plan.section_rows is not None:
        return _link_sections(search, radius)
    accumulator = _LinkAccumulator(search, radius)
    if (tree := search.open_tree(None, radius)) is None:
        search.scan(accumulator)
    else:
        tree.traverse(lambda traversal: traversal.link_components(radius, accumulator.parents))
    return flatten_parents(accumulator.parents)


class _ComponentSearch:
    """The components so far, and the active rows, whose links may still change them. Indices are host arrays."""

    def __init__(self, search: Search, radius: float, counter: ProgressCounter) -> None:
        self._search, self._radius, self._counter = search, radius, counter
        self._parents = np.arange(search.list_count)
        self._is_active = find_defined_rows(search.base_blocks, search.plan.blocks.thread_count)

    def _select(self, indices: np.ndarray) -> Array:
        return select_rows(self._search.fitted, self._search.base_blocks.rows, indices)

    def _create_self_search(self, indices: np.ndarray, progress: ProgressOption = None) -> Search:
        return self._search.create_subsearch(self._search.workload.goal, self._select(indices), None, progress)

    def _find_within(
        self, reduction: WithinRadius, base: np.ndarray, queries: np.ndarray | None, progress: ProgressOption = None
    ) -> SparseLists:
        query_rows = None if queries is None else self._select(queries)
        search = self._search.create_subsearch(reduction, self._select(base), query_rows, progress)
        return SparseLists(*map(search.backend.to_host, reduction.reduce(search)))

    def _deactivate(self, rows: np.ndarray) -> None:
        self._is_active[rows] = False
        self._counter.advance_to(count_pairs(len(self._is_active)) - count_pairs(int(self._is_active.sum())))

    def find_roots(self) -> np.ndarray:
        """Return the lowest row of each row's component."""
        search, input_type = self._search, self._search.fitted.measure.input_type
        originals = self._parents.copy()
        # Among other input types, masses of copies are found as dense clusters.
        if input_type.is_matrix or input_type is InputType.STRINGS:
            originals = find_first_copies(search.backend, search.base_blocks.rows)
        copies = np.flatnonzero(self._is_active & (originals != np.arange(len(originals))))
        self._deactivate(copies)
        for pivot in self._find_pivots() if search.fitted.is_symmetric else ():
            if self._is_active[pivot]:
                self._resolve_cluster(pivot)
        if len(active := np.flatnonzero(self._is_active)):
            remainder = self._create_self_search(active, self._counter.create_stage(count_pairs(len(active))))
            merge_components(
                self._parents, active, active[search.backend.to_host(_link_all_pairs(remainder, self._radius))]
            )
        roots = flatten_parents(self._parents)
        if Axioms.IDENTITY not in search.fitted.measure.axioms:
            copies = copies[self._has_link(roots, originals[copies])]
        roots[copies] = roots[originals[copies]]
        return roots

    def _has_link(self, roots: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return whether each row is near another or near itself. If neither, its copies are not its duplicates."""
        is_linked = np.bincount(roots, minlength=len(roots))[roots] > 1
        if len(isolated := sort_unique(rows[~is_linked[rows]])):
            own_distances = self._create_self_search(isolated).measure_own_distances()
            is_linked[isolated] = self._search.backend.to_host(own_distances) <= self._radius
        return is_linked[rows]

    def _find_pivots(self) -> np.ndarray:
        """Return rows with many others within the radius, by descending density."""
        rows = np.flatnonzero(self._is_active)
        if len(rows) < _MIN_REDUCED_ROWS:
            return rows[:0]
        sample = np.sort(np.random.default_rng(0).choice(rows, _SAMPLE_ROWS, replace=False))
        offsets, indices, _ = self._find_within(WithinRadius(None, self._radius), sample, None)
        is_uncovered, pivots = np.ones(len(sample), bool), []
        for row in np.argsort(-np.diff(offsets), kind="stable"):
            neighbors = indices[offsets[row] : offsets[row + 1]]
            if is_uncovered[row] and np.count_nonzero(is_uncovered[neighbors]) >= _MIN_CLUSTER_HITS:
                pivots.append(row)
                is_uncovered[neighbors] = False
        return sample[pivots]

    def _resolve_cluster(self, pivot: int) -> None:
        """Link the rows within the radius of `pivot`, and every row that is near one of them. Then deactivate them."""
        rows, radius, parents = np.flatnonzero(self._is_active), self._radius, self._parents
        reach = bound_two_steps(self._search.fitted.measure, self._search.spec.variant, radius)
        reduction = WithinRadius(None, reach if reach < np.inf else radius)
        _, positions, distances = self._find_within(reduction, rows, np.array([pivot]))
        cluster = sort_unique(np.append(rows[positions[distances <= radius]], pivot))
        # Without a bound, even a row that has no distance to the pivot may link.
        border = np.setdiff1d(np.sort(rows[positions]) if reach < np.inf else rows, cluster, assume_unique=True)
        merge_components(parents, cluster, np.full(len(cluster), pivot))
        # One link is enough, and most rows that have one have it to a sample.
        stride = -(-len(cluster) // _SAMPLE_ROWS)
        for members in (cluster[::stride], cluster) if stride > 1 else (cluster,):
            border = border[find_roots(parents, border) != find_roots(parents, np.array([pivot]))]
            if len(border):
                progress = self._counter.create_stage(len(cluster) * len(border)) if members is cluster else None
                offsets = self._find_within(WithinRadius(1, radius), members, border, progress).offsets
                linked = border[np.diff(offsets) > 0]
                merge_components(parents, linked, np.full(len(linked), pivot))
        self._deactivate(cluster)


def _link_both_stripes(search: Search, radius: float) -> np.ndarray:
    """Run a mutual search as a self search of both stripes. Through a tree, that beats a scan of their pairs."""
    x_blocks, y_blocks = search.query_blocks, search.base_blocks
    for blocks in x_blocks, y_blocks:
        blocks.validate_all(search.plan.blocks.thread_count)
    rows = np.concatenate([x_blocks.rows, y_blocks.rows])
    roots = find_components(search.create_subsearch(search.workload.goal, rows, None, search.options.progress), radius)
    list_indices, parents = (
        np.r_[: len(x_blocks.rows), search.base_list_start : search.list_count],
        np.arange(search.list_count),
    )
    parents[list_indices] = list_indices[roots]
    return parents


def _is_row_removal_profitable(search: Search) -> bool:
    """Return whether looking for copies and dense clusters costs little beside a search of all pairs."""
    if (row_count := len(search.base_blocks.rows)) >= _MIN_REDUCED_ROWS:
        return True
    width = get_row_width(search.workload)
    if search.plan.strategy == "tree" or is_single_block(search.backend, search.spec, (row_count, row_count, width)):
        return False
    row_steps = row_count / 2 * search.spec.variant.formula.estimate_steps(width)
    return search.fitted.measure.input_type is InputType.STRINGS or row_steps > _MIN_STEPS_PER_HASHED_VALUE * width


def find_components(search: Search, radius: float) -> Array:
    """Return, for each row of a self search, the lowest row that a chain of pairs within a rounded radius reaches."""
    input_type, rows = search.fitted.measure.input_type, search.base_blocks.rows
    if search.is_mutual and search.prefers_tree and type(rows) is type(search.query_blocks.rows) is np.ndarray:
        return _link_both_stripes(search, radius)
    is_streamed = isinstance(rows, StoredRows) and search.plan.section_rows is None
    is_selectable = input_type.is_matrix or input_type in (InputType.BITS, InputType.SPARSE, InputType.STRINGS)
    if search.is_mutual or not is_selectable or is_streamed or not _is_row_removal_profitable(search):
        return _link_all_pairs(search, radius)
    with count_progress(search.options.progress, count_pairs(len(rows))) as counter:
        return search.backend.to_device(_ComponentSearch(search, radius, counter).find_roots())
