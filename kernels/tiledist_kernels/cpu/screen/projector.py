"""`contract.Projector` for the CPU."""

import numpy as np

from ...contract import KernelSpec, PackedBlock, Projection, PrunedRows, Quantizer, Side
from ..blocks import FILTER_FUNCTION
from ..dense.packing import allocate_window
from ..jit.machine import SHAPE
from . import encoding, pruning, quantization
from .projection import AXES, HEAD_LENGTH, OUTPUT, PARAMETERS, PROJECTION_WORDS, build_project_kernel


def _describe_projection(projection: Projection) -> np.ndarray:
    """Return the words of `projection`, followed by memory for a panel of heads. They serve one call."""
    head_length = projection.axes.shape[1]
    words = np.empty(PROJECTION_WORDS + 8 + head_length * quantization.PANEL_WIDTH // 2, np.int64)
    words[AXES], words[HEAD_LENGTH] = projection.axes.ctypes.data, head_length
    words[PARAMETERS : PARAMETERS + 1].view(np.float32)[:] = projection.error, projection.tail_offset
    words[OUTPUT] = (words[PROJECTION_WORDS:].ctypes.data + 63) & -64
    return words


class CpuProjector:
    """Heads are computed while a panel of rows is in the first-level cache."""

    def project(
        self, spec: KernelSpec, quantizer: Quantizer, projection: Projection, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        width, column_count = SHAPE.get_panel_width(spec.variant.work), projection.axes.shape[1] + 1
        panels = np.empty((-(-len(rows) // width), column_count, width), np.float32)
        (window, status), words = allocate_window(spec, rows), _describe_projection(projection)
        has_invalid_rows = build_project_kernel(spec.variant).ctypes(
            *(array.ctypes.data for array in (window, quantizer.center_and_factor, words)),
            len(rows),
            panels.ctypes.data,
        )
        heads = panels.transpose(0, 2, 1).reshape(-1, column_count)[: len(rows)]
        return heads, status.copy() if has_invalid_rows else None

    def encode(
        self,
        spec: KernelSpec,
        quantizer: Quantizer,
        projection: Projection,
        side: Side,
        rows: np.ndarray,
        row_start: int,
        pruned: PrunedRows,
        source: np.ndarray | None = None,
    ) -> PackedBlock:
        handle = encoding.allocate_block(
            spec,
            quantizer,
            side,
            rows,
            rows if source is None and encoding.can_rerank_from(spec, side, rows) else source,
        )
        heads, words = (
            encoding.allocate_codes(len(rows), projection.axes.shape[1], side),
            _describe_projection(projection),
        )
        block = handle.block
        block[quantization.HEADS], block[quantization.BOXES] = heads.ctypes.data, pruned.boxes.ctypes.data
        if source is not None:
            block[quantization.SOURCE_INDICES] = pruned.indices.ctypes.data
        if Side.QUERIES in side:
            block[FILTER_FUNCTION] = pruning.build_pruned_filter_kernel(
                spec.variant, side is Side.BOTH, projection.axes.shape[1]
            ).address
        status = encoding.fill_block(spec, quantizer, rows, handle, words)
        handle = handle._replace(
            arrays=(handle.arrays, heads, pruned), scratch_words=handle.scratch_words + pruning.SCRATCH_WORDS
        )
        return PackedBlock(spec, row_start, len(rows), handle, status, row_indices=pruned.indices)
