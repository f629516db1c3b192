"""The instructions that involve other threads, as the PTX manual defines them. The scheduler runs them.

A translated thread stores an instruction's operands in its exchange slots and yields. It reads the results from there.
"""

import numpy as np
from numba import njit

# The kinds of yield. From `INIT_BARRIER` on, a thread continues without its warp.
EXIT, BLOCK_BARRIER, WARP_BARRIER, SHUFFLE, VOTE_ANY, MMA_INT8, MMA_BINARY, WGMMA_INT8, WGMMA_BINARY = range(9)
INIT_BARRIER, ARRIVE, COPY_BULK, TEST_BARRIER = range(9, 13)

THREAD_SLOT, BLOCK_SLOT, CLOCK_SLOT, EXCHANGE = range(4)
EXCHANGE_SLOT_COUNT = 64
_ARRIVAL_COUNT, _PENDING_ARRIVALS, _PENDING_BYTES, _PARITY = range(4)
BARRIER_FIELD_COUNT = 4


@njit(inline="always")
def _multiply_words(a, b, is_binary):
    """Return the product of two words: of four signed bytes each, or of 32 bits."""
    total, common = 0, a & b & 0xFFFFFFFF
    if is_binary:
        while common:
            total, common = total + 1, common & (common - 1)
        return total
    for shift in range(0, 32, 8):
        total += ((a >> shift & 255 ^ 128) - 128) * ((b >> shift & 255 ^ 128) - 128)
    return total


@njit(cache=True)
def shuffle_lanes(slots):
    values = slots[:, EXCHANGE].copy()
    for lane in range(len(slots)):
        slots[lane, EXCHANGE] = values[slots[lane, EXCHANGE + 1] & 31]


@njit(cache=True)
def multiply_warp(slots, is_binary):
    """mma.m16n8k32 or m16n8k256, from four words of A and two of B in each lane."""
    words = slots[:, EXCHANGE : EXCHANGE + 6].copy()
    for lane in range(32):
        for index in range(4):
            row_lanes, column_lanes, total = lane // 4 * 4, (lane % 4 * 2 + index % 2) * 4, 0
            for quad in range(4):
                for half in range(2):
                    a, b = words[row_lanes + quad, index // 2 + 2 * half], words[column_lanes + quad, 4 + half]
                    total += _multiply_words(a, b, is_binary)
            slots[lane, EXCHANGE + index] = total


@njit(cache=True)
def _load_operand(shared, descriptor, row_count):
    """Return 32 bytes of each row of a K-major matrix under the 128-byte swizzle, as words."""
    assert descriptor >> 62 & 3 == 1 and descriptor >> 49 & 7 == 0, "only the 128-byte swizzle is implemented"
    start, group_stride = (descriptor & 0x3FFF) << 4, (descriptor >> 32 & 0x3FFF) << 4
    assert start % 1024 < 128, "a matrix must start on a multiple of the swizzle's period"
    words, shared_words = np.empty((row_count, 8), np.int64), shared.view(np.uint32)
    for row in range(row_count):
        for word in range(8):
            address = start + row // 8 * group_stride + row % 8 * 128 + 4 * word
            assert address < len(shared)
            words[row, word] = shared_words[(address ^ (address >> 7 & 7) << 4) // 4]
    return words


@njit(cache=True)
def multiply_warpgroup(slots, shared, is_binary):
    """wgmma.m64nNk32 or k256, from two descriptors and N."""
    a_descriptor, b_descriptor, column_count = slots[0, EXCHANGE : EXCHANGE + 3]
    assert (slots[:, EXCHANGE] == a_descriptor).all() and (slots[:, EXCHANGE + 1] == b_descriptor).all()
    a, b = _load_operand(shared, a_descriptor, 64), _load_operand(shared, b_descriptor, column_count)
    for thread in range(128):
        for index in range(column_count // 2):
            row = thread // 32 * 16 + thread % 32 // 4 + index // 2 % 2 * 8
            column, total = index // 4 * 8 + thread % 4 * 2 + index % 2, 0
            for word in range(8):
                total += _multiply_words(a[row, word], b[column, word], is_binary)
            slots[thread, EXCHANGE + index] = total


@njit(cache=True)
def initialize_barrier(barrier, arrival_count):
    barrier[:] = arrival_count, arrival_count, 0, 0


@njit(cache=True)
def update_barrier(barrier, arrival_count, byte_count):
    assert barrier[_ARRIVAL_COUNT] > 0, "the mbarrier is not initialized"
    barrier[_PENDING_ARRIVALS] -= arrival_count
    barrier[_PENDING_BYTES] += byte_count
    if barrier[_PENDING_ARRIVALS] == 0 and barrier[_PENDING_BYTES] == 0:
        barrier[_PENDING_ARRIVALS], barrier[_PARITY] = barrier[_ARRIVAL_COUNT], barrier[_PARITY] ^ 1


@njit(cache=True)
def has_completed(barrier, parity):
    return barrier[_PARITY] != parity
