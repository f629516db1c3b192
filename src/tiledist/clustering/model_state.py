"""A `FuzzyPartition` as plain values. The keys are those of the .npz model format and of the pickled state."""

from collections.abc import Mapping
from typing import Any

from ..inputs.types.geographic import LenientLabels
from .clusters import Clusters
from .medoids.state import convert_to_centers, export_medoid_state, import_medoid_state
from .space import Space

_RESULT_KEYS = "centers", "labels", "objective", "history", "converged", "validity", "noise", "covariances", "columns"
"""These keys are also the names of public attributes."""
_VERSION_1_DEFAULTS: dict[str, Any] = {
    "has_structure": None,
    "m_selection": [],
    "clusters.typicality_scales": None,
    "medoids": None,
}
"""The keys that version 2 added, with their values in a model of version 1."""

MODEL_VERSION = 2


def export_model_state(model: Any) -> dict[str, Any]:
    """Return the values of a `FuzzyPartition`."""
    space, clusters, medoids = model._space, model._clusters, None
    if model._medoid_measure is not None:
        medoids = export_medoid_state(model._medoid_measure, clusters.medoid_rows)
        medoids |= {
            "max_distance": space.max_distance,
            "has_lenient_column_names": isinstance(model.columns, LenientLabels),
        }
    return {
        **{key: getattr(model, key) for key in _RESULT_KEYS},
        **({} if medoids is None else {"centers": None, "columns": model.columns and list(model.columns)}),
        "selection": list(model.selection.items()),  # JSON has no integer keys.
        "has_structure": model.has_structure,
        "m_selection": list(model.m_selection.items()),
        "medoids": medoids,
        "clusters.typicality_scales": clusters.typicality_scales,
        "space.metric": space.metric,
        "space.origin": space.origin,
        "space.measured": space.measured_count,
        "space.matrix": space.matrix,
        "space.order": space.column_order,
        "space.scale": space.scale,
        "space.narrow": space.allows_float32,
        "clusters.centres": clusters.centers,
        "clusters.m": clusters.m,
        "clusters.noise": clusters.squared_noise_distance,
        "clusters.shapes": clusters.shape_matrices,
    }


def import_model_state(state: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Return the attributes of the `FuzzyPartition` for which `export_model_state` returned `state`."""
    state = {**state, **_VERSION_1_DEFAULTS} if version == 1 else state
    attributes = {key: state[key] for key in (*_RESULT_KEYS, "has_structure")}
    attributes |= {key: dict(state[key]) for key in ("selection", "m_selection")}
    medoids, medoid_measure, medoid_rows = state["medoids"], None, None
    if medoids is not None:
        medoid_measure, medoid_rows = import_medoid_state(medoids)
        attributes["centers"] = convert_to_centers(medoid_rows)
        if medoids["has_lenient_column_names"]:
            attributes["columns"] = LenientLabels(attributes["columns"])
    space = Space(
        metric=state["space.metric"],
        origin=state["space.origin"],
        measured_count=state["space.measured"],
        matrix=state["space.matrix"],
        column_order=state["space.order"],
        scale=state["space.scale"],
        allows_float32=state["space.narrow"],
        max_distance=0.0 if medoids is None else float(medoids["max_distance"]),
    )
    clusters = Clusters(
        centers=state["clusters.centres"],
        m=state["clusters.m"],
        squared_noise_distance=state["clusters.noise"],
        shape_matrices=state["clusters.shapes"],
        typicality_scales=state["clusters.typicality_scales"],
        medoid_rows=medoid_rows,
    )
    return attributes | {"_space": space, "_clusters": clusters, "_medoid_measure": medoid_measure}
