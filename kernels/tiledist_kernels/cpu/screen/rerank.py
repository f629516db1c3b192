"""Kernels that read the unquantized rows of encoded blocks, for the candidates that the screen could not discard."""

import functools
from typing import Any

import numpy as np

from ...arithmetic import Traced, loop, minimum, where
from ...contract import Variant
from ..blocks import ROW_COUNT
from ..dense.panels import CONSTANTS, FEATURE_COUNT, PANELS, PanelBlock, copy_rows, get_cache_key, prepare_panel
from ..dense.unpacked import GatheredOperand, compute_distances, get_lane_count
from ..jit.compiling import callback, traced
from ..jit.memory import Pointer
from .quantization import EncodedBlock


def _load_index(indices_address: Traced, position: Traced, count: Traced) -> Traced:
    """Load an index from an int32 array of `count` indices. A `position` past the end gives the last one."""
    return Pointer(indices_address, np.int32)[minimum(count - 1, position)].astype(np.int64)


@functools.cache
def build_rerank_kernel(variant: Variant, source_dtype: np.dtype[Any]) -> Any:
    """Build `rerank(x, y, rows, columns, count, out)`, which measures candidate pairs of prepared rows unpacked.

    The kernel returns nonzero if some distance needs the scaled fallback.
    """
    lanes = get_lane_count(variant)

    @traced(np.int64)
    def emit_body(
        x_address: Traced, y_address: Traced, rows: Traced, columns: Traced, count: Traced, out: Traced
    ) -> Traced:
        x, y = (EncodedBlock(Pointer(address, np.int64)) for address in (x_address, y_address))
        block = PanelBlock(variant, x.header, lanes)

        def compute_batch(start: Traced, retry_mask: list[Traced]) -> list[Traced]:
            operands = [
                GatheredOperand(
                    [
                        encoded.get_row_pointer(_load_index(indices, start + lane, count)).view(dtype)
                        for lane in range(lanes)
                    ]
                )
                for encoded, indices, dtype in ((x, rows, variant.work), (y, columns, source_dtype))
            ]
            distances, is_final = compute_distances(block, operands)
            (Pointer(out, variant.stored) + start).store(distances)
            return retry_mask if is_final is True else [retry_mask[0] | (~is_final).to_bitmask()]

        return loop(0, count, lanes, compute_batch, [count * 0])[0]

    @callback(*get_cache_key(variant), source_dtype.name)
    def rerank(x: int, y: int, rows: int, columns: int, count: int, out: int) -> int:
        return emit_body(x, y, rows, columns, count, out)

    return rerank


@functools.cache
def build_gather_kernel(variant: Variant, source_dtype: np.dtype[Any], is_prepared: bool) -> Any:
    """Build `gather(encoded, indices, count, block)`, which packs the rows at the int32 `indices` as `pack` would."""

    @traced()
    def gather_panels(encoded_address: Traced, indices: Traced, count: Traced, block_address: Traced) -> None:
        encoded, target = EncodedBlock(Pointer(encoded_address, np.int64)), Pointer(block_address, np.int64)
        target[FEATURE_COUNT], target[CONSTANTS], target[ROW_COUNT] = (
            encoded.feature_count,
            encoded.header[CONSTANTS],
            count,
        )
        target[PANELS] = ((target + (PANELS + 1)).get_address() + 63) & -64
        block, lanes = PanelBlock(variant, target), get_lane_count(variant)

        def copy_row_group(start: Traced, _: Any) -> None:
            rows = [
                encoded.get_row_pointer(_load_index(indices, start + lane, count)).view(source_dtype)
                for lane in range(lanes)
            ]
            copy_rows(rows.__getitem__, lanes, source_dtype, block.feature_count, block.get_row_pointer(start), (16, 0))

        def store_nan_addend(position: Traced, _: Any) -> None:
            half_square = encoded.load_bounds(_load_index(indices, position, count)).half_square.astype(variant.work)
            block.get_row_pointer(position)[block.feature_count * block.width] = where(
                half_square == half_square, 0, half_square
            )

        def gather_panel(start: Traced, _: Any) -> None:
            loop(start, start + block.width, lanes, copy_row_group)
            if not is_prepared:
                prepare_panel(block, block.get_row_pointer(start))
            loop(start, start + block.width, 1, store_nan_addend)

        loop(0, count, block.width, gather_panel)

    @callback(*get_cache_key(variant)[:3], source_dtype.name, is_prepared)
    def gather(encoded: int, indices: int, count: int, block: int) -> int:
        gather_panels(encoded, indices, count, block)
        return 0

    return gather
