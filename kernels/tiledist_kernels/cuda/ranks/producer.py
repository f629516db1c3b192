"""The producer for Kendall's tau: each thread loops over pairs, with a private workspace."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...algorithms.ranking import (
    RankArrays,
    compute_kendall_distance,
    count_net_concordance,
    get_scratch_word_count,
    make_ranked_rows,
)
from ...arithmetic import Value
from ...contract import Array, KernelSpec, PackedBlock, Variant
from ..dense.rows import rank_row_values
from ..device import Device, Sizing, ceil_div
from ..jit.kernel import Kernel, describe_variant
from ..jit.language import Memory, Thread, get_global_index, run_if, run_while
from ..tiles import StridedOutput, TileOutput, TileRegion, download_status


@functools.cache
def _build_tile_kernel(variant: Variant, sizing: Sizing) -> Kernel:
    def compute_rank_tile(
        thread: Thread,
        x: RankArrays,
        y: RankArrays,
        region: TileRegion,
        output: TileOutput,
        skew: Value,
        scratch: Memory,
        worker_count: Value,
    ) -> None:
        """With a `skew` of 1, element (i, j) is the distance from row i of x to row i + j of y."""
        worker = get_global_index(thread)

        def compute_pair(pair: Value) -> tuple[Value]:
            i, j = pair // region.width, pair % region.width

            def store_distance() -> None:
                rows = x, region.row_start + i, y, region.column_start + j + skew * i
                net = count_net_concordance(*rows, scratch, lambda word: word * worker_count + worker)
                output.store(i, j, compute_kendall_distance(variant, *rows, net))

            run_if(output.should_compute(i, j), store_distance)
            return (pair + worker_count,)

        run_while(lambda pair: (worker < worker_count) & (pair < region.height * region.width), compute_pair, worker)

    return Kernel(compute_rank_tile, sizing.thread_count, describe_variant(variant))


@dataclass(frozen=True)
class RankedRows:
    """`tiles.Producer` on `RankArrays` rows."""

    device: Device
    variant: Variant
    rows: RankArrays

    def compute_tile(self, other: Self, region: TileRegion, output: TileOutput, skew: int = 0) -> None:
        sizing, word_count = self.device.sizing, get_scratch_word_count(self.rows)
        worker_count = max(min(region.height * region.width, sizing.tile_bytes // (8 * word_count)), 1)
        operands = (
            self.rows,
            other.rows,
            region,
            output,
            skew,
            self.device.xp.empty(worker_count * word_count, np.int64),
            worker_count,
        )
        self.device.launch(
            _build_tile_kernel(self.variant, sizing), ceil_div(worker_count, sizing.thread_count), *operands
        )

    def compute_paired(self, other: Self, out: Array) -> None:
        self.compute_tile(
            other,
            TileRegion(0, 0, len(self.rows.untied_pair_counts), 1),
            TileOutput.create(StridedOutput(out, 0, 1)),
            skew=1,
        )


def pack(device: Device, spec: KernelSpec, rows: Array, row_start: int) -> PackedBlock:
    """Pack `rows` as a block whose `data` is a `tiles.Producer`."""
    ranked, statuses = make_ranked_rows(rows, rank_row_values(device.xp, rows), device.xp)
    return PackedBlock(
        spec, row_start, len(rows), RankedRows(device, spec.variant, ranked), download_status(device, statuses)
    )
