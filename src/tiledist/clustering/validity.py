"""The labels and the six validity indices of a fit, computed in two further passes."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tiledist_kernels.contract import Array, Backend, Rule

from .clusters import Clusters, PassSums
from .degeneracy_checks import compute_modified_coefficient
from .passes import PassRunner

HIGHER_IS_BETTER = {
    "partition_coefficient": True,
    "modified_partition_coefficient": True,
    "partition_entropy": False,
    "xie_beni": False,
    "fukuyama_sugeno": False,
    "fuzzy_silhouette": True,
    "bic": False,
}
"""The criteria of `select_by`: the six validity indices, and the BIC, which only compares fits of the same rows."""


def select_cluster_count(selection: Mapping[int, Mapping[str, float]], criterion: str) -> int:
    """Return the cluster count whose row of `selection` is best by `criterion`. Degenerate fits rank last."""

    def get_sort_key(cluster_count: int) -> tuple[bool, float]:
        score = selection[cluster_count].get(criterion, math.nan) * (1 if HIGHER_IS_BETTER[criterion] else -1)
        return not selection[cluster_count]["degenerate"], -math.inf if math.isnan(score) else score

    return max(selection, key=get_sort_key)


def find_choices(selection: Mapping[int, Mapping[str, float]]) -> dict[str, int]:
    """Return the cluster count that each criterion selects, for the criteria that are defined in `selection`."""
    return {
        criterion: select_cluster_count(selection, criterion)
        for criterion in HIGHER_IS_BETTER
        if not all(math.isnan(row.get(criterion, math.nan)) for row in selection.values())
    }


def _compute_crisp_statistics(clusters: Clusters, sums: PassSums, measured_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the crisp clusters' means, and a row (variance, weight) for each. An empty one has infinite variance."""
    means, masses = sums.compute_means(clusters.centers), sums.masses
    if clusters.medoid_rows is not None:  # A medoid stands for its cluster.
        return clusters.centers, np.column_stack([np.where(masses > 0, 0, np.inf), masses])
    squares = sums.mean_squares
    if sums.moments is not None:
        squares = np.trace(sums.moments, axis1=1, axis2=2) / np.where(masses > 0, masses, 1)
    variances = np.maximum(squares - ((means - clusters.centers)[:, :measured_count] ** 2).sum(axis=1), 0)
    return means, np.column_stack([np.where(masses > 0, variances, np.inf), masses])


def compute_validity_indices(
    pass_runner: PassRunner,
    clusters: Clusters,
    sums: PassSums,
    total_weight: float,
    separations: np.ndarray,
    labels: Array,
    output_backend: Backend,
) -> tuple[dict[str, float], float]:
    """Fill `labels`. Return the indices and the noise cluster's fraction of the weight.

    `sums` are from an update, and `separations` are the centers' distances to the nearest other.
    """
    if clusters.typicality_scales is not None:  # The indices describe the memberships alone.
        sums = pass_runner.run_pass(Rule.UPDATE, replace(clusters, typicality_scales=None))
    space, centers = pass_runner.space, clusters.centers[:, : pass_runner.space.measured_count]
    crisp_sums = pass_runner.assign_labels(clusters, labels, output_backend)
    validity_sums = pass_runner.run_pass(
        Rule.VALIDITY, clusters, crisp_statistics=_compute_crisp_statistics(clusters, crisp_sums, space.measured_count)
    )
    separation = float((sums.masses * ((centers - centers.mean(axis=0)) ** 2).sum(axis=1)).sum())
    if clusters.medoid_rows is not None:
        separation = math.nan  # Medoids have no mean.
    has_several_clusters, min_separation = len(clusters) > 1, float(separations.min())
    indices = {
        "partition_coefficient": sums.second_total / total_weight,
        "modified_partition_coefficient": compute_modified_coefficient(clusters, sums, total_weight),
        "partition_entropy": max(validity_sums.row_value_sum, 0) * math.log(2) / total_weight,
        "xie_beni": math.nan
        if not has_several_clusters
        else sums.first_total / total_weight / min_separation
        if min_separation
        else math.inf,
        "fukuyama_sugeno": space.to_objective_units(sums.first_total - separation) / pass_runner.weights.scale,
        "fuzzy_silhouette": validity_sums.first_total / validity_sums.second_total
        if has_several_clusters and validity_sums.second_total
        else math.nan,
    }
    return indices, 1 - float(crisp_sums.masses.sum()) / total_weight
