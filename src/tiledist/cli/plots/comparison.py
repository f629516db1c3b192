"""The ``compare`` plot: a bar for each measure and statistic, and the neighbor overlap of each pair of measures."""

import textwrap
from typing import Any, BinaryIO

import matplotlib as mpl
import numpy as np

from tiledist.analysis.comparison import Comparison
from tiledist.cli.plots import create_figure

_TITLES = {
    "movement": "Movement of distances\nunder noise",
    "survival": "Survival of neighbors\nunder noise",
    "contrast": "Contrast of\nnearest and farthest",
    "accuracy": "Accuracy of the\nneighbors' vote",
}


def _draw_bars(axes: Any, comparison: Comparison, name: str) -> None:
    values = getattr(comparison, name)
    colors = ["tab:orange" if measure == comparison.recommended else "tab:blue" for measure in comparison.measures]
    bars = axes.barh(np.arange(len(values)), np.nan_to_num(values), color=colors)
    axes.bar_label(
        bars, [format(value, comparison._get_column_formats()[name]) for value in values], padding=2, fontsize=9
    )
    axes.set(xticks=[], xlim=(0, 1.32 * (np.nan_to_num(values).max() or 1)))
    axes.set_title(_TITLES[name], fontsize=10, loc="left")
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _draw_overlap(axes: Any, overlap: np.ndarray) -> None:
    axes.imshow(overlap, cmap=mpl.colormaps["Blues"], vmin=0, vmax=1, aspect="auto")
    for (i, j), fraction in np.ndenumerate(overlap):
        color = "white" if fraction > 0.6 else "black"
        axes.text(j, i, f"{fraction * 100:.0f}", ha="center", va="center", fontsize=8, color=color)
    axes.set_xticks(range(len(overlap)), range(1, len(overlap) + 1))
    axes.set_title("Agreement\n% of neighbors in common", fontsize=10, loc="left")


def write_plot(comparison: Comparison, stream: BinaryIO, suffix: str) -> None:
    """Write the plot to `stream` in the format of `suffix`."""
    names, measure_count = [name for name in _TITLES if name in comparison.table()], len(comparison.measures)
    with create_figure(stream, suffix, (13, 2.6 + 0.36 * measure_count)) as figure:
        *bar_axes, overlap_axes = figure.subplots(1, len(names) + 1, sharey=True, width_ratios=[*[1] * len(names), 1.8])
        for axes, name in zip(bar_axes, names, strict=True):
            _draw_bars(axes, comparison, name)
        _draw_overlap(overlap_axes, comparison.overlap)
        bar_axes[0].set_yticks(
            range(measure_count), [f"{label}  ({i})" for i, label in enumerate(comparison.measures, 1)]
        )
        figure.suptitle(f"Recommended: {comparison.recommended}", fontweight="bold")
        lines = [*textwrap.wrap(" ".join(comparison.reasons), 170), comparison.setting]
        figure.supxlabel("\n".join(lines), fontsize=9)
