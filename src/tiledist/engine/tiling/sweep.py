"""Visiting every pair of blocks on a thread pool, with a bounded number of them packed at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from tiledist_kernels.contract import InputType, PackedBlock

from ...inputs.registry import get_reader
from ...runtime.options import ProgressOption
from ...runtime.progress import report_progress
from ...runtime.threads import run_tasks
from ..planning.block_sizes import BlockSizes
from .blocks import Blocks

BlockVisitor = Callable[[int, PackedBlock, PackedBlock], object]
"""`visit(worker, x, y)`."""


def _split_into_sections(blocks: Blocks, row_count: int) -> list[range]:
    section_length = max(row_count // blocks.block_size, 1)
    return [
        range(start, min(start + section_length, blocks.block_count))
        for start in range(0, blocks.block_count, section_length)
    ]


def _order_tasks(x_indices: range, y_indices: range, is_upper: bool, is_mutual: bool) -> Iterator[tuple[int, int]]:
    """Return pairs of block indices, ordered so that concurrent tasks seldom share a block's neighbor lists."""
    if not is_upper and not is_mutual:
        return ((i, j) for j in y_indices for i in x_indices)
    pairs = (
        (i, y_indices[(round_index - i) % len(y_indices)]) for round_index in range(len(y_indices)) for i in x_indices
    )
    return ((i, j) for i, j in pairs if i <= j or not is_upper)


def _iterate_batches(
    x_blocks: Blocks, y_blocks: Blocks, sizes: BlockSizes, is_upper: bool, is_mutual: bool
) -> Iterator[tuple[Iterable[tuple[int, int]], int]]:
    """Yield batches of tasks, with a bound on their number. Blocks that a batch reuses are cached for it."""
    caches_x, caches_y = (
        y_blocks.block_count > 1 or x_blocks.block_count == 1,
        x_blocks.block_count > 1 or y_blocks.block_count == 1,
    )
    caches_y &= len(y_blocks.cached) < y_blocks.block_count  # An index has cached all of its blocks.
    for x_section in _split_into_sections(x_blocks, sizes.cached_rows) if caches_x else [range(x_blocks.block_count)]:
        for y_section in (
            _split_into_sections(y_blocks, sizes.cached_rows) if caches_y else [range(y_blocks.block_count)]
        ):
            if is_upper and y_section[-1] < x_section[0]:
                continue
            if x_blocks is y_blocks:
                x_blocks.cache_blocks(sorted({*x_section, *y_section}), sizes.thread_count)
            else:
                x_blocks.cache_blocks(list(x_section) if caches_x else [], sizes.thread_count)
                if caches_y:
                    y_blocks.cache_blocks(list(y_section), sizes.thread_count)
            yield _order_tasks(x_section, y_section, is_upper, is_mutual), len(x_section) * len(y_section)


def _batch_ordered_tasks(
    x_blocks: Blocks, y_blocks: Blocks, sizes: BlockSizes, tasks: Iterable[tuple[int, int]]
) -> Iterator[tuple[Iterable[tuple[int, int]], int]]:
    """Yield `tasks` as `_iterate_batches` does, in a batch for each pair of sections. The diagonal comes first."""
    x_sections, y_sections = (_split_into_sections(blocks, sizes.cached_rows) for blocks in (x_blocks, y_blocks))
    batches: dict[tuple[int, int], Any] = {}
    if len(x_sections) == len(y_sections) == 1:
        batches[0, 0] = tasks
    else:
        for i, j in tasks:
            batches.setdefault((i // len(x_sections[0]), j // len(y_sections[0])), []).append((i, j))
    for i, j in sorted(batches, key=lambda pair: (x_blocks is y_blocks and pair[0] != pair[1], pair[0])):
        if x_blocks is y_blocks:
            x_blocks.cache_blocks(sorted({*x_sections[i], *y_sections[j]}), sizes.thread_count)
        else:
            x_blocks.cache_blocks(list(x_sections[i]), sizes.thread_count)
            y_blocks.cache_blocks(list(y_sections[j]), sizes.thread_count)
        yield batches[i, j], len(x_sections[i]) * len(y_sections[j])


def _visit_pair[Result](
    x_blocks: Blocks,
    i: int,
    y_blocks: Blocks,
    j: int,
    visit: Callable[[PackedBlock, PackedBlock], Result],
    is_paired: bool,
) -> Result:
    """Visit two blocks. The larger one, or both if they are paired, may be packed as the visit reads it."""
    if x_blocks is y_blocks:
        return visit(x := x_blocks[i], x if i == j else y_blocks[j])
    streams_x, streams_y = (
        is_paired or x_blocks.block_size > y_blocks.block_size,
        is_paired or x_blocks.block_size <= y_blocks.block_size,
    )
    x = x_blocks.pack_block(i, 1 if is_paired else y_blocks.block_size) if streams_x else x_blocks[i]
    y = y_blocks.pack_block(j, 1 if is_paired else x_blocks.block_size) if streams_y else y_blocks[j]
    result = visit(x, y)
    if streams_x:
        x_blocks.validate_block(x)
    if streams_y:
        y_blocks.validate_block(y)
    return result


def _run_batches(
    x_blocks: Blocks,
    y_blocks: Blocks,
    batches: Iterable[tuple[Iterable[tuple[int, int]], int]],
    visit: Callable[[int, PackedBlock, PackedBlock], int],
    total: int,
    thread_count: int,
    progress: ProgressOption,
    is_paired: bool = False,
) -> None:
    done = [0] * thread_count
    with report_progress(progress, "pairs") as report:

        def run_task(worker: int, task: tuple[int, int]) -> None:
            done[worker] += _visit_pair(x_blocks, task[0], y_blocks, task[1], partial(visit, worker), is_paired)
            if report is not None and worker == 0 and (done_count := sum(done)) < total:
                report(done_count, total)

        for tasks, task_count in batches:
            run_tasks(run_task, tasks, min(thread_count, task_count))
        if report is not None:
            report(total, total)


def validate_pairs(x_blocks: Blocks, y_blocks: Blocks, *, is_paired: bool = False) -> None:
    """Raise ValueError if a pair of the two inputs is outside the metric's domain."""
    if x_blocks.measure.validate_pairs is not None:
        working = get_reader(x_blocks.measure.input_type).convert_block
        sides = {x_blocks.name: x_blocks, y_blocks.name: y_blocks}
        x_blocks.measure.validate_pairs(
            {name: working(x_blocks.backend, x_blocks.spec, name, blocks.rows[:], 0) for name, blocks in sides.items()},
            is_paired,
        )


def _visit_strings(
    blocks: Blocks, visit: BlockVisitor, is_upper: bool, worker: int, x: PackedBlock, y: PackedBlock
) -> None:
    from .own_pairs import visit_without_long_own_pairs

    if x is y:
        visit_without_long_own_pairs(blocks, x, partial(visit, worker), is_upper=is_upper)
    else:
        visit(worker, x, y)


def sweep_blocks(
    x_blocks: Blocks,
    y_blocks: Blocks,
    sizes: BlockSizes,
    visit: BlockVisitor,
    progress: ProgressOption,
    *,
    is_upper: bool = False,
    is_mutual: bool = False,
    needs_own_pairs: bool = True,
    tasks: Iterable[tuple[int, int]] | None = None,
) -> None:
    """Visit each block of x with each block of y or, with `is_upper`, with itself and the later ones of its own input.

    `is_mutual` states that a visit changes the lists of both blocks, as an `is_upper` one does. `tasks` may list
    the pairs of block indices in another order, which holds within each pair of sections. Unless the visitor
    `needs_own_pairs`, a block on the diagonal may be visited in parts, which leave out some of those pairs.
    """
    n, m = len(x_blocks.rows), len(y_blocks.rows)
    if not n or not m:
        return
    validate_pairs(x_blocks, y_blocks)
    if not needs_own_pairs and x_blocks is y_blocks and x_blocks.measure.input_type is InputType.STRINGS:
        visit = partial(_visit_strings, x_blocks, visit, is_upper)
    if x_blocks.block_count == y_blocks.block_count == 1 and not progress:
        _visit_pair(x_blocks, 0, y_blocks, 0, partial(visit, 0), False)
        return

    def visit_and_count(worker: int, x: PackedBlock, y: PackedBlock) -> int:
        visit(worker, x, y)
        return x.size * (x.size + 1) // 2 if is_upper and x.row_start == y.row_start else x.size * y.size

    total = n * (n + 1) // 2 if is_upper else n * m
    if tasks is None:
        batches = _iterate_batches(x_blocks, y_blocks, sizes, is_upper, is_mutual)
    else:
        batches = _batch_ordered_tasks(x_blocks, y_blocks, sizes, tasks)
    _run_batches(x_blocks, y_blocks, batches, visit_and_count, total, sizes.thread_count, progress)


def sweep_diagonal(
    x_blocks: Blocks, y_blocks: Blocks, sizes: BlockSizes, visit: BlockVisitor, progress: ProgressOption
) -> None:
    """Visit each block of x with the block of y that has the same rows."""

    def visit_and_count(worker: int, x: PackedBlock, y: PackedBlock) -> int:
        visit(worker, x, y)
        return x.size

    if x_blocks.block_count:
        validate_pairs(x_blocks, y_blocks, is_paired=True)
        batch = ((i, i) for i in range(x_blocks.block_count)), x_blocks.block_count
        _run_batches(
            x_blocks,
            y_blocks,
            [batch],
            visit_and_count,
            len(x_blocks.rows),
            sizes.thread_count,
            progress,
            is_paired=True,
        )
