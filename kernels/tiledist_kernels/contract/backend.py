"""The interface of a back end."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from .blocks import PackedBlock, Quantizer, Side
from .cmeans import PassRequest
from .neighbors import Hits, NeighborLists, PairFilter, Pairs
from .projections import Projector
from .rows import Array
from .spec import KernelSpec
from .trees import TreeFactory

SOURCE_TYPES = frozenset(map(np.dtype, ("float64", "float32", "float16", "int8", "uint8")))
"""The types of rows from which a screened block can measure candidates without a converted copy."""

type TaskRunner = Callable[[Callable[[int], object], int], object]
"""`run_tasks(run_task, task_count)` calls `run_task` for each index below `task_count`, from any threads."""

COLUMN_SUM_LANES = 128
"""`Backend.sum_columns` takes short rows several at a time, as one row of at least this many values."""


class RowMap(NamedTuple):
    """A traced function from a short row's elements to `length` others."""

    name: str
    """Unique: compiled kernels are stored under it."""
    function: Callable[[Sequence[Any]], Sequence[Any]]
    length: int


class Selector(Protocol):
    """Selects the k nearest rows into some `NeighborLists`, which are complete once its final tasks have run."""

    def offer_pairs(self, x: PackedBlock, y: PackedBlock, pairs: Pairs) -> None:
        """Offer each pair to list i, and an `UPPER` pair to list j too. Blocks may come in any order."""

    def list_final_tasks(self) -> list[Callable[[], None]]:
        """Return the independent tasks that are left, after the last offer, to complete and sort the lists."""


class Backend(Protocol):
    """Where the work runs. Each call handles one pair of blocks, on the calling thread.

    Arrays are the back end's own (`xp`), and distances have the type `Variant.stored`.
    """

    name: str
    """"cpu" or "cuda:N"."""
    xp: Any
    """NumPy or CuPy."""
    is_host: bool
    """Whether its arrays are in host memory."""
    block_terms: int
    """The steps that one call should cover: enough to hide its overhead, and few enough to respond to Ctrl-C."""
    block_bytes: int
    """The largest useful block of packed rows."""
    pass_terms: int
    """The steps that a call of `run_cmeans_pass` should cover."""
    pass_bytes: int
    """The most working memory that such a call can use."""
    pair_bytes: int
    """The most working memory that a call takes for each of its pairs."""
    max_workspace_bytes: int
    """The most working memory that a call takes, however many pairs it has."""
    code_alignment: int
    """The codes of a screened row are padded to a multiple of this many bytes."""
    screen_speedup: int
    """A screened call may cover this many times the pairs of a direct one."""

    @property
    def trees(self) -> TreeFactory | None:
        """Its k-d trees, if it has any."""

    @property
    def projector(self) -> Projector | None:
        """Its pruning by principal axes, if it has any."""

    def activate(self) -> AbstractContextManager[Any]:
        """Return the context in which every other call, and every use of `xp`, is made."""

    def get_worker_count(self, threads: int | None) -> int:
        """Return how many threads should make calls at once, given the option `threads`."""

    def estimate_step_rate(self, work: np.dtype[Any]) -> float:
        """Return about how many squared differences of the type `work` one worker sums in a second."""

    def get_free_memory(self) -> int:
        """Return the bytes that can still be allocated."""

    def to_device(self, array: Array) -> Array:
        """Return a NumPy or CuPy array as an array of this back end, copied only if it is on another device."""

    def to_host(self, array: Array) -> np.ndarray:
        """Return an array of this back end as a NumPy array."""

    def start_download(self, array: Array) -> Callable[[], np.ndarray]:
        """Start `to_host` for a C-contiguous array, beside later work. The function returned waits for the copy."""

    def map_rows(self, mapping: RowMap, rows: Array) -> Array:
        """Apply `mapping` to each row. Both matrices are C-contiguous float64."""

    def rank_rows(self, rows: Array) -> Array:
        """Return the rank entries (see `algorithms.ranking`) of C-contiguous float64 rows, as int32."""

    def sum_columns(self, rows: Array, center: Array) -> Array:
        """Return three float64 rows: each column's sum of `rows - center`, of its magnitude and of its square.

        The rows are C-contiguous float64, or float32 on the CPU. Their shape alone fixes the order of the sums,
        which is the same in every back end.
        """

    def pack(self, spec: KernelSpec, rows: Any, row_start: int, partner_count: int | None = None) -> PackedBlock:
        """Validate, prepare and lay out at least one row. Dense rows are transformed, and such as `can_pack` accepts.

        `partner_count` states that one thread measures the block against that many rows, or pairs it (1), and then
        drops it. The work may then be left to that call, and `status`, which may be all `VALID`, holds only after it.
        """

    def can_pack(self, spec: KernelSpec, rows: Array) -> bool:
        """Return whether `pack` takes dense rows of this type and layout. It takes contiguous ones of the work type."""

    def unpack(self, block: PackedBlock) -> Array:
        """Return the prepared rows of a block from `pack`, as a matrix of the work type."""

    def can_screen(self, spec: KernelSpec) -> bool:
        """Return whether `encode` supports the formula."""

    def is_screen_profitable(
        self, spec: KernelSpec, query_count: int | None, row_count: int, feature_count: int
    ) -> bool:
        """Return whether a screen is likely to beat direct tiles. An index has no `query_count`."""

    def encode(
        self, spec: KernelSpec, quantizer: Quantizer, side: Side, rows: Array, row_start: int, source: Array = None
    ) -> PackedBlock:
        """Pack rows with codes to screen by, for a `spec` that `can_screen` accepts. Sets ignore `quantizer`.

        The block serves a `Selector`, `find_within` and `link_components`, against another of the same quantizer.
        Candidates are measured from `rows`, or from a prepared copy. If `source` is given, which is `rows` before their
        conversion (C-contiguous, of one of `SOURCE_TYPES`), they are measured from it and no copy is kept.
        """

    def compute_matrix(self, x: PackedBlock, y: PackedBlock, pairs: Pairs, out: Array) -> None:
        """Write `out[i, j]`, for `ALL` or `UPPER` pairs. `out` is C-contiguous."""

    def compute_condensed(self, x: PackedBlock, y: PackedBlock, row_count: int, out: Array) -> None:
        """Write the pairs with i < j into the condensed matrix of `row_count` rows."""

    def compute_paired(self, x: PackedBlock, y: PackedBlock, out: Array) -> None:
        """Write `out[i]` for the rows of two blocks that cover the same indices."""

    def create_selector(
        self,
        lists: NeighborLists,
        row_count: int,
        memory: int | None = None,
        copy_count: int = 1,
        pair_filter: PairFilter | None = None,
    ) -> Selector:
        """Return the selector for empty lists that are each offered at most `row_count` pairs.

        `copy_count` selectors share the search's `memory` budget. A pair that `pair_filter` rejects enters no list.
        """

    def find_within(self, x: PackedBlock, y: PackedBlock, pairs: Pairs, radius: float) -> Iterator[Hits]:
        """Yield the pairs at `radius` or less, which the stored type holds exactly, in one or more batches.

        An `UPPER` pair is given once.
        """

    def link_components(self, x: PackedBlock, y: PackedBlock, pairs: Pairs, radius: float, parents: Array) -> None:
        """Merge the components of each pair at `radius` or less. Several threads may do so at once.

        `parents` (int64) holds, for each row, itself or a lower row of its component.
        """

    def group_hits(
        self, hits: Sequence[Hits], query_count: int, is_mirrored: bool, run_tasks: TaskRunner | None = None
    ) -> tuple[Array, Array, Array]:
        """Return the offsets, indices and distances of one or more `Hits`, by query and then by (distance, index).

        With `is_mirrored`, every pair is listed under both of its rows. Without `run_tasks` the work is serial.
        """

    def run_cmeans_pass(
        self, x: PackedBlock, request: PassRequest, weights: Array, distances: Array
    ) -> tuple[Array, Array, Array]:
        """Apply a rule to rows packed as `cmeans_rules.SHIFTED_ROWS`. Return the sums, row values and cluster values.

        `weights` (one for each row) and `distances` (centers, rows; they replace the measured ones and may be
        overwritten) are of the work type, or None. The cluster values have the shape (clusters, rows). The sums are
        float64, added in an order that the shapes fix. Their first row starts with the two totals, their second with
        the sum of the row values, and each cluster has a further row.
        """
