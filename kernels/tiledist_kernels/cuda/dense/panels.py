"""Packing dense rows into panels of `Sizing.panel_rows` rows, laid out as `[feature][row]`, then their NaN addends.

Loads are coalesced when adjacent threads take adjacent rows. The last panel is padded with rows of zeros whose addend
is NaN. The feature axis is never padded.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from ...algorithms.evaluation import ElementReader, get_nan_addend, inspect_row, load_weight
from ...arithmetic import Value, loop, where
from ...contract import CONSTANT_COUNT, Array, KernelSpec, Variant
from ..device import Device, Sizing, ceil_div, round_up
from ..jit.kernel import Kernel, describe_variant
from ..jit.language import Memory, Thread, get_global_index, run_if, store_if
from ..tiles import download_status

MAX_OVERREAD_FEATURES = 16
"""The number of features past the end of a row that a kernel may load unchecked, if it does not use them."""


class Panels(NamedTuple):
    """A packed block, as a kernel argument."""

    values: Any
    constants: Any
    """`KernelSpec.constants`."""
    row_count: Any
    feature_count: Any


class PanelReader:
    """Accessors for `Panels` inside a kernel."""

    batch_size = 1
    """The number of features that `load_batch` reads: a power of two that divides `Formula.run_length`."""

    def __init__(self, thread: Thread, panels: Panels, variant: Variant, sizing: Sizing) -> None:
        self.panels, self.variant, self.panel_rows = panels, variant, sizing.panel_rows
        self.row_count, self.feature_count = panels.row_count, panels.feature_count
        self.zero = thread.make_constant(0, variant.work)

    def get_row(self, index: Value) -> Memory:
        """Return a pointer to a row's first element. Its features are `panel_rows` elements apart."""
        return self.panels.values + (
            (index & -self.panel_rows) * (self.feature_count + 1) + (index & (self.panel_rows - 1))
        )

    def load_element(self, row: Memory, feature: Value) -> Value:
        return row[feature * self.panel_rows]

    def load_batch(self, row: Memory, feature_start: Value) -> list[Value]:
        return [self.load_element(row, feature_start + f) for f in range(self.batch_size)]

    def load_nan_addend(self, row: Memory) -> Value:
        return self.load_element(row, self.feature_count)

    def load_weight(self, feature: Value) -> Value:
        return load_weight(self.variant, feature, self.panels.constants.__getitem__)

    def load_constants(self) -> list[Value]:
        return [self.panels.constants[i] for i in range(CONSTANT_COUNT)]


def to_kernel_argument(rows: Array) -> Array:
    """Return rows of one of `SOURCE_TYPES` as a kernel argument. NVVM has no float16, so that is viewed as uint16."""
    return rows.view(np.uint16) if rows.dtype == np.float16 else rows


def to_work_dtype(value: Value, work: np.dtype[Any]) -> Value:
    """Convert an element of `to_kernel_argument(rows)` to the work type."""
    if value.dtype == np.uint16:
        bits = value.astype(np.uint32)
        # At float32's bit positions, the exponent is 112 too low, and subnormal numbers stay subnormal.
        shifted = (bits & 0x8000) << 16 | (bits & 0x7FFF) << 13
        value = where(
            bits & 0x7C00 == 0x7C00, (shifted | 0x7F800000).view(np.float32), shifted.view(np.float32) * 2.0**112
        )
    return value.astype(work)


@functools.cache
def _build_transpose_kernel(sizing: Sizing, is_unpacking: bool) -> Kernel:
    panel_rows, depth = sizing.panel_rows, 2 * sizing.block_side

    def transpose_panels(thread: Thread, rows: Memory, values: Memory, row_count: Value, feature_count: Value) -> None:
        """Transpose `depth` features of a panel through shared memory, so that loads and stores are coalesced."""
        pitch = panel_rows + 1  # Odd, so that a column's elements lie in different banks.
        tile = thread.allocate_shared(depth * pitch, values.dtype)
        slab_count = (feature_count + depth - 1) // depth
        row_start = thread.block_index // slab_count * panel_rows
        feature_start = thread.block_index % slab_count * depth

        def copy_row_major(index: Value) -> None:
            i, f = index // depth, index % depth
            is_inside = (row_start + i < row_count) & (feature_start + f < feature_count)
            offset = (row_start + i) * feature_count + feature_start + f
            if is_unpacking:
                store_if(is_inside, rows, offset, tile[f * pitch + i])
            else:
                tile[f * pitch + i] = where(
                    is_inside, to_work_dtype(rows[where(is_inside, offset, 0)], values.dtype), 0
                )

        def copy_panel(index: Value) -> None:
            f, i = index // panel_rows, index % panel_rows
            is_inside = feature_start + f < feature_count
            offset = row_start * (feature_count + 1) + feature_start * panel_rows + index
            if is_unpacking:
                tile[f * pitch + i] = values[where(is_inside, offset, 0)]
            else:
                store_if(is_inside, values, offset, tile[f * pitch + i])

        load, store = (copy_panel, copy_row_major) if is_unpacking else (copy_row_major, copy_panel)
        # The constant bounds unroll the loops, so that all of a thread's loads are in flight together.
        loop(0, depth * panel_rows, thread.thread_count, lambda index, _: load(thread.index + index))
        thread.sync_threads()
        loop(0, depth * panel_rows, thread.thread_count, lambda index, _: store(thread.index + index))

    return Kernel(transpose_panels, sizing.thread_count, (sizing.block_side, is_unpacking), 4)


@functools.cache
def _build_prepare_kernel(variant: Variant, sizing: Sizing) -> Kernel:
    def prepare_rows(thread: Thread, panels: Panels, statuses: Memory) -> None:
        reader = PanelReader(thread, panels, variant, sizing)

        def prepare_row(i: Value) -> None:
            row = reader.get_row(i)
            features = ElementReader(
                reader.feature_count, lambda f: (reader.load_element(row, f), reader.load_weight(f)), reader.zero
            )
            prepare_element, status = inspect_row(variant.formula, features)
            if prepare_element is not None:
                loop(
                    0, reader.feature_count, 1, lambda f, _: row.__setitem__(f * reader.panel_rows, prepare_element(f))
                )
            row[reader.feature_count * reader.panel_rows] = get_nan_addend(status)
            statuses[i] = status.astype(np.int32).astype(np.uint8)

        i = get_global_index(thread)
        run_if(i < reader.row_count, lambda: prepare_row(i))
        is_padding = (i >= reader.row_count) & (i < ((reader.row_count + reader.panel_rows - 1) & -reader.panel_rows))
        store_if(is_padding, reader.get_row(i), reader.feature_count * reader.panel_rows, np.nan)

    return Kernel(prepare_rows, sizing.thread_count, (*describe_variant(variant)[:3], sizing.block_side))


def transpose_rows(device: Device, work: np.dtype[Any], constants: Array, rows: Array) -> Panels:
    """Return rows as panels of the work type, unprepared and without their NaN addends."""
    sizing, (row_count, feature_count) = device.sizing, rows.shape
    panel_count = ceil_div(row_count, sizing.panel_rows)
    values = device.xp.empty((panel_count * (feature_count + 1) + MAX_OVERREAD_FEATURES) * sizing.panel_rows, work)
    device.launch(
        _build_transpose_kernel(sizing, False),
        panel_count * ceil_div(feature_count, 2 * sizing.block_side),
        rows,
        values,
        row_count,
        feature_count,
    )
    return Panels(values, constants, row_count, feature_count)


def pack_async(device: Device, variant: Variant, constants: Array, rows: Array) -> tuple[Panels, Array]:
    """Return prepared panels and each row's `RowStatus`, asynchronously. `constants` must be on the device."""
    sizing, panels = device.sizing, transpose_rows(device, variant.work, constants, rows)
    statuses = device.xp.empty(len(rows), np.uint8)
    block_count = ceil_div(round_up(len(rows), sizing.panel_rows), sizing.thread_count)
    device.launch(_build_prepare_kernel(variant, sizing), block_count, panels, statuses)
    return panels, statuses


def pack(device: Device, spec: KernelSpec, rows: Array) -> tuple[Panels, np.ndarray | None]:
    """Return rows as prepared panels, and their `PackedBlock.status`."""
    panels, statuses = pack_async(device, spec.variant, device.to_device(spec.constants), rows)
    return panels, download_status(device, statuses)


def unpack(device: Device, panels: Panels) -> Array:
    """Return the prepared rows as a row-major matrix."""
    sizing, rows = device.sizing, device.xp.empty((panels.row_count, panels.feature_count), panels.values.dtype)
    block_count = ceil_div(panels.row_count, sizing.panel_rows) * ceil_div(panels.feature_count, 2 * sizing.block_side)
    device.launch(
        _build_transpose_kernel(sizing, True), block_count, rows, panels.values, panels.row_count, panels.feature_count
    )
    return rows
