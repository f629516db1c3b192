"""The figure of a model: its clusters shaded by membership, its convergence, its criteria, and the profiles."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..validity import HIGHER_IS_BETTER, find_choices
from .profiles import draw_profiles, get_grid_shape
from .sample import PlotSample, sample_rows

_MAX_NUMBERED_CENTERS = 30
_AMBIGUOUS_COLOR = np.array([0.86, 0.86, 0.86])
_WIDTH, _OVERVIEW_HEIGHT, _PANEL_HEIGHT = 14, 7, 2.6
"""In inches."""


def _build_palette(cluster_count: int) -> np.ndarray:
    if cluster_count < 10:  # Without the colormap's gray, which marks ambiguous memberships.
        return np.delete(mpl.colormaps["tab10"](np.arange(10))[:, :3], 7, 0)[:cluster_count]
    return mpl.colormaps["hsv"](np.arange(cluster_count) * 0.618034 % 1)[:, :3] * 0.85


def _project_to_2d(sample: PlotSample) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return the rows and the centers in two dimensions, and the two axis labels."""
    rows, centers = sample.values, sample.centers
    names = sample.names or [f"column {i}" for i in range(centers.shape[1])]
    if len(names) == 1:
        return (
            np.column_stack([rows, sample.memberships.max(axis=1)]),
            np.column_stack([centers, np.ones(len(centers))]),
            [*names, "membership"],
        )
    if len(names) == 2:
        return rows, centers, names
    # In the coordinates that were clustered, a large-valued column does not dominate the plot under seuclidean.
    rows, centers = sample.clustered
    mean = rows.mean(axis=0)
    _, singular_values, components = np.linalg.svd(np.vstack([rows - mean, mean * 0]), full_matrices=False)
    variances = (singular_values / (singular_values[0] or 1)) ** 2
    names = [f"principal component {i + 1} ({variances[i] / max(variances.sum(), 1):.0%})" for i in range(2)]
    return (rows - mean) @ components[:2].T, (centers - mean) @ components[:2].T, names


def _draw_clusters(axes: Any, model: Any, sample: PlotSample, palette: np.ndarray) -> None:
    labels = sample.labels
    sample_note = f", {len(labels):,} of {sample.row_count:,} rows" * (len(labels) < sample.row_count)
    finding = "no structure was found" if model.has_structure is False else "gray is ambiguous"
    axes.set_title(f"{model.n_clusters} clusters at m = {model.m:.4g}{sample_note}; {finding}")
    if not len(labels):
        return
    (points, centers, names), uniform_membership = _project_to_2d(sample), 1 / max(model.n_clusters, 2)
    saturation = np.clip((sample.memberships.max(axis=1) - uniform_membership) / (1 - uniform_membership), 0, 1)[
        :, None
    ]
    colors, is_assigned = _AMBIGUOUS_COLOR + saturation * (palette[labels] - _AMBIGUOUS_COLOR), labels >= 0
    marker_size = float(np.clip(30000 / len(labels), 8, 40))
    axes.scatter(
        *points[is_assigned].T, c=np.clip(colors[is_assigned], 0, 1), s=marker_size, linewidths=0, rasterized=True
    )
    if not is_assigned.all():
        axes.scatter(*points[~is_assigned].T, c="black", marker="x", s=marker_size, linewidths=0.6, label="noise")
        axes.legend()
    is_numbered = model.n_clusters <= _MAX_NUMBERED_CENTERS
    axes.scatter(*centers.T, c="white", s=220 if is_numbered else 30, edgecolors="black", linewidths=1.2)
    for i, center in enumerate(centers if is_numbered else ()):
        axes.annotate(str(i), center, ha="center", va="center_baseline", fontsize=9)
    axes.set(xlabel=names[0], ylabel=names[1])


def _draw_convergence(axes: Any, model: Any) -> None:
    axes.plot(np.arange(1, model.n_iter + 1), model.history, marker="." if model.n_iter < 80 else None)
    state = "Converged" if model.converged else "Stopped"
    axes.set(title=f"{state} after {model.n_iter} pass{'es' * (model.n_iter != 1)}", xlabel="pass", ylabel="objective")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _draw_crispness(axes: Any, model: Any) -> None:
    coefficients = {m: row["modified_partition_coefficient"] for m, row in model.m_selection.items()}
    axes.plot(list(coefficients), list(coefficients.values()), marker=".")
    axes.plot(model.m, coefficients[model.m], marker="o", color="tab:red")
    axes.set(title="Crispness", xlabel="m", ylabel="modified coefficient", ylim=(-0.05, 1.05))


def _draw_criterion(axes: Any, model: Any, name: str) -> None:
    cluster_counts, values = np.array(list(model.selection)), np.array([row[name] for row in model.selection.values()])
    is_nondegenerate = np.array([not row["degenerate"] for row in model.selection.values()])
    # Coincident centers make an index infinite, which would flatten the rest of its curve.
    axes.plot(cluster_counts, np.where(is_nondegenerate | ~is_nondegenerate.any(), values, np.nan), marker=".")
    axes.plot(model.n_clusters, model.selection[model.n_clusters][name], marker="o", color="tab:red")
    title = name.replace("_", " ").replace("modified partition", "modified").replace("bic", "BIC")
    axes.set_title(f"{title}\n({'higher' if HIGHER_IS_BETTER[name] else 'lower'} is better)", fontsize=9)
    axes.set(xlabel="clusters", xlim=(cluster_counts[0] - 0.5, cluster_counts[-1] + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.tick_params(labelsize=8)


def _draw_diagnostics(figure: Any, model: Any) -> None:
    grid = figure.add_gridspec(3, 4)
    _draw_convergence(figure.add_subplot(grid[0, :2] if model.m_selection else grid[0, :]), model)
    if model.m_selection:
        _draw_crispness(figure.add_subplot(grid[0, 2:]), model)
    if len(model.selection) > 1:
        for i, name in enumerate(sorted(find_choices(model.selection), key=lambda name: name != "bic")):
            _draw_criterion(figure.add_subplot(grid[1 + i // 4, i % 4]), model, name)
    else:
        axes = figure.add_subplot(grid[1:, :], title="Validity (a range of cluster counts draws these as curves)")
        axes.set_axis_off()
        table_rows = [[name.replace("_", " "), f"{value:.6g}"] for name, value in model.validity.items()]
        axes.table(table_rows, cellLoc="left", loc="upper center").scale(1, 2)


def draw_model(figure: Figure, model: Any, sample: PlotSample, palette: np.ndarray | None = None) -> None:
    """Resize `figure`, and draw the `FuzzyPartition` `model` into it. `palette` has an RGB color for each cluster."""
    profiles_height = _PANEL_HEIGHT * get_grid_shape(model.n_clusters)[0] + 0.4
    figure.set_size_inches(_WIDTH, _OVERVIEW_HEIGHT + profiles_height)
    grid = figure.add_gridspec(2, 2, height_ratios=(_OVERVIEW_HEIGHT, profiles_height))
    palette = _build_palette(model.n_clusters) if palette is None else palette
    _draw_clusters(figure.add_subfigure(grid[0, 0]).subplots(), model, sample, palette)
    _draw_diagnostics(figure.add_subfigure(grid[0, 1]), model)
    center_texts = list(model.centers) if len(model.centers.shape) == 1 else None
    draw_profiles(figure.add_subfigure(grid[1, :]), sample, center_texts)


def build_figure(model: Any, X: Any, options: dict[str, Any]) -> Figure:
    """Return the figure of `model` with the rows X."""
    # Dollar signs in column names are not math markup.
    with mpl.rc_context({"text.parse_math": False, "text.usetex": False}):
        draw_model(figure := Figure(dpi=110, layout="constrained"), model, sample_rows(model, X, options))
    return figure
