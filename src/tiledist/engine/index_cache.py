"""What an `Index` keeps between searches: its packed blocks, and a k-d tree once one has become profitable."""

import copy
from typing import Self

from tiledist_kernels.contract import Backend, KdTree, KernelSpec, Rows, Side

from ..runtime.memory import UNCHECKED_BYTES
from ..runtime.options import Options
from .fitting import FittedMeasure
from .planning.block_sizes import choose_block_sizes, compute_packed_row_bytes, estimate_screened_row_bytes
from .planning.planner import is_screen_chosen
from .planning.workloads import PreparedBase, TreeState
from .tiling.blocks import Blocks
from .tiling.screens import Screen, can_borrow_rows, fit_quantizer


class IndexCache:
    """Validates every row, and keeps the rows packed on `backend` if they fit. `is_mapped` rows are on disk."""

    def __init__(self, backend: Backend, fitted: FittedMeasure, rows: Rows, options: Options, is_mapped: bool) -> None:
        (spec, _), width = (
            fitted.get_kernel_spec(rows.dtype, rows.dtype, options.dtype),
            fitted.reader.estimate_row_width(rows),
        )
        screen = None
        if is_screen_chosen(backend, spec, rows, None, options) and (quantizer := fit_quantizer(backend, spec, rows)):
            screen = Screen(quantizer, Side.BASE, can_borrow_rows(spec, rows))
            size = len(rows) * estimate_screened_row_bytes(backend, spec, width, borrows_rows=screen.borrows_rows)
        else:
            size = len(rows) * compute_packed_row_bytes(spec, width)
        shape = 1, len(rows), width
        sizes = choose_block_sizes(backend, spec, shape, options.threads, options.memory, is_screened=bool(screen))
        blocks = Blocks(backend, fitted.measure, spec, "X", rows, sizes.y_rows, screen)
        is_small = 16 * size < UNCHECKED_BYTES  # The factor allows for a tree.
        budget = options.memory or (
            UNCHECKED_BYTES if is_small else backend.get_free_memory() // (4 if is_mapped else 2)
        )
        self.blocks: dict[str, Blocks] = {}
        self.prepared: dict[str, PreparedBase] = {}
        if size <= budget:
            blocks.cache_blocks(list(range(blocks.block_count)), sizes.thread_count)
            budget -= size
        else:
            blocks.validate_all(sizes.thread_count)
        if blocks.cached:
            self.blocks[backend.name] = blocks
            borrows_rows = screen is not None and screen.borrows_rows
            self.prepared[backend.name] = PreparedBase(spec, blocks.block_size, screen is not None, borrows_rows)
        self.undefined_rows = blocks.undefined_rows
        # A tree would load the mapped rows that a screen leaves on disk.
        self.tree_state = TreeState(memory_budget=0 if is_mapped and screen else budget)
        self._tree: KdTree | None = None
        self._thread_count = sizes.thread_count
        self._max_row_count = len(rows) * (1 + (min(budget / size, 1) if blocks.cached else 1))

    def extend(self, rows: Rows, unchanged_count: int) -> Self | None:
        """Return the cache of `rows`, whose first `unchanged_count` are still the arrays that this one has packed.

        Return None if they have outgrown the memory budget, or doubled since the strategy was chosen.
        """
        if not unchanged_count or len(rows) > self._max_row_count:
            return None
        cache = copy.copy(self)
        cache._tree, cache.tree_state = None, TreeState(memory_budget=self.tree_state.memory_budget)
        cache.blocks = {}
        for name, old in self.blocks.items():
            cache.blocks[name] = blocks = Blocks(
                old.backend, old.measure, old.spec, "X", rows, old.block_size, old.screen
            )
            blocks.cached = {index: old.cached[index] for index in range(unchanged_count // old.block_size)}
            with blocks.backend.activate():
                blocks.cache_blocks(list(range(blocks.block_count)), self._thread_count)
        return cache

    def get_tree(self, spec: KernelSpec) -> KdTree | None:
        """Return the cached tree, if it serves `spec`."""
        return self._tree if self._tree is not None and self._tree.spec.variant == spec.variant else None

    def store_tree(self, tree: KdTree) -> None:
        """Cache `tree`, unless there is one already."""
        if self._tree is None:
            self._tree, self.tree_state = tree, self.tree_state._replace(spec=tree.spec)

    def add_forgone_time(self, nanoseconds: float) -> None:
        """Count the time that a tree would have saved a search. One is built once the total exceeds its cost."""
        if nanoseconds and self._tree is None:
            state = self.tree_state
            self.tree_state = state._replace(forgone_nanoseconds=state.forgone_nanoseconds + nanoseconds)
