"""Compiling launches without a GPU, and inspecting their machine code."""

import functools
import re
import subprocess
import tempfile
from collections import deque
from contextlib import contextmanager
from importlib import metadata
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

from tiledist_kernels.cuda.backend import CudaBackend
from tiledist_kernels.cuda.device import Sizing
from tiledist_kernels.cuda.jit import toolkit
from tiledist_kernels.cuda.jit.kernel import Kernel, get_signature
from tiledist_kernels.cuda.simulator.device import Simulator

CAPABILITIES = (8, 0), (9, 0)

FLOAT32_ARITHMETIC = re.compile(r"FADD|FFMA|FMUL|FMNMX")
FLOAT64 = re.compile(r"D(ADD|FMA|MUL|SETP|MNMX)|.*[.](F64|RCP64H|RSQ64H)")


class Launch(NamedTuple):
    kernel: Kernel
    signature: tuple


class RecordingDevice(Simulator):
    """A device with a real GPU's `Sizing` that records each launch's kernel and signature, and runs nothing."""

    def __init__(self):
        super().__init__(Sizing())
        self.launches = {}

    def launch(self, kernel, block_count, *arguments):
        self.launches[Launch(kernel, get_signature(arguments))] = None

    def to_host(self, array):
        return np.zeros_like(array)


def record_launches(job):
    """Return the distinct launches of `job(backend)`."""
    recorder = RecordingDevice()
    with recorder.activate():
        job(CudaBackend(recorder))
    return list(recorder.launches)


@contextmanager
def mock_driver(capability, launch=None):
    """Mock the driver calls that compilation makes. A kernel is linked instead of loaded.

    With `launch`, the kernel stays PTX, and a launch calls `launch(stream, configuration, ptx, *scalars)`.
    """
    from cuda import core
    from numba.cuda import codegen, dispatcher

    device = SimpleNamespace(compute_capability=capability, id=0)
    with (
        mock.patch.object(dispatcher, "get_current_device", lambda: device),
        mock.patch.object(codegen.devices, "get_context", lambda: SimpleNamespace(device=device)),
        mock.patch.object(dispatcher._Kernel, "bind", lambda kernel: launch or kernel.library.get_cubin()),
        mock.patch.object(
            codegen.CUDACodeLibrary, "get_cufunc", lambda library: SimpleNamespace(kernel=library.get_asm_str())
        ),
        mock.patch.object(core, "launch", launch),
        mock.patch.object(toolkit, "set_max_dynamic_shared_bytes"),
    ):
        yield


@functools.cache
def find_tool(name):
    return next(file.locate() for file in metadata.files(f"nvidia-cuda-{name}") if file.name == name)


class MachineCode:
    """The machine code of one launch, compiled by `Kernel.compile`."""

    def __init__(self, launch, capability):
        self.name = f"{launch.kernel.body.__name__}{launch.kernel.cache_key} for sm_{capability[0]}{capability[1]}"
        with mock_driver(capability):
            (compiled,) = launch.kernel.compile(launch.signature, capability).overloads.values()
            self._cubin = bytes(compiled.library.get_cubin().code)
        usage = re.findall(r"REG:(\d+) STACK:(\d+) SHARED:(\d+)", self._run_cuobjdump("-res-usage"))
        self.registers, self.stack, self.shared = (max(map(int, counts)) for counts in zip(*usage, strict=True))

    def _run_cuobjdump(self, option):
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            cubin.write(self._cubin)
            cubin.flush()
            command = [find_tool("cuobjdump"), option, cubin.name]
            return subprocess.check_output(command, text=True, env={"PATH": str(find_tool("nvdisasm").parent)})

    @functools.cached_property
    def listing(self):
        return self._run_cuobjdump("-sass")

    @functools.cached_property
    def _instructions(self):
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\d\s+)?(\S+)([^;]*);", self.listing)
        return [(int(address, 16), opcode, operands) for address, opcode, operands in lines]

    def find_inner_loops(self):
        """Return the opcodes of each innermost loop."""
        branches = [
            (re.search(r"0x(\w+)", operands), end)
            for end, opcode, operands in self._instructions
            if opcode.startswith("BRA")
        ]
        loops = [(int(target[1], 16), end) for target, end in branches if target and int(target[1], 16) < end]
        inner = [(a, b) for a, b in loops if not any(a <= c and d <= b and (c, d) != (a, b) for c, d in loops)]
        return [[opcode for address, opcode, _ in self._instructions if a <= address <= b] for a, b in inner]

    def find_shortest_cycle(self, *patterns):
        """Return the opcodes of the shortest path that visits an instruction of each pattern in turn, and closes."""
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w\s+)?(\S+)([^;]*);", self.listing)
        indices = {int(line[0], 16): index for index, line in enumerate(lines)}

        def list_successors(index):
            _, guard, opcode, operands = lines[index]
            is_branch = opcode.startswith("BRA") or (guard and opcode.startswith("CALL.REL"))  # A far branch on sm_80.
            targets = [indices[int(operands.split("0x")[-1], 16)]] if is_branch else []
            falls_through = guard or "," in operands or not opcode.startswith(("BRA", "EXIT", "RET"))
            return targets + [index + 1] * bool(falls_through)

        def find_path(start, is_end):
            paths, visited = deque([[start]]), set()
            while True:
                path = paths.popleft()
                for index in set(list_successors(path[-1])) - visited:
                    if is_end(index):
                        return [*path[1:], index]
                    visited.add(index)
                    paths.append([*path, index])

        def close_cycle(start):
            cycle = [start]
            for pattern in patterns[1:]:
                cycle += find_path(cycle[-1], lambda index, pattern=pattern: re.match(pattern, lines[index][2]))
            return [lines[index][2] for index in cycle[1:] + find_path(cycle[-1], start.__eq__)]

        return min((close_cycle(index) for index, line in enumerate(lines) if re.match(patterns[0], line[2])), key=len)

    def find_tile_loops(self):
        """Return the innermost loops that load from shared memory."""
        return [loop for loop in self.find_inner_loops() if any(opcode.startswith("LDS") for opcode in loop)]

    def find_hot_loop(self):
        """Return the loop over full stages, including its global loads and its barrier."""
        return max(self.find_tile_loops(), key=len)


@functools.cache
def compile_without_spills(launch, capability):
    """Return the machine code of a launch, and assert that it fits a multiprocessor without spilling."""
    code = MachineCode(launch, capability)
    assert code.stack == 0, f"{code.name} spills"
    assert 0 < code.registers * launch.kernel.thread_count * launch.kernel.resident_blocks <= 65536
    assert code.shared <= 48 * 1024
    return code


def compute_opcode_fraction(pattern, opcodes):
    return sum(bool(pattern.match(opcode)) for opcode in opcodes) / len(opcodes)
