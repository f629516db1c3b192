"""The layout of a screened block, and the part of encoding that vectors and sets share.

Each row has a *position*. A base is sorted by norm and split into groups of `Sizing.group_rows` positions, so that one
threshold suits a whole group. The groups are then permuted, so that any range of them samples all norms.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...algorithms.screen_thresholds import GroupTerms, QueryTerms
from ...arithmetic import Value, loop, where
from ...contract import Array, KernelSpec, Side, Variant
from ..device import Device, Sizing, round_up
from ..jit.language import WARP_SIZE, Memory, Thread, run_if
from ..tensor_cores import CHUNK_WORDS, swizzle_word
from ..tiles import Producer

RECORD_LENGTH = 8
"""The float32 values that `QueryTerms` and `GroupTerms` are padded to: two 16-byte loads."""
INVALID_KEY = np.iinfo(np.int32).max
"""The sort key of an undefined row and of padding."""
_GOLDEN_FRACTION = (5**0.5 - 1) / 2


class RowOperations(Protocol):
    """What the screen needs of one type of rows. It is hashable, and `rows` is `EncodedRows.rows`."""

    @property
    def variant(self) -> Variant: ...

    def get_cache_key(self) -> tuple[object, ...]:
        """Return the part of `Kernel.cache_key` that identifies these operations."""

    def compute_query_terms(self, rows: Any, position: Value, row: Value, limit: Value) -> QueryTerms:
        """In a kernel, return the terms of a row whose pairs may be up to `limit` apart."""

    def open_reader(self, thread: Thread, rows: Any) -> Any:
        """In a kernel, return the argument of `measure_pair`."""

    def measure_pair(self, x: Any, y: Any, i: Value, j: Value) -> Value:
        """In a kernel, return the distance from row i of reader x to row j of reader y, with a direct tile's bits."""

    def pack(self, device: Device, spec: KernelSpec, rows: Any, selection: Any) -> Producer:
        """Pack the rows that an index array or a slice selects, for direct tiles."""


@dataclass
class EncodedRows:
    """`PackedBlock.data` of a screened block."""

    codes: Array
    """int32, of shape (chunks, positions, `CHUNK_WORDS`), swizzled."""
    order: Array
    """int32: each position's row in the block, or -1 for padding and for an undefined row."""
    group_terms: Array
    """float32: a record of `GroupTerms` for each group."""
    rows: Any
    """What `operations` read, as a kernel argument."""
    operations: RowOperations
    is_binary: bool
    used_position_count: int
    """No later position has a row."""
    scanned_row_count: int = 0
    """The number of rows scanned so far for this block's queries. It sizes the rounds, and changes no result."""


class Placement(NamedTuple):
    """The permutation from positions to rows, and the encoder's outputs, as a kernel argument."""

    keys: Any
    sorted_rows: Any
    group_stride: Any
    position_count: Any
    codes: Any
    order: Any
    group_terms: Any

    def get_row(self, position: Value, sizing: Sizing) -> Value:
        """In a kernel, return a position's row, or -1."""
        group_count = self.position_count // sizing.group_rows
        source_group = position // sizing.group_rows * self.group_stride % group_count
        row = self.sorted_rows[source_group * sizing.group_rows + (position & (sizing.group_rows - 1))]
        return where(self.keys[row] == INVALID_KEY, -1, row)

    def store_word(self, position: Value, word: Value, value: Value) -> None:
        """In a kernel, store one of a row's code words."""
        chunk_start = (word // CHUNK_WORDS * self.position_count + position) * CHUNK_WORDS
        self.codes[chunk_start + swizzle_word(position, word & (CHUNK_WORDS - 1))] = value


def assemble_rows(
    placement: Placement, side: Side, row_count: int, rows: Any, operations: RowOperations, *, is_binary: bool
) -> EncodedRows:
    """Return the block whose encoder has been launched on `placement`."""
    used_count = placement.position_count if Side.BASE in side else row_count
    return EncodedRows(placement.codes, placement.order, placement.group_terms, rows, operations, is_binary, used_count)


def count_positions(sizing: Sizing, row_count: int) -> int:
    """Return the number of rows, padded to whole groups and whole blocks of queries."""
    return round_up(row_count, sizing.query_block_rows)


def assign_positions(device: Device, keys: Array, chunk_count: int, side: Side) -> Placement:
    """Assign positions by the rows' int32 sort keys, and allocate the encoder's outputs."""
    xp, position_count = device.xp, len(keys)
    group_count, stride = position_count // device.sizing.group_rows, 1
    if Side.BASE in side:
        # Multiples of the golden ratio leave the smallest gaps, however few of them are taken.
        stride = max(round(group_count * _GOLDEN_FRACTION), 1)
        while math.gcd(stride, group_count) > 1:
            stride += 1
    return Placement(
        keys,
        xp.argsort(keys, kind="stable") if Side.BASE in side else xp.arange(position_count, dtype=np.int64),
        stride,
        position_count,
        xp.zeros((chunk_count, position_count, CHUNK_WORDS), np.int32),
        xp.empty(position_count, np.int32),
        xp.empty((group_count, RECORD_LENGTH), np.float32),
    )


def store_record(records: Memory, index: Value, values: Sequence[Value]) -> None:
    """In a kernel, store up to `RECORD_LENGTH` float32 values."""
    values = [*values, *[values[0]] * (RECORD_LENGTH - len(values))]
    for start in range(0, RECORD_LENGTH, 4):
        records.store_vector(index * RECORD_LENGTH + start, values[start : start + 4])


def load_record[Terms: (QueryTerms, GroupTerms)](records: Memory, index: Value, terms_type: type[Terms]) -> Terms:
    """In a kernel, load what `store_record` stored."""
    values = [*records.load_vector(index * RECORD_LENGTH), *records.load_vector(index * RECORD_LENGTH + 4)]
    return terms_type(*values[: len(terms_type._fields)])


class WarpLayout(NamedTuple):
    """A thread's role in a kernel whose blocks take one group each, a row to a warp."""

    lane: Value
    lane_count: int
    warp: Value
    warp_count: int
    first: Value
    """The group's first row or position."""
    end: Value

    @classmethod
    def locate(cls, thread: Thread, sizing: Sizing) -> "WarpLayout":
        """Return the layout of one thread."""
        lane_count, first = min(thread.thread_count, WARP_SIZE), thread.block_index * sizing.group_rows
        warps = thread.index // lane_count, thread.thread_count // lane_count
        return cls(thread.index & (lane_count - 1), lane_count, *warps, first, first + sizing.group_rows)

    def visit_rows(self, visit: Callable[..., Any], state: Sequence[Value] = ()) -> list[Value]:
        """Run `state = visit(row, state)` for each of this warp's rows."""
        return loop(self.first + self.warp, self.end, self.warp_count, visit, state)


def encode_group(
    thread: Thread,
    sizing: Sizing,
    placement: Placement,
    encode_row: Callable[[Value, Value], Sequence[Value]],
    reductions: Sequence[tuple[Callable[[Value, Value], Value], float]],
    compute_terms: Callable[..., GroupTerms],
) -> None:
    """In a kernel, encode the block's group.

    `encode_row(position, row)` runs on a whole warp, and returns one float32 for each of `reductions`, which are
    functions with their initial values. `compute_terms` receives the reduced values.
    """
    layout = WarpLayout.locate(thread, sizing)
    partials = thread.allocate_shared(layout.warp_count * len(reductions), np.float32)
    rows = thread.allocate_shared(sizing.group_rows, np.int32)

    def combine(values: Sequence[Value], state: Sequence[Value]) -> list[Value]:
        return [function(*pair) for (function, _), *pair in zip(reductions, values, state, strict=True)]

    def find_row(position: Value, _: Any) -> None:
        rows[position - layout.first] = placement.order[position] = placement.get_row(position, sizing).astype(np.int32)

    def visit(position: Value, state: list[Value]) -> list[Value]:
        row = rows[position - layout.first].astype(np.int64)
        return loop(
            0, (row >= 0).astype(np.int64), 1, lambda _, current: combine(encode_row(position, row), current), state
        )

    def store_partials() -> None:
        for index, value in enumerate(extremes):
            partials[layout.warp * len(reductions) + index] = value

    def store_terms() -> None:
        state = extremes
        for warp in range(1, layout.warp_count):
            state = combine([partials[warp * len(reductions) + index] for index in range(len(reductions))], state)
        store_record(placement.group_terms, thread.block_index, compute_terms(*state))

    loop(layout.first + thread.index, layout.end, thread.thread_count, find_row)
    thread.sync_threads()
    extremes = layout.visit_rows(visit, [thread.make_constant(initial, np.float32) for _, initial in reductions])
    run_if(layout.lane == 0, store_partials)
    thread.sync_threads()
    run_if(thread.index == 0, store_terms)
