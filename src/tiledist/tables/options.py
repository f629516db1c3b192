"""The options that apply to a table before its columns have roles."""

import math
from dataclasses import dataclass
from pathlib import Path

from tiledist.sources.temporary_files import ArrayBuilder

# Below this size, querying the free memory is not worth its latency. An explicit budget still applies.
_MIN_SPILL_BYTES = 1 << 24


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TableOptions:
    """The missing-value markers of a table, and when and where it is spilled to disk."""

    missing: tuple[str, ...] | None = None
    """The strings that mark a missing value."""
    allow_spill: bool = True
    """Whether a table that is large relative to `memory_budget` may go to temporary files."""
    memory_budget: int | None = None
    """In bytes. The default is half of the free memory."""
    spill_directory: Path | None = None
    """The directory of the temporary files. The default is the system's temporary directory."""

    def get_max_held_bytes(self, byte_count: float = math.inf) -> float:
        """Return the size above which data goes to disk: a quarter of the budget. `byte_count` is its known size."""
        if not self.allow_spill or (self.memory_budget is None and byte_count <= _MIN_SPILL_BYTES):
            return math.inf
        from tiledist_kernels.cpu.resources import get_free_memory

        return (get_free_memory() // 2 if self.memory_budget is None else self.memory_budget) / 4

    def create_builder(self, max_bytes: float | None = None) -> ArrayBuilder:
        """Return a builder that spills above `max_bytes`; by default, as one of the few arrays of an input."""
        return ArrayBuilder(self.get_max_held_bytes() / 4 if max_bytes is None else max_bytes, self.spill_directory)
