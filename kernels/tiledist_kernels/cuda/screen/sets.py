"""Sets in the screen. Their bits are their codes, so a product is the exact size of an intersection."""

import functools
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.screen_thresholds import QueryTerms, compute_set_group_terms, compute_set_query_terms
from ...arithmetic import Value, count_bits, loop, maximum, minimum, where
from ...contract import CONSTANT_COUNT, KernelSpec, PackedBlock, PackedSets, Side, Variant
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel, describe_variant
from ..jit.language import Memory, Thread, reduce_warp, run_if
from ..sets import producer as sets_producer
from ..sets.producer import Sets
from ..tensor_cores import CHUNK_WORDS
from ..tiles import Producer
from .encoding import INVALID_KEY, Placement, WarpLayout, assemble_rows, assign_positions, count_positions, encode_group


@functools.cache
def _build_count_kernel(sizing: Sizing) -> Kernel:
    def count_set_members(thread: Thread, rows: Sets, keys: Memory) -> None:
        layout = WarpLayout.locate(thread, sizing)

        def visit(row: Value, _: Any) -> None:
            def add_word(word: Value, state: list[Value]) -> list[Value]:
                return [state[0] + count_bits(rows.words[row * rows.word_count + word])]

            word_count = where(row < rows.row_count, rows.word_count, 0)
            (count,) = loop(layout.lane, word_count, layout.lane_count, add_word, [thread.make_constant(0, np.int32)])
            count = reduce_warp(thread, operator.add, count)

            def store() -> None:
                rows.counts[row], keys[row] = count, where(row < rows.row_count, count, INVALID_KEY)

            run_if(layout.lane == 0, store)

        layout.visit_rows(visit)

    return Kernel(count_set_members, sizing.thread_count, (sizing.group_rows,))


@functools.cache
def _build_encoder(sizing: Sizing) -> Kernel:
    def encode_sets(thread: Thread, rows: Sets, placement: Placement) -> None:
        layout = WarpLayout.locate(thread, sizing)

        def encode_row(position: Value, row: Value) -> list[Value]:
            def copy_word(word: Value, _: Any) -> None:
                placement.store_word(position, word, rows.words[row * rows.word_count + word])

            loop(layout.lane, rows.word_count, layout.lane_count, copy_word)
            return [rows.counts[row].astype(np.float32)] * 2

        reductions = (minimum, 2.0**30), (maximum, 0)
        encode_group(thread, sizing, placement, encode_row, reductions, compute_set_group_terms)

    return Kernel(encode_sets, sizing.thread_count, (sizing.group_rows,))


class _SetReader(NamedTuple):
    thread: Thread
    rows: Sets


@dataclass(frozen=True)
class SetOperations:
    """`RowOperations` on `Sets` whose words are int32 and row-major."""

    variant: Variant

    def get_cache_key(self) -> tuple[object, ...]:
        return describe_variant(self.variant)

    def compute_query_terms(self, rows: Sets, position: Value, row: Value, limit: Value) -> QueryTerms:
        constants = [rows.constants[index] for index in range(CONSTANT_COUNT)]
        counts = rows.counts[row].astype(np.float64), rows.bit_count.astype(np.float64)
        return compute_set_query_terms(self.variant, constants, *counts, limit)

    def open_reader(self, thread: Thread, rows: Sets) -> _SetReader:
        return _SetReader(thread, rows)

    def measure_pair(self, x: _SetReader, y: _SetReader, i: Value, j: Value) -> Value:
        def add_vector(word: Value, state: list[Value]) -> list[Value]:
            vectors = (rows.words.load_vector(row * rows.word_count + word) for rows, row in ((x.rows, i), (y.rows, j)))
            return [sum((count_bits(a & b) for a, b in zip(*vectors, strict=True)), state[0])]

        (intersection,) = loop(0, x.rows.word_count, 4, add_vector, [x.thread.make_constant(0, np.int32)])
        return sets_producer.compute_distance(self.variant, intersection, x.rows, i, y.rows, j)

    def pack(self, device: Device, spec: KernelSpec, rows: Sets, selection: Any) -> Producer:
        words = rows.words[selection].view(np.uint64)
        packed = sets_producer.pack_words(device, rows.constants, words, rows.bit_count, rows.nan_addends[selection])
        return sets_producer.SetRows(device, spec.variant, packed)


def encode_sets(device: Device, spec: KernelSpec, side: Side, rows: PackedSets, row_start: int) -> PackedBlock:
    """See `contract.Backend.encode`."""
    xp, sizing = device.xp, device.sizing
    words = (rows.words.copy() if device.get_address(rows.words) % 16 else rows.words).view(np.int32)
    (row_count, word_count), position_count = words.shape, count_positions(sizing, len(words))
    counts, keys = xp.empty(position_count, np.int32), xp.empty(position_count, np.int32)
    constants, group_count = device.to_device(spec.constants), position_count // sizing.group_rows
    stored = Sets(words, counts, xp.zeros(row_count), constants, row_count, word_count, rows.bit_count)
    device.launch(_build_count_kernel(sizing), group_count, stored, keys)
    if (status := sets_producer.mark_undefined_sets(device, spec, rows, stored)) is not None:
        keys[device.to_device(np.flatnonzero(status))] = INVALID_KEY
    placement = assign_positions(device, keys, ceil_div(word_count, CHUNK_WORDS), side)
    device.launch(_build_encoder(sizing), group_count, stored, placement)
    encoded = assemble_rows(placement, side, row_count, stored, SetOperations(spec.variant), is_binary=True)
    return PackedBlock(spec, row_start, row_count, encoded, status)
