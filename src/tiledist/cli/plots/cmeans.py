"""The ``cmeans`` plot, which is the model's own."""

from typing import BinaryIO

import numpy as np

from tiledist.cli.cmeans_results import LabeledRows
from tiledist.cli.plots import create_figure
from tiledist.clustering.plots.overview import draw_model
from tiledist.clustering.plots.sample import sample_rows


def write_plot(labeled: LabeledRows, stream: BinaryIO, suffix: str) -> None:
    """Write the plot to `stream` in the format of `suffix`."""
    model, palette = labeled.model, None
    if labeled.feature_names == ["red", "green", "blue"] and getattr(labeled.rows.values, "dtype", None) == np.uint8:
        palette = None if model.metric == "correlation" else model.centers / (1 if model.metric == "cosine" else 255)
    with create_figure(stream, suffix, (13, 7)) as figure:
        sample = sample_rows(model, labeled.rows.values, labeled.options | {"progress": None})
        draw_model(figure, model, sample._replace(names=sample.names or labeled.feature_names), palette)
