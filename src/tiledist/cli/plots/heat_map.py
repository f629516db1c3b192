"""A matrix of distances as a labeled heat map."""

from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib as mpl
import numpy as np

from tiledist.cli.plots import create_figure
from tiledist.formats import FileRows

_MAX_PIXELS_PER_AXIS = 1000
_MAX_TICK_LABELS = 50
_MAX_ANNOTATED_SIZE = 12
_MAX_LABEL_LENGTH = 28


def _expand_condensed_row(distances: Any, row_count: int, row: int) -> np.ndarray:
    """Return one row of the square form of the condensed `distances`, with NaN on the diagonal."""
    lower_indices, start = np.arange(row), row * (2 * row_count - row - 1) // 2
    lower_distances = distances[lower_indices * (2 * row_count - lower_indices - 1) // 2 + row - lower_indices - 1]
    return np.concatenate([lower_distances, [np.nan], distances[start : start + row_count - row - 1]])


def _downsample_matrix(distances: Any, height: int, width: int) -> np.ndarray:
    """Return the mean of the finite distances in each pixel. The matrix may be on disk, so it is read in blocks."""
    row_offsets, column_offsets = (
        np.linspace(0, size, min(size, _MAX_PIXELS_PER_AXIS) + 1).astype(int) for size in (height, width)
    )
    sums, counts = np.zeros((2, len(row_offsets) - 1, len(column_offsets) - 1))
    block_row_count = max(1, (1 << 22) // width)
    pixel_rows = np.searchsorted(row_offsets, np.arange(height), side="right") - 1
    for row_start, row_stop in pairwise([*range(0, height, block_row_count), height]):
        block = (
            distances[row_start:row_stop]
            if distances.ndim == 2
            else [_expand_condensed_row(distances, width, i) for i in range(row_start, row_stop)]
        )
        is_finite = np.isfinite(block := np.asarray(block, np.float64))
        np.add.at(
            sums,
            pixel_rows[row_start:row_stop],
            np.add.reduceat(np.where(is_finite, block, 0), column_offsets[:-1], axis=1),
        )
        np.add.at(
            counts,
            pixel_rows[row_start:row_stop],
            np.add.reduceat(is_finite, column_offsets[:-1], axis=1, dtype=np.float64),
        )
    return sums / np.where(counts, counts, np.nan)


def _label_axis(axis: Any, rows: FileRows, **style: Any) -> None:
    row_count = len(rows.values)
    tick_indices = range(0, row_count, -(-row_count // _MAX_TICK_LABELS))
    names = [" ".join(str(index if rows.ids is None else rows.ids[index].as_py()).split()) for index in tick_indices]
    half_length = _MAX_LABEL_LENGTH // 2
    names = [
        name if len(name) <= _MAX_LABEL_LENGTH else f"{name[:half_length]}…{name[1 - half_length :]}" for name in names
    ]
    axis.set_ticks(tick_indices, names, fontsize=10 if row_count <= 25 else 7, **style)
    axis.set_label_text(Path(rows.source).name)


def write_plot(
    distances: Any, left: FileRows, right: FileRows, metric_label: str, stream: BinaryIO, suffix: str
) -> None:
    """Write the heat map to `stream` in the format of `suffix`. A pixel without a finite distance is gray."""
    height, width = len(left.values), len(right.values)
    pixels = _downsample_matrix(distances, height, width)
    with create_figure(stream, suffix, (11, 9.5)) as figure:
        axes = figure.subplots()
        colors = mpl.colormaps["viridis"].with_extremes(bad="0.8")
        image = axes.imshow(pixels, colors, aspect="auto", extent=(-0.5, width - 0.5, height - 0.5, -0.5))
        figure.colorbar(image, label=f"{metric_label}{', mean of each pixel' * (pixels.shape != (height, width))}")
        axes.set_title(f"{metric_label}, {height:,} x {width:,}")
        _label_axis(axes.xaxis, right, rotation=90)
        _label_axis(axes.yaxis, left)
        for (i, j), value in np.ndenumerate(pixels) if max(height, width) <= _MAX_ANNOTATED_SIZE else ():
            if np.isfinite(value):
                text = f"{value:,.0f}" if 100 <= abs(value) < 1e6 else f"{value:.3g}"
                axes.text(j, i, text, ha="center", va="center", c="k" if image.norm(value) > 0.55 else "w")
