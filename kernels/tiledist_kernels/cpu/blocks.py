"""The contract between producers, which compute tiles of distances, and the reductions that consume the tiles.

A packed block is an int64 array that starts with a header. The reductions read its first `SHARED_WORDS` words; the
other words, and the data layout after them, belong to the producer. A reduction calls the producer by address, so it is
compiled once per result type, whatever the measure. Of two blocks x and y, the header of x has the function addresses:

`tile(x, y, row_start, row_stop, column_start, column_stop, out, stride)` writes the distances from that row range of x
to that column range (rows of y) at the address `out`, with rows `stride` elements apart. It writes nothing else.

`filter_candidates(x, y, row_start, row_stop, column_start, column_stop, workspace)` is optional, and searches prefer
it. It may omit pairs that exceed the limits in the `Workspace`, or whose rows are in the same group. It either stores
the remaining candidates in the workspace and returns their count, or fills the workspace's tile and returns -1. A
filter that ever fills a tile must list only pairs of the requested tile. A limit may be negative.

A producer is the `producer` module of the subpackage that `Formula.producer` names. It implements `Producer`.
"""

import functools
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..arithmetic import Traced
from ..contract import KernelSpec, PackedBlock, Pairs
from .jit.compiling import make_array_type, traced
from .jit.memory import Pointer, call_address

TILE_FUNCTION, FILTER_FUNCTION, ROW_COUNT, SHARED_WORDS = range(4)
"""Header offsets: the addresses of `tile` and of `filter_candidates` (0 if there is none), and the row count."""

INT64_ARRAY = make_array_type(np.int64)

TILE_ROWS, TILE_COLUMNS = 64, 256
"""The shape of the tile that a reduction requests. Tiles start at multiples of `TILE_ROWS` on both axes."""

_TILE_PAIRS = TILE_ROWS * TILE_COLUMNS
_HEADER_WORDS = 8
ROW_INDICES = 5
"""The offset of `Workspace.row_indices`."""


class Producer(Protocol):
    """The implementation of `Backend.pack` and `Backend.compute_paired` for a family of formulas."""

    def pack(self, spec: KernelSpec, rows: Any, row_start: int) -> PackedBlock:
        """Pack `rows`. `PackedBlock.data` is the block, a `BlockHandle`, or an object for `arrange_blocks`."""

    def compute_paired(self, x: PackedBlock, y: PackedBlock, out: np.ndarray) -> None:
        """Write the distance between row i of `x` and row i of `y` to `out[i]`."""


@functools.cache
def get_producer(name: str) -> Producer:
    """Return the producer module for a `Formula.producer` name."""
    return import_module(f"{__package__}.{name}.producer")


class BlockHandle(NamedTuple):
    """A block, the arrays that its header points to (kept alive here), and its filter's `Workspace.scratch` length."""

    block: np.ndarray
    arrays: Any
    scratch_words: int = 0
    tile_columns: int = TILE_COLUMNS
    """The tile width in a search: a power of two. Wider tiles have fewer rows, and may start at any row."""


def make_header_block(*words: Any, **options: int) -> BlockHandle:
    """Return a block that has only a header. Each of `words` is an integer, or an array whose address is stored."""
    header = [word.ctypes.data if isinstance(word, np.ndarray) else word for word in words]
    return BlockHandle(np.array(header, np.int64), words, **options)


def arrange_blocks(x: PackedBlock, y: PackedBlock, pairs: Pairs | None = None) -> tuple[PackedBlock, PackedBlock]:
    """Return `x` and `y` in their layouts for a matrix or, if `pairs` is given, for a search.

    If the layout depends on whether a block is x or y, its data has `arrange(other, pairs, same_rows)`, which returns
    the `BlockHandle`s of x and y, and, if x may be a plain block, `arrange_as_y(other)`. The handles are valid for one
    call on one thread.
    """
    if hasattr(x.data, "arrange"):
        x_handle, y_handle = x.data.arrange(y.data, pairs, x.row_start == y.row_start)
    elif hasattr(y.data, "arrange_as_y"):
        x_handle, y_handle = y.data.arrange_as_y(x.data)
    else:
        return x, y
    return x._replace(data=x_handle), y._replace(data=y_handle)


def get_block_array(packed: PackedBlock) -> np.ndarray:
    """Return the int64 array of a packed block."""
    return packed.data if type(packed.data) is np.ndarray else packed.data.block


class Workspace:
    """Traced view of the working memory of one search of two blocks. Row indices are relative to their block."""

    def __init__(self, base: Pointer, stored_dtype: np.dtype[Any], x_size: Traced, y_size: Traced) -> None:
        self.base = base
        self.has_groups = base
        """Nonzero if pairs whose rows are in the same group may be omitted."""
        self.filter_state = base + 1
        """Four words that the filter keeps between tiles, initially 0."""
        self.row_indices = base + ROW_INDICES
        """The addresses of `PackedBlock.row_indices` of x and of y, if the blocks are pruned."""
        self.tile_columns = base + (_HEADER_WORDS - 1)
        self.tile = (base + _HEADER_WORDS).view(stored_dtype)
        """A tile with rows `tile_columns` apart, or the distances of the candidates in `rows` and `columns`."""
        self.rows = (base + (_HEADER_WORDS + _TILE_PAIRS)).view(np.int32)
        self.columns = self.rows + _TILE_PAIRS
        x_capacity, y_capacity = x_size + TILE_ROWS, y_size + TILE_ROWS  # Vector loads run past the last row.
        self.x_groups = (self.columns + _TILE_PAIRS).view(np.int64)
        self.y_groups = self.x_groups + x_capacity
        self.x_limits = (self.y_groups + y_capacity).view(stored_dtype)
        self.y_limits = (self.y_groups + (y_capacity + x_capacity)).view(stored_dtype)
        """The largest distance that each row still accepts. `y_limits` applies only in a self search."""
        self.scratch = self.y_groups + (2 * y_capacity + x_capacity)


def allocate_workspace(x_size: int, y_size: int, scratch_words: int, tile_columns: int = TILE_COLUMNS) -> np.ndarray:
    """Allocate the memory of a `Workspace` and initialize its header."""
    workspace = np.empty(
        _HEADER_WORDS + 2 * _TILE_PAIRS + 2 * (x_size + y_size + 2 * TILE_ROWS) + scratch_words, np.int64
    )
    workspace[:_HEADER_WORDS] = 0
    workspace[_HEADER_WORDS - 1] = tile_columns
    return workspace


@traced()
def compute_tile(
    x: Pointer,
    y: Pointer,
    row_start: Traced,
    row_stop: Traced,
    column_start: Traced,
    column_stop: Traced,
    out: Pointer,
    out_offset: Traced,
    stride: Traced,
) -> None:
    """Call the tile function of `x`, which writes into `out` from the flat offset `out_offset`."""
    call_address(
        (x + TILE_FUNCTION).load(), x, y, row_start, row_stop, column_start, column_stop, out + out_offset, stride
    )
