"""A panel for each cluster: its rows as profiles shaded by membership, and its center."""

from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

from .sample import PlotSample

_MAX_PANELS = 30
_MAX_COLUMNS = 6
_MAX_LINES = 300
_MAX_TICKS = 8
_MAX_LABEL_LENGTH = 18


def get_grid_shape(cluster_count: int) -> tuple[int, int]:
    """Return the rows and the columns of the panels."""
    panel_count = min(cluster_count, _MAX_PANELS)
    row_count = -(-panel_count // _MAX_COLUMNS)
    return row_count, -(-panel_count // row_count)


def _shorten(text: str) -> str:
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def _draw_cluster(axes: Any, sample: PlotSample, cluster: int, colors: ScalarMappable) -> None:
    members = np.flatnonzero(sample.labels == cluster)
    members = members[np.argsort(sample.memberships[members, cluster], kind="stable")]  # The surest are on top.
    members = members[:: max(-(-len(members) // _MAX_LINES), 1)]
    profiles, center = sample.values[members], sample.centers[cluster]
    positions = np.arange(len(center), dtype=float)
    if len(center) == 1:  # A single value becomes a level line.
        positions, profiles, center = np.array([-0.5, 0.5]), profiles.repeat(2, axis=1), center.repeat(2)
    lines = [np.column_stack([positions, profile])[~np.isnan(profile)] for profile in profiles]
    line_colors = colors.to_rgba(sample.memberships[members, cluster])
    axes.add_collection(LineCollection(lines, colors=line_colors, linewidths=0.6, rasterized=True))
    axes.plot(positions, center, color="crimson", linewidth=2)
    axes.margins(x=0)


def draw_profiles(figure: Any, sample: PlotSample, center_texts: list[str] | None) -> None:
    """Draw the panels of the largest clusters into `figure`. `center_texts` are shown in their titles."""
    cluster_count, feature_count = sample.centers.shape
    sizes = np.bincount(sample.labels + 1, minlength=cluster_count + 1)[1:]
    clusters = np.sort(np.argsort(-sizes, kind="stable")[:_MAX_PANELS])
    grid = figure.subplots(*get_grid_shape(cluster_count), sharey=True, squeeze=False)
    colors, ticks = (
        ScalarMappable(Normalize(0, 1), "viridis_r"),
        range(0, feature_count, -(-feature_count // _MAX_TICKS)),
    )
    for axes, cluster in zip(grid.flat, clusters, strict=False):
        _draw_cluster(axes, sample, cluster, colors)
        text = "" if center_texts is None else f" {_shorten(center_texts[cluster])!r}"
        axes.set_title(f"cluster {cluster}{text}: {sizes[cluster] / max(len(sample.labels), 1):.0%}", fontsize=9)
        names = [_shorten(sample.names[i]) if sample.names else str(i) for i in ticks]
        axes.set_xticks(ticks, names, **({"rotation": 40, "ha": "right"} if max(map(len, names)) > 3 else {}))
        axes.tick_params(labelsize=8)
    for axes in grid.flat[len(clusters) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(sample.value_name, fontsize=9)
    figure.colorbar(colors, ax=list(grid.flat[: len(clusters)]), label="membership", pad=0.01, aspect=15 * len(grid))
    if len(clusters) < cluster_count:
        figure.suptitle(f"The {len(clusters)} largest of {cluster_count} clusters", fontsize=10)
