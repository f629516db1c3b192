"""Leaving out a long string's pair with itself. Tiles on the diagonal measure it, in time quadratic in its length."""

import itertools
from collections.abc import Callable

import numpy as np

from tiledist_kernels.contract import PackedBlock

from ...inputs.types import strings
from .blocks import Blocks

MIN_ISOLATED_LENGTH = 1 << 12
_MAX_ISOLATED_COUNT = 8
"""A string with less than 1 / this of a block's characters adds little to the time of the block's other pairs."""


def visit_without_long_own_pairs(
    blocks: Blocks, block: PackedBlock, visit: Callable[[PackedBlock, PackedBlock], object], *, is_upper: bool
) -> None:
    """Call `visit(block, block)` for a block of strings, or else for the pairs of its parts, around each long one."""
    backend, spec, start = blocks.backend, blocks.spec, block.row_start
    rows = strings.read(blocks.name, blocks.rows[start : start + block.size])
    lengths = rows.lengths  # type: ignore[union-attr]
    long_rows = np.flatnonzero(lengths >= max(MIN_ISOLATED_LENGTH, lengths.sum() / _MAX_ISOLATED_COUNT)).tolist()
    if not long_rows:
        visit(block, block)
        return
    bounds = sorted({0, block.size, *long_rows, *(row + 1 for row in long_rows)})
    parts = [
        backend.pack(spec, strings.convert_block(backend, spec, blocks.name, rows[low:high], start + low), start + low)
        for low, high in itertools.pairwise(bounds)
    ]
    for x, y in itertools.combinations_with_replacement(parts, 2) if is_upper else itertools.product(parts, parts):
        if x is not y or x.row_start - start not in long_rows:
            visit(x, y)
