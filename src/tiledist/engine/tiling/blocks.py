"""An input as a sequence of packed blocks, made on demand."""

import threading
from collections.abc import Callable

import numpy as np

from tiledist_kernels.contract import Backend, KernelSpec, Measure, PackedBlock, Rows

from ...inputs.registry import get_reader
from ...runtime.threads import run_tasks
from ...sources.temporary_files import release_mapped_pages
from ..invalid_rows import find_undefined_rows
from .screens import Screen


class Blocks:
    """The rows of the input `name`, in blocks of `block_size`. Only the `cached` blocks stay in memory."""

    def __init__(
        self,
        backend: Backend,
        measure: Measure,
        spec: KernelSpec,
        name: str,
        rows: Rows,
        block_size: int,
        screen: Screen | None = None,
    ) -> None:
        self.backend, self.measure, self.spec, self.screen = backend, measure, spec, screen
        self.name, self.rows, self.block_size = name, rows, block_size
        self.block_count = -(-len(rows) // block_size)
        self.cached: dict[int, PackedBlock] = {}
        self._undefined_rows: dict[int, np.ndarray] = {}
        self._pending_statuses: dict[int, Callable[[], np.ndarray]] = {}
        self._lock = threading.Lock()

    @property
    def undefined_rows(self) -> dict[int, np.ndarray]:
        """The indices of the undefined rows, for each block that has been packed and has some."""
        with self._lock:
            while self._pending_statuses:
                index, get_status = self._pending_statuses.popitem()
                self._record_status(index, get_status())
        return self._undefined_rows

    def __getitem__(self, index: int) -> PackedBlock:
        if index in self.cached:
            return self.cached[index]
        self.validate_block(block := self.pack_block(index))
        return block

    def pack_block(self, index: int, partner_count: int | None = None) -> PackedBlock:
        """Return a block without validating it. `partner_count` is as for `Backend.pack`."""
        if index in self.cached:
            return self.cached[index]
        backend, spec, screen, row_start = self.backend, self.spec, self.screen, index * self.block_size
        release_mapped_pages()
        source = self.rows[row_start : row_start + self.block_size]
        source = backend.to_device(source) if screen is not None and screen.borrows_rows else source
        rows = get_reader(self.measure.input_type).convert_block(backend, spec, self.name, source, row_start)
        if screen is None:
            return backend.pack(spec, rows, row_start, partner_count)
        return backend.encode(
            spec, screen.quantizer, screen.side, rows, row_start, source if screen.borrows_rows else None
        )

    def validate_block(self, block: PackedBlock) -> None:
        """Record a new block's undefined rows, and raise ValueError for a row outside the metric's domain."""
        index = block.row_start // self.block_size
        if index in self.cached:
            return
        if block.get_pending_status is not None:
            self._pending_statuses[index] = block.get_pending_status
        elif block.status is not None:
            self._record_status(index, block.status)

    def validate_all(self, thread_count: int) -> None:
        """Pack and validate every block, without keeping any."""
        run_tasks(lambda _, index: self[index], range(self.block_count), thread_count)

    def _record_status(self, index: int, status: np.ndarray) -> None:
        if status.any():
            row_start = index * self.block_size
            self._undefined_rows[index] = find_undefined_rows(self.measure, self.name, self.rows, row_start, status)

    def cache_blocks(self, indices: list[int], thread_count: int) -> None:
        """Keep these blocks packed, and no others."""
        self.cached = {index: self.cached[index] for index in indices if index in self.cached}
        missing = [index for index in indices if index not in self.cached]
        thread_count = min(thread_count, len(missing)) or 1
        run_tasks(lambda _, index: self.cached.update({index: self[index]}), missing, thread_count)
