"""The rows that a figure shows, as numbers."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from ...pairwise import cdist
from ...runtime.devices import choose_backend
from ...runtime.diagnostics import TiledistWarning
from ...sources.stored import StoredRows
from ...sources.tensors import take_rows, to_host_array
from ..variants.missing_values import impute_from_neighbors

_MAX_POINTS = 6000


class PlotSample(NamedTuple):
    """Sampled rows that are defined. A row that is not a vector is represented by its distances to the medoids."""

    values: np.ndarray
    centers: np.ndarray
    """In the coordinates of `values`."""
    names: list[str] | None
    value_name: str
    clustered: tuple[np.ndarray, np.ndarray]
    """The rows and the centers in the coordinates that were clustered, without missing values."""
    memberships: np.ndarray
    labels: np.ndarray
    row_count: int
    """The number of rows that were sampled from."""


def sample_rows(model: Any, X: Any, options: dict[str, Any]) -> PlotSample:
    """Return a sample of X under the `FuzzyPartition` `model`. `options` are those of its `memberships`."""
    source, fitted, space = model._read_rows(X), model._medoid_measure, model._space
    indices = np.sort(np.random.default_rng(0).choice(len(source), min(len(source), _MAX_POINTS), replace=False))
    rows = to_host_array(source.gather(indices) if isinstance(source, StoredRows) else take_rows(source, indices))
    names, value_name = model.columns and list(map(str, model.columns)), "value"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TiledistWarning)
        memberships, labels = model.memberships(rows, **options), model.predict(rows, **options)
        is_defined = ~np.isnan(memberships[:, 0])
        if fitted is None or (fitted.measure.input_type.is_matrix and isinstance(rows, np.ndarray)):
            values, centers = rows.astype(np.float64), np.asarray(to_host_array(model.centers), np.float64)
        else:
            medoid_rows = model._clusters.medoid_rows
            values, centers = (
                np.nan_to_num(
                    cdist(side, medoid_rows, fitted.measure.handle, **fitted.parameters), nan=space.max_distance
                )
                for side in (rows, medoid_rows)
            )
            names, value_name = [f"medoid {i}" for i in range(len(centers))], "distance"
    clustered = (values := values[is_defined]), centers
    if fitted is None:
        points = space.transform_host_rows(values, choose_backend("cpu"))
        clustered = points / space.scale, model._clusters.centers / space.scale
        if space.allows_missing and len(values):
            impute_from_neighbors(clustered[0])
    if space.is_standardized or (space.is_spherical and space.matrix is None):
        (values, centers), value_name = (
            clustered,
            "standardized value" if space.is_standardized else "unit-length value",
        )
    elif space.is_spherical:
        values, value_name = space.project_centers(values), "unit-length value"
    return PlotSample(
        values, centers, names, value_name, clustered, memberships[is_defined], labels[is_defined], len(source)
    )
