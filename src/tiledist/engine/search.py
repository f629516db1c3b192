"""The search driver: it passes every pair that a plan's strategy yields to a reduction's accumulator."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, Self

from tiledist_kernels.contract import Array, Hits, KdTree, PackedBlock, Pairs, Rows, Side

from ..runtime.options import Options, ProgressOption
from ..sources.stored import StoredRows
from .index_cache import IndexCache
from .invalid_rows import UndefinedRows
from .overflow import round_radius
from .planning.plan import ExecutionPlan
from .planning.planner import estimate_tree_saving, find_prepared_base, plan_execution
from .planning.pruning_costs import has_random_access
from .planning.tree_costs import TreeCosts
from .planning.workloads import SearchGoal, SearchWorkload, get_kernel_spec
from .tiling.blocks import Blocks
from .tiling.screens import Screen, fit_quantizer
from .tiling.sweep import sweep_blocks, sweep_diagonal
from .tree_search import TreeSearch, build_tree

if TYPE_CHECKING:
    from .pruning.blocks import PrunedBlocks


class Accumulator(Protocol):
    """The state of a reduction during one pass over the pairs. Several threads call it at once."""

    def visit(self, worker: int, x: PackedBlock, y: PackedBlock) -> None:
        """Add the pairs of two blocks that `Search.pairs` selects. Under `Pairs.UPPER` each counts for both rows."""


class Search:
    """One planned search in memory. Create and use it while its back end is active."""

    stripe_count = 1
    """The number of stripes that the whole input is divided into, if this search is one partition of it."""
    prefers_tree = False
    """Whether the whole search's strategy is a tree."""
    base_list_start = 0
    """In a mutual search, the index of the list of the base's first row. Otherwise the base has no lists of its own."""
    shared_tree: KdTree | None = None
    """A tree of the base that the caller has built."""
    spill_hits: Callable[[Hits], object] | None = None
    """Takes host hits that are then left out of the result, if the workload has a `max_hit_count`."""

    def __init__(
        self,
        workload: SearchWorkload,
        options: Options,
        plan: ExecutionPlan | None = None,
        cache: IndexCache | None = None,
    ) -> None:
        self.plan = plan = plan or plan_execution(workload, options)
        self.workload, self.options, self._cache = workload, options, cache
        self.backend, self.fitted = backend, fitted = plan.backend, workload.fitted
        self.spec, self.dtype = get_kernel_spec(workload, options.dtype)
        is_self = workload.is_self or plan.is_symmetric
        self.pairs = Pairs.UPPER if plan.is_symmetric else Pairs.DISTINCT if is_self else Pairs.ALL
        can_reuse_base = not is_self and plan.strategy != "prune"
        if cache is not None and can_reuse_base and find_prepared_base(workload, backend, options):
            self.base_blocks = cache.blocks[backend.name]
            quantizer = self.base_blocks.screen and self.base_blocks.screen.quantizer
        else:
            quantizer = fit_quantizer(backend, self.spec, workload.base) if plan.is_screened else None
            if plan.is_screened and quantizer is None:
                scan_options = options._replace(device=backend.name, context=options.context._replace(strategy="scan"))
                self.plan = plan = replace(plan, blocks=plan_execution(workload, scan_options).blocks)
            screen = quantizer and Screen(quantizer, Side.BOTH if is_self else Side.BASE)
            self.base_blocks = Blocks(
                backend, fitted.measure, self.spec, "X", workload.base, plan.blocks.y_rows, screen
            )
        self.query_blocks = self.base_blocks
        if not is_self:
            self._set_queries(workload.queries, plan.blocks.x_rows, quantizer and Screen(quantizer, Side.QUERIES))
        self.list_count = len(self.query_blocks.rows)
        """The number of per-query results, which are indexed by the row indices of the visited blocks."""

    @classmethod
    def create_mutual(cls, workload: SearchWorkload, first_rows: Rows, options: Options) -> Self:
        """Return a self search of `first_rows` and the workload's base, restricted to the pairs with a row in each."""
        search = cls(workload._replace(allows_tree=False), options)
        search._set_queries(first_rows, search.base_blocks.block_size, search.base_blocks.screen)
        search.base_list_start = search.query_blocks.block_count * search.query_blocks.block_size
        search.list_count = search.base_list_start + len(workload.base)
        return search

    def _set_queries(self, rows: Rows, block_size: int, screen: Screen | None) -> None:
        self.query_blocks = Blocks(self.backend, self.fitted.measure, self.spec, "queries", rows, block_size, screen)

    def create_subsearch(
        self,
        goal: SearchGoal,
        base: Rows,
        queries: Rows | None = None,
        progress: ProgressOption = None,
        *,
        allows_tree: bool = True,
    ) -> "Search":
        """Return a search of other rows with the same metric, device and distance type."""
        options = self.options._replace(device=self.backend.name, dtype=self.spec.variant.result, progress=progress)
        return Search(SearchWorkload(goal, self.fitted, base, queries, allows_tree=allows_tree), options)

    @property
    def is_mutual(self) -> bool:
        return self.base_list_start > 0

    @property
    def omits_own_pairs(self) -> bool:
        """Whether the queries are the base, but the plan runs a self search, so that the reduction must add (i, i)."""
        return self.plan.is_symmetric and not self.workload.is_self

    @property
    def undefined_rows(self) -> UndefinedRows:
        return {blocks.name: blocks.undefined_rows for blocks in (self.query_blocks, self.base_blocks)}

    def round_radius(self, radius: float) -> float:
        """Return `radius` in the type of the distances that it is compared with."""
        return round_radius(self.fitted.measure, radius, self.spec.variant.result)

    def scan[State: Accumulator](self, accumulator: State) -> State:
        """Visit all pairs of blocks, which are screened and pruned if the plan says so."""

        def visit_shifted(worker: int, x: PackedBlock, y: PackedBlock) -> None:
            shift = self.base_list_start
            row_indices = None if y.row_indices is None else y.row_indices + shift
            accumulator.visit(worker, x, y._replace(row_start=y.row_start + shift, row_indices=row_indices))

        x_blocks, y_blocks, tasks = self.query_blocks, self.base_blocks, None
        if self.plan.strategy == "prune":
            from .pruning.blocks import order_block_pairs

            if (pruned := self._prepare_pruning()) is not None:
                (x_blocks, y_blocks), tasks = pruned, order_block_pairs(*pruned)
        sweep_blocks(
            x_blocks,
            y_blocks,
            self.plan.blocks,
            visit_shifted if self.is_mutual else accumulator.visit,
            self.options.progress,
            is_upper=self.pairs is Pairs.UPPER and not self.is_mutual,
            is_mutual=self.is_mutual,
            needs_own_pairs=self.pairs is Pairs.ALL,
            tasks=tasks,
        )
        return accumulator

    def _prepare_pruning(self) -> "tuple[PrunedBlocks, PrunedBlocks] | None":
        """Return the pruned blocks of the queries and of the base, or None if a trial shows that they are no faster."""
        from .pruning.blocks import PrunedBlocks
        from .pruning.trial import run_trial

        queries, base, thread_count = self.query_blocks, self.base_blocks, self.plan.blocks.thread_count
        if base.screen is None or queries.screen is None or not has_random_access(queries.rows, base.rows):
            return None
        quantizer, is_forced = base.screen.quantizer, self.options.context.strategy == "prune"
        projections = run_trial(
            queries, base, quantizer, self.workload.goal, self.pairs, thread_count, is_forced=is_forced
        )
        if projections is None:
            return None
        y_blocks = PrunedBlocks(base, quantizer, projections, base.screen.side, thread_count)
        query_count = len(queries.rows)
        if isinstance(base.rows, StoredRows) and self.plan.blocks.cached_rows < min(len(base.rows), query_count / 2):
            y_blocks.store_ordered_rows(self.options.context.spill_directory)  # Each section of queries reads them.
        if queries is base:
            return y_blocks, y_blocks
        return PrunedBlocks(queries, quantizer, projections, queries.screen.side, thread_count), y_blocks

    def open_tree(self, k: int | None, radius: float) -> TreeSearch | None:
        """Return the tree for the k nearest rows within a rounded radius, or None if there is no profitable one."""
        workload, backend, cache, is_self = self.workload, self.backend, self._cache, self.workload.is_self
        has_tree = self.plan.strategy == "tree" or self.shared_tree is not None
        if (not has_tree and cache is None) or self.plan.section_rows is not None:
            return None
        costs = TreeCosts(self.spec, len(workload.base), workload.base.shape[1], self.plan.is_screened, is_self)
        if not has_tree:
            assert cache is not None
            cache.add_forgone_time(estimate_tree_saving(workload, backend, costs))
            return None
        tree, base_rows = self.shared_tree or (cache and cache.get_tree(self.spec)), None
        if not tree:
            if (built := build_tree(self.base_blocks, backend.get_worker_count(self.options.threads))) is None:
                return None
            tree, base_rows = built
            if cache is not None and costs.fits_memory(backend, cache.tree_state.memory_budget):
                cache.store_tree(tree)
        search = TreeSearch(tree, self.query_blocks, base_rows if is_self else None, costs, self.options)
        max_leaf_count = costs.compute_max_leaf_count(workload.goal.expected_neighbor_count)
        is_pruned = search.sample_leaf_count(k, radius) <= max_leaf_count
        return search if is_pruned or self.options.context.strategy == "tree" else None

    def measure_own_distances(self) -> Array:
        """Return the distance from each row of the base to itself."""
        backend, base = self.backend, self.base_blocks
        unscreened = Blocks(backend, base.measure, self.spec, base.name, base.rows, base.block_size)
        distances = backend.xp.empty(len(base.rows), self.spec.variant.stored)
        sizes = self.plan.blocks
        sweep_diagonal(unscreened, unscreened, sizes, lambda _, x, y: backend.compute_paired(x, y, distances), None)
        return distances
