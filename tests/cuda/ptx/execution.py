"""Running a translated kernel one thread at a time, from yield to yield, with bounds, alignment and race checks."""

import ctypes

import numpy as np
from llvmlite import binding
from numba import carray, cfunc, njit, types
from numba.extending import intrinsic

from tests.cuda.ptx import collectives
from tests.cuda.ptx.collectives import EXCHANGE
from tests.cuda.ptx.translation import ATOMIC, READ, SHARED, WRITE, translate

_FAULT_MESSAGES = (
    None,
    "an access outside every array",
    "a misaligned access",
    "a race with another thread",
    "the threads of a block at different barriers",
)
_OUT_OF_BOUNDS, _MISALIGNED, _RACE, _DIVERGENCE = range(1, 5)

# The state is one array of int64: these fields, 16 scratch bytes that faulting accesses use, and then the regions.
_FAULT, _ADDRESS, _BLOCK, _THREAD, _EPOCH, _FIRST_EPOCH, _REGION_COUNT, _BARRIER_EPOCH, _SCRATCH = range(9)
_FIELD_COUNT = 10
# A region is an array: its address space, address range, host address, and access stamps with their granularity.
_ADDRESS_SPACE, _START, _END, _HOST, _STAMPS, _SHIFT, _REGION_FIELD_COUNT = range(7)
_MAX_STAMP_COUNT = 1 << 27
"""A larger array is not checked for races."""
_IDLE_CYCLES = 1 << 40
"""How far the clock advances when no thread can run: beyond any timeout."""


@intrinsic
def _as_pointer(_, address):
    def generate(context, builder, signature, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.int64)(address), generate


@njit(inline="always")
def _is_concurrent(stamp, state, shared):
    """Return whether no barrier separates the running thread from the stamped access. Each barrier ends an epoch."""
    epoch, thread = stamp >> 11, stamp >> 1 & 1023
    if epoch >= state[_BARRIER_EPOCH]:  # Since the block's last barrier, there have been only warps'.
        return thread != state[_THREAD] and (epoch == state[_EPOCH] or thread >> 5 != state[_THREAD] >> 5)
    return not shared and 0 < epoch < state[_FIRST_EPOCH]


@njit(inline="always")
def _record_fault(state, fault, address):
    if not state[_FAULT]:
        state[_FAULT], state[_ADDRESS] = fault, address
    return state.ctypes.data + 8 * _SCRATCH


@cfunc(types.uintp(types.CPointer(types.int64), types.int64, types.int64, types.int64), cache=True)
def _resolve_address(pointer, address, size, mode):
    state = carray(pointer, 1 << 48)
    shared, access = mode & SHARED, mode & ~SHARED
    if address & (size - 1):
        return _record_fault(state, _MISALIGNED, address)
    for region in range(_FIELD_COUNT, _FIELD_COUNT + state[_REGION_COUNT] * _REGION_FIELD_COUNT, _REGION_FIELD_COUNT):
        offset = address - state[region + _START]
        if offset < 0 or address + size > state[region + _END] or state[region + _ADDRESS_SPACE] != shared:
            continue
        # Kernels may read what atomic operations are changing in global memory: any of its values is valid.
        if state[region + _STAMPS] and (shared or access != ATOMIC):
            stamp = state[_EPOCH] << 11 | state[_THREAD] << 1 | (access == ATOMIC)
            for element in range(offset >> state[region + _SHIFT], (offset + size - 1 >> state[region + _SHIFT]) + 1):
                stamp_index = state[region + _STAMPS] + 2 * element
                written, read = pointer[stamp_index], _is_concurrent(pointer[stamp_index + 1], state, shared)
                if (_is_concurrent(written, state, shared) and not written & stamp & 1) or (read and access != READ):
                    return _record_fault(state, _RACE, address)
                if not read:
                    pointer[stamp_index + (access == READ)] = stamp
        return np.uintp(state[region + _HOST] + offset)
    return _record_fault(state, _OUT_OF_BOUNDS, address)


_RESOLVE_ADDRESS = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t, *[ctypes.c_int64] * 3)(_resolve_address.address)


@njit(cache=True)
def _run_thread_instruction(reason, slots, barriers, resolve, state):
    """Run an mbarrier instruction or a bulk copy, and return whether the thread can continue."""
    barrier, operands = barriers[slots[EXCHANGE] // 8], slots[EXCHANGE + 1 :]
    if reason == collectives.INIT_BARRIER:
        collectives.initialize_barrier(barrier, operands[0])
    elif reason == collectives.ARRIVE:
        collectives.update_barrier(barrier, 1, operands[0])
    elif reason == collectives.COPY_BULK:
        pointer = state.ctypes.data
        for offset in range(0, operands[1], 16):
            source = resolve(pointer, operands[2] + offset, 16, READ)
            target = resolve(pointer, operands[0] + offset, 16, WRITE + SHARED)
            carray(_as_pointer(target), 2)[:] = carray(_as_pointer(source), 2)
        collectives.update_barrier(barrier, 0, -operands[1])
    elif collectives.has_completed(barrier, operands[0]):
        slots[EXCHANGE] = 1
    else:
        return False
    return True


@njit(cache=True)
def _release_group(reason, first, points, can_run, registers, shared, state):
    """If all threads of the group that a collective instruction involves have reached it, run it and return True."""
    size = len(points) if reason == collectives.BLOCK_BARRIER else 128 if reason >= collectives.WGMMA_INT8 else 32
    start = first // size * size
    end = min(start + size, len(points))
    if (points[start:end] != points[first]).any() or can_run[start:end].any():
        return False
    if reason == collectives.SHUFFLE:
        collectives.shuffle_lanes(registers[start:end])
    elif reason == collectives.VOTE_ANY:
        registers[start:end, EXCHANGE] = registers[start:end, EXCHANGE].max()
    elif reason in (collectives.MMA_INT8, collectives.MMA_BINARY):
        collectives.multiply_warp(registers[start:end], reason == collectives.MMA_BINARY)
    elif reason in (collectives.WGMMA_INT8, collectives.WGMMA_BINARY):
        collectives.multiply_warpgroup(registers[start:end], shared, reason == collectives.WGMMA_BINARY)
    else:
        state[_EPOCH] += 1
        if reason == collectives.BLOCK_BARRIER:
            state[_BARRIER_EPOCH] = state[_EPOCH]
    can_run[start:end] = True
    return True


@njit(cache=True)
def _run_thread(resume, resolve, resolve_pointer, yields, point, can_run, slots, parameters, barriers, state):
    """Run a thread until it has to wait for others, and return its point and whether it has advanced."""
    has_advanced = False
    while not state[_FAULT]:
        reason = yields[point]
        if not can_run and reason >= collectives.INIT_BARRIER:
            can_run = _run_thread_instruction(reason, slots, barriers, resolve, state)
        if not can_run:
            break
        point = resume(point, slots.ctypes.data, parameters.ctypes.data, state.ctypes.data, resolve_pointer)
        can_run, has_advanced = False, True
    return point, has_advanced


@njit(nogil=True, cache=True)
def _run_grid(resume, resolve, resolve_pointer, yields, block_count, registers, parameters, shared, state):
    thread_count = len(registers)
    barriers = np.zeros((len(shared) // 8 + 1, collectives.BARRIER_FIELD_COUNT), np.int64)
    # In reverse, so that no kernel can rely on a GPU's usual order of blocks.
    for block in range(block_count - 1, -1, -1):
        shared[:], registers[:, collectives.BLOCK_SLOT] = 0xFF, block
        state[_EPOCH] += 1
        state[_BLOCK], state[_FIRST_EPOCH], state[_BARRIER_EPOCH] = block, state[_EPOCH], state[_EPOCH]
        points, can_run = np.zeros(thread_count, np.int64), np.ones(thread_count, np.bool_)
        while (points.any() or can_run.any()) and not state[_FAULT]:
            has_progressed = False
            for thread in range(thread_count - 1, -1, -1):
                state[_THREAD], point, slots = thread, points[thread], registers[thread]
                points[thread], has_advanced = _run_thread(
                    resume, resolve, resolve_pointer, yields, point, can_run[thread], slots, parameters, barriers, state
                )
                if state[_FAULT]:
                    return
                can_run[thread], reason = False, yields[points[thread]]
                if thread % 32 == 0 and reason != collectives.EXIT and reason < collectives.INIT_BARRIER:
                    has_advanced |= _release_group(reason, thread, points, can_run, registers, shared, state)
                has_progressed |= has_advanced
            if not has_progressed:
                waiting = np.flatnonzero(yields[points] == collectives.TEST_BARRIER)
                if not len(waiting):
                    _record_fault(state, _DIVERGENCE, 0)
                    return
                registers[:, collectives.CLOCK_SLOT] += _IDLE_CYCLES
                registers[waiting[0], EXCHANGE], can_run[waiting[0]] = 0, True


def _merge_extents(extents):
    """Return the (start, end, item size) of arrays, with overlapping arrays merged."""
    merged = []
    for start, end, size in sorted(extents):
        if merged and start < merged[-1][1]:
            first, last, min_size = merged.pop()
            start, end, size = first, max(last, end), min(min_size, size)
        merged.append((start, end, size))
    return merged


class Program:
    """A kernel's PTX, compiled for the host CPU."""

    def __init__(self, ptx):
        self.translation = translate(ptx)
        features = binding.get_host_cpu_features().flatten()
        machine = binding.Target.from_default_triple().create_target_machine(features=features, opt=0, jit=True)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(self.translation.ir), machine)
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, *[ctypes.c_size_t] * 4)
        self._resume = signature(self._engine.get_function_address("resume"))

    def run(self, block_count, thread_count, arguments, extents, dynamic_shared_bytes):
        """Launch with Python integers and NumPy scalars. `extents` lists global memory, as for `_merge_extents`."""
        code, arguments = self.translation, list(map(np.asarray, arguments))
        assert 0 < block_count < 1 << 31 and 0 < thread_count <= code.max_thread_count
        assert [argument.itemsize for argument in arguments] == code.parameters
        assert sum(end - start for start, end in code.shared) <= 48 * 1024
        parameters = np.frombuffer(b"".join(argument.tobytes().ljust(8, b"\0") for argument in arguments), np.int64)
        shared_ranges = [*code.shared, (code.dynamic_shared_start, code.dynamic_shared_start + dynamic_shared_bytes)]
        assert sum(end - start for start, end in shared_ranges) <= 227 * 1024
        registers, shared = np.full((thread_count, code.registers), -1), np.empty(shared_ranges[-1][1], np.uint8)
        registers[:, collectives.THREAD_SLOT], registers[:, collectives.CLOCK_SLOT] = range(thread_count), 0
        regions = [(SHARED, start, end, shared.ctypes.data + start, 4) for start, end in shared_ranges]
        regions += [(0, start, end, start, size) for start, end, size in _merge_extents(extents)]
        state, stamps = np.zeros(_FIELD_COUNT + len(regions) * _REGION_FIELD_COUNT, np.int64), []
        state[_REGION_COUNT] = len(regions)
        for fields, (address_space, start, end, host, size) in zip(
            state[_FIELD_COUNT:].reshape(-1, _REGION_FIELD_COUNT), regions, strict=True
        ):
            count = (end - start) // size
            stamps.append(np.zeros((count if count <= _MAX_STAMP_COUNT else 0, 2), np.int64))
            stamp_offset = (stamps[-1].ctypes.data - state.ctypes.data) // 8 if len(stamps[-1]) else 0
            fields[:] = address_space, start, end, host, stamp_offset, size.bit_length() - 1
        _run_grid(
            self._resume,
            _RESOLVE_ADDRESS,
            _resolve_address.address,
            np.array(code.yields),
            block_count,
            registers,
            parameters,
            shared,
            state,
        )
        if state[_FAULT]:
            location = f"thread {state[_THREAD]} of block {state[_BLOCK]}, at {state[_ADDRESS]:#x}"
            raise RuntimeError(f"{_FAULT_MESSAGES[state[_FAULT]]}: {location}")
