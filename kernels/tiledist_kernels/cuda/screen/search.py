"""The host side of a screened search of two blocks: batches of queries, rounds, and the fallback to direct tiles.

Queries and base rows are given as ranges of positions.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...algorithms.screen_thresholds import has_linear_ratio
from ...contract import Array, KernelSpec, PackedBlock, Pairs, SetFormula
from ..device import Device, round_up
from ..reductions.pair_lists import Limits, PairLists, transpose_lists
from ..tiles import Tile, compute_tiles
from . import rerank
from .filtering import ScreenSide, is_overflow
from .launcher import KernelSelector, launch_screen
from .rerank import Selection

_CANDIDATE_BYTES, _ENTRY_BYTES = 4, 12
"""A slot of a candidate list, and of a `PairLists`."""
_MAX_CAPACITY_FACTOR = 64
_CAPACITY_PER_NEIGHBOR = 4
"""A round that multiplies the scanned rows by g finds about (g - 1) k neighbors. Lists hold this times g k."""
_SMALL_BATCH_FACTOR = 4
"""One block of queries is bound by launches, so its rounds and its lists grow this many times more."""
_WARMUP_FRACTION = 1 / 16
"""A symmetric screen starts once every row has scanned this fraction of a block, and so has a useful limit."""
_MIN_ROW_COUNT, _MIN_INDEX_ROW_COUNT, _MIN_QUERY_COUNT = 1 << 13, 1 << 16, 64
_MIN_DIRECT_BYTES = 1 << 36
"""The screen's fixed costs equal those of direct tiles over pairs whose rows add up to this many bytes."""
_PAIR_OVERHEAD_BYTES = 192
"""Storing and selecting a pair of a direct tile takes as long as measuring this many bytes of its rows."""


def is_screen_supported(spec: KernelSpec) -> bool:
    """Return whether the screen has a bound for the formula."""
    formula = spec.variant.formula
    is_set = isinstance(formula, SetFormula) and formula.producer == "sets" and has_linear_ratio(formula)
    return formula.geometry is not None or is_set


def is_screen_profitable(spec: KernelSpec, query_count: int | None, row_count: int, feature_count: int) -> bool:
    """Return whether the screen is likely to beat direct tiles. An index has no `query_count`."""
    # For sets, a population count of 32 bits takes as long as four float32 features.
    row_bytes = feature_count * spec.variant.work.itemsize if spec.variant.formula.geometry else feature_count // 2
    if query_count is None:
        return row_count >= _MIN_INDEX_ROW_COUNT
    is_large = query_count * row_count * (row_bytes + _PAIR_OVERHEAD_BYTES) >= _MIN_DIRECT_BYTES
    return is_large and row_count >= _MIN_ROW_COUNT and query_count >= _MIN_QUERY_COUNT


def _split_range(positions: range, length: int) -> list[range]:
    return [positions[start : start + length] for start in range(0, len(positions), length)]


def _get_positions(block: PackedBlock) -> range:
    return range(len(block.data.order))


class _Scan(NamedTuple):
    """Some queries of block x against some rows of block y."""

    x: PackedBlock
    queries: range
    y: PackedBlock
    base: range
    pairs: Pairs
    """`UPPER` stands for the pairs of one block whose query has the lower position."""
    is_symmetric: bool = False
    """Whether each pair is a candidate for the neighbor lists of both its rows."""

    def split_queries(self, batch_size: int) -> Iterator["_Scan"]:
        """Yield the scan for each batch of queries."""
        for queries in _split_range(self.queries, batch_size):
            start = max(self.base.start, queries.start) if self.pairs is Pairs.UPPER else self.base.start
            if start < self.base.stop:
                yield self._replace(queries=queries, base=range(start, self.base.stop))


@dataclass(frozen=True)
class ScreenedSearch:
    """Finds the pairs of screened blocks that are within their limits. The caller may lower those between results."""

    device: Device
    selector: KernelSelector
    limits: Limits

    def find_pairs(self, x: PackedBlock, y: PackedBlock, pairs: Pairs) -> Iterator[Tile | PairLists]:
        """Yield each such pair once. In a kNN search, an `UPPER` pair is yielded for both of its rows."""
        k, sizing, is_binary = self.limits.stride, self.device.sizing, x.data.is_binary
        is_symmetric, is_diagonal = pairs is Pairs.UPPER and k > 0, pairs is Pairs.UPPER and x.row_start == y.row_start
        y = x if is_diagonal else y
        # The first rounds measure several times k candidates for each query.
        is_base_too_small = _CAPACITY_PER_NEIGHBOR * k * sizing.rerank_cost > y.size + x.data.scanned_row_count
        is_k_too_large = _CAPACITY_PER_NEIGHBOR * k * 2 > _MAX_CAPACITY_FACTOR * sizing.candidate_capacity
        has_kernels = all(self.selector.select(is_binary, flag) for flag in {False, is_symmetric})
        if is_base_too_small or is_k_too_large or not has_kernels:
            self.device.synchronize()
            yield from compute_tiles(self.device, self._pack(x), self._pack(y), pairs, mirrored=is_symmetric)
            return
        admitted = Pairs.ALL if pairs is Pairs.UPPER and not is_diagonal else pairs
        scan = _Scan(x, _get_positions(x), y, _get_positions(y), admitted)
        if not k:
            yield from self._scan_radius(scan)
            return
        if is_symmetric:
            yield from self._scan_symmetrically(scan)
        else:
            yield from self._scan_in_rounds(scan, x.data.scanned_row_count)
        x.data.scanned_row_count += y.size
        y.data.scanned_row_count += x.size * (is_symmetric and not is_diagonal)

    def _scan_symmetrically(self, scan: _Scan) -> Iterator[PairLists]:
        """Warm up every row's list one-sidedly against a prefix of the other block, then take the rest once."""

        def count_warmup_rows(x: PackedBlock, y: PackedBlock) -> int:
            missing_count = max(math.ceil(y.size * _WARMUP_FRACTION) - x.data.scanned_row_count, 0)
            return round_up(missing_count, self.device.sizing.query_block_rows)

        x, y = scan.x, scan.y
        x_start, y_start = count_warmup_rows(y, x), count_warmup_rows(x, y)
        directions = [(x, x_start, y, y_start), (y, y_start, x, x_start)][: 1 if x is y else 2]
        for queries, query_start, base, base_start in directions:
            scanned_count, query_range, base_range = (
                queries.data.scanned_row_count,
                *map(_get_positions, (queries, base)),
            )
            prefix = _Scan(queries, query_range, base, base_range[:base_start], Pairs.DISTINCT)
            yield from self._scan_in_rounds(prefix, scanned_count)
            rest = prefix._replace(queries=query_range[:query_start], base=base_range[base_start:])
            yield from self._scan_in_rounds(rest, scanned_count + base_start)
        scanned_count = min(x.data.scanned_row_count + y_start, y.data.scanned_row_count + x_start)
        remainder = scan._replace(queries=scan.queries[x_start:], base=scan.base[y_start:], is_symmetric=True)
        yield from self._scan_in_rounds(remainder, scanned_count)

    def _plan_rounds(self, base: range, scanned_count: int, min_length: int, growth: int) -> list[range]:
        """Split the base into ranges that each multiply the number of scanned rows by about `growth`."""
        rounds: list[range] = []
        while base:
            length = round_up(max(scanned_count * (growth - 1), min_length), self.device.sizing.group_rows)
            length = len(base) if scanned_count and len(base) < 1.5 * length else length
            rounds.append(base[:length])
            base, scanned_count = base[length:], scanned_count + length
        return rounds

    def _choose_batch_size(self, query_bytes: int) -> int:
        sizing = self.device.sizing
        return max(sizing.tile_bytes // (query_bytes * sizing.query_block_rows), 1) * sizing.query_block_rows

    def _scan_in_rounds(self, full_scan: _Scan, scanned_count: int) -> Iterator[PairLists]:
        """Scan for neighbor lists that have already scanned `scanned_count` rows. The host waits for no round."""
        if not full_scan.base:
            return
        xp, sizing, k = self.device.xp, self.device.sizing, self.limits.stride
        factor = _SMALL_BATCH_FACTOR if len(full_scan.queries) <= sizing.query_block_rows else 1
        max_capacity = _MAX_CAPACITY_FACTOR * sizing.candidate_capacity
        growth = min(sizing.round_growth * factor, max_capacity // (_CAPACITY_PER_NEIGHBOR * k))
        capacity = max(sizing.candidate_capacity * factor, _CAPACITY_PER_NEIGHBOR * k * growth)
        capacity = min(round_up(capacity, sizing.group_rows), len(full_scan.base))
        unchecked: list[tuple[list[_Scan], Callable[[], np.ndarray]]] = []
        for batch in full_scan.split_queries(self._choose_batch_size(capacity * (_CANDIDATE_BYTES + _ENTRY_BYTES))):
            rounds = self._plan_rounds(batch.base, scanned_count, max(2 * k, sizing.group_rows) * factor, growth)
            scans, lists = [batch._replace(base=base) for base in rounds], self._allocate_lists(batch, capacity)
            candidates = xp.empty((len(batch.queries), capacity), np.int32)
            counts, lengths = (xp.zeros((len(rounds), len(batch.queries)), np.int32) for _ in range(2))
            for index, scan in enumerate(scans):
                self._screen(scan, candidates, counts[index])
                yield from self._rerank(scan, candidates, counts[index], lists._replace(lengths=lengths[index]))
            del candidates, lists
            # The counts of one batch are read while the GPU has the next one to work on.
            unchecked.append((scans, self.device.start_download(counts)))
            if len(unchecked) > 1:
                yield from self._rescan_overflows(*unchecked.pop(0), capacity)
        for scans, get_counts in unchecked:
            yield from self._rescan_overflows(scans, get_counts, capacity)

    def _rescan_overflows(
        self, scans: list[_Scan], get_counts: Callable[[], np.ndarray], capacity: int
    ) -> Iterator[PairLists]:
        for scan, overflows in zip(scans, is_overflow(get_counts(), capacity), strict=True):
            yield from self._scan_directly(scan, overflows)

    def _scan_radius(self, full_scan: _Scan) -> Iterator[PairLists]:
        """Scan for a fixed limit, in one round unless many lists overflow."""
        device, sizing = self.device, self.device.sizing
        capacity = min(sizing.candidate_capacity, len(full_scan.base))
        for scan in full_scan.split_queries(self._choose_batch_size(capacity * _CANDIDATE_BYTES)):
            candidates = device.xp.empty((len(scan.queries), capacity), np.int32)
            self._screen(scan, candidates, counts := device.xp.zeros(len(scan.queries), np.int32))
            host_counts = device.to_host(counts)
            # Screening again in shorter ranges costs less than direct tiles for these queries, if they are many.
            sparse_counts = host_counts[(host_counts > capacity) & (host_counts < len(scan.base) / sizing.rerank_cost)]
            if len(sparse_counts) * sizing.rerank_cost > min(len(scan.queries), scan.x.size):
                del candidates
                length = len(scan.base) * capacity // (2 * int(np.median(sparse_counts)))
                for base in _split_range(scan.base, round_up(length, sizing.group_rows)):
                    yield from self._scan_radius(scan._replace(base=base))
                continue
            overflows = is_overflow(host_counts, capacity)
            if max_count := int(host_counts.max(where=~overflows, initial=0)):
                yield from self._rerank(scan, candidates, counts, self._allocate_lists(scan, max_count))
            del candidates
            yield from self._scan_directly(scan, overflows)

    def _allocate_lists(self, scan: _Scan, capacity: int) -> PairLists:
        rows = scan.x.data.order[scan.queries.start : min(scan.queries.stop, scan.x.data.used_position_count)]
        return PairLists.allocate(self.device, scan.x.spec.variant.stored, rows, scan.x.row_start, capacity)

    def _screen(self, scan: _Scan, candidates: Array, counts: Array) -> None:
        def describe_side(block: PackedBlock, positions: range, terms: Array) -> ScreenSide:
            return ScreenSide(block.data.codes, len(block.data.order), block.data.group_terms, positions.start, terms)

        device, kernel = self.device, self.selector.select(scan.x.data.is_binary, scan.is_symmetric)
        assert kernel is not None
        query_terms = rerank.compute_terms(device, scan.x, scan.queries, self.limits)
        base_terms = rerank.compute_terms(device, scan.y, scan.base, self.limits) if scan.is_symmetric else query_terms
        sides = describe_side(scan.x, scan.queries, query_terms), describe_side(scan.y, scan.base, base_terms)
        group_count = len(scan.base) // device.sizing.group_rows
        launch_screen(device, kernel, *sides, group_count, candidates, counts, is_triangular=scan.pairs is Pairs.UPPER)

    def _describe_selection(self, scan: _Scan) -> Selection:
        x, y = scan.x, scan.y
        return Selection(
            x.data.order, x.row_start, y.data.order, y.row_start, self.limits, int(scan.pairs), scan.is_symmetric
        )

    def _yield_lists(self, scan: _Scan, lists: PairLists) -> Iterator[PairLists]:
        yield lists
        if scan.is_symmetric:
            yield transpose_lists(self.device, lists, scan.y, self.limits)

    def _rerank(self, scan: _Scan, candidates: Array, counts: Array, lists: PairLists) -> Iterator[PairLists]:
        selection = self._describe_selection(scan)
        rerank.measure_candidates(self.device, scan.x, scan.y, selection, scan.queries.start, candidates, counts, lists)
        return self._yield_lists(scan, lists)

    def _pack(self, block: PackedBlock, rows: Array = None) -> PackedBlock:
        """Return a whole block, or its `rows` numbered from 0, packed for direct tiles. A row of -1 reads as row 0."""
        encoded, selection = block.data, slice(None) if rows is None else self.device.xp.maximum(rows, 0)
        producer = encoded.operations.pack(self.device, block.spec, encoded.rows, selection)
        return block._replace(data=producer) if rows is None else PackedBlock(block.spec, 0, len(rows), producer, None)

    def _scan_directly(self, scan: _Scan, is_selected: np.ndarray) -> Iterator[PairLists]:
        """Measure all pairs of the selected queries, whose candidate lists overflowed."""
        if not is_selected.any():
            return
        device, selection = self.device, self._describe_selection(scan)
        positions = device.to_device(np.flatnonzero(is_selected) + scan.queries.start)
        rows = scan.x.data.order[positions]
        x, y = self._pack(scan.x, rows), self._pack(scan.y, scan.y.data.order[scan.base.start : scan.base.stop])
        for tile in compute_tiles(device, x, y, Pairs.ALL, max_bytes=device.sizing.tile_bytes // 4):
            height, width = tile.distances.shape
            lists = PairLists.allocate(
                device, tile.distances.dtype, rows[tile.row_start :][:height], scan.x.row_start, width
            )
            rerank.select_from_tile(device, tile, positions, selection, scan.base.start, lists)
            yield from self._yield_lists(scan, lists)
