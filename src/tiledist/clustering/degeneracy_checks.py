"""Detection of degenerate fits, and the choice of an m that avoids them."""

import numpy as np

from tiledist_kernels.contract import Rule

from .clusters import Clusters, PassSums
from .iteration import RunState
from .passes import PassRunner
from .seeding import WeightedSample

_MIN_SEPARATION = 0.05
_MIN_COEFFICIENT = 0.1
_MAX_SINGLE_ROW_COEFFICIENT = 0.5
_WARMUP_PASS_COUNT = 3
_MAX_GRAM_ROWS = 1024


def compute_min_squared_separations(centers: np.ndarray, shape_matrices: np.ndarray | None = None) -> np.ndarray:
    """Return each center's squared distance to the nearest other center."""
    separations = np.empty(len(centers))
    for i, center in enumerate(centers):
        differences = centers - center if shape_matrices is None else (centers - center) @ shape_matrices[i].T
        squares = np.einsum("ij,ij->i", differences, differences)
        if shape_matrices is not None:  # Clusters with the same center are distinct if their shape matrices differ.
            squares[
                abs(shape_matrices @ np.linalg.inv(shape_matrices[i]) - np.eye(len(center))).max(axis=(1, 2))
                > _MIN_SEPARATION
            ] = np.inf
        squares[i] = np.inf
        separations[i] = squares.min()
    return separations


def compute_modified_coefficient(clusters: Clusters, sums: PassSums, total_weight: float) -> float:
    """Return the partition coefficient, rescaled to the range from 0 (uniform memberships) to 1 (crisp)."""
    return (
        (clusters.choice_count * sums.second_total / total_weight - 1) / (clusters.choice_count - 1)
        if clusters.choice_count > 1
        else np.nan
    )


def has_crisp_memberships(clusters: Clusters, sums: PassSums, total_weight: float) -> bool:
    """Return whether there are several clusters, and their memberships are not nearly uniform."""
    return len(clusters) > 1 and compute_modified_coefficient(clusters, sums, total_weight) > _MIN_COEFFICIENT


def is_collapsing(run: RunState, previous_sums: PassSums, total_weight: float) -> bool:
    """Return whether the memberships are nearly uniform and becoming more so, in which case the run can stop early."""
    is_decreasing = len(run.history) >= _WARMUP_PASS_COUNT and run.sums.second_total < previous_sums.second_total
    return (
        is_decreasing
        and len(run.clusters) > 1
        and compute_modified_coefficient(run.clusters, run.sums, total_weight) <= _MIN_COEFFICIENT
    )


def _is_dominated_by_single_rows(
    clusters: Clusters, sums: PassSums, sample_runner: PassRunner, weights: np.ndarray
) -> bool:
    """Return whether one row contributes over half of the weight of the median cluster."""
    max_weights = np.zeros(len(clusters))
    for row_start, memberships in sample_runner.iter_cluster_values(Rule.MEMBERSHIPS, clusters):
        max_weights = np.maximum(
            max_weights, (memberships**clusters.m * weights[row_start : row_start + memberships.shape[1]]).max(axis=1)
        )
    return bool(np.median(max_weights / np.where(sums.masses > 0, sums.masses, np.inf)) > 0.5)


def diagnose_degeneracy(
    clusters: Clusters,
    sums: PassSums,
    total_weight: float,
    separations: np.ndarray,
    sample_runner: PassRunner,
    weights: np.ndarray,
) -> str | None:
    """Return why a fit is degenerate, or None.

    `separations` are the centers' distances to the nearest other, and `weights` those of the sample's rows in that fit.
    """
    if len(clusters) == 1:
        return None
    if coincident_count := int((separations <= _MIN_SEPARATION**2 * sums.mean_squares).sum()):
        return f"{max(coincident_count, 2)} of the {len(clusters)} centers coincide"
    if (coefficient := compute_modified_coefficient(clusters, sums, total_weight)) <= _MIN_COEFFICIENT:
        return f"the memberships are nearly uniform (modified partition coefficient {max(coefficient, 0):.2f})"
    if coefficient < _MAX_SINGLE_ROW_COEFFICIENT and _is_dominated_by_single_rows(
        clusters, sums, sample_runner, weights
    ):
        return "the centers are dominated by single rows"
    return None


def estimate_collapse_limit(sample: WeightedSample) -> float:
    """Return the m above which all centers converge to the mean of the rows: 1 / (1 - 2L), or infinity.

    L is the largest eigenvalue of the mean outer product of the centered, unit-length rows.
    """
    step = -(-len(sample.points) // _MAX_GRAM_ROWS) if sample.pass_runner.space.measured_count > _MAX_GRAM_ROWS else 1
    weights = sample.point_weights[::step] / sample.point_weights[::step].sum()
    rows = sample.points[::step, : sample.pass_runner.space.measured_count]
    rows = rows - np.einsum("k,kj->j", weights, rows).astype(rows.dtype)
    norms = np.sqrt(np.einsum("kj,kj->k", rows, rows))
    rows *= (np.sqrt(weights) / np.where(norms > 0, norms, np.inf))[:, None]
    max_eigenvalue = float(np.linalg.eigvalsh(rows.T @ rows if len(rows) > rows.shape[1] else rows @ rows.T)[-1])
    return 1 / (1 - 2 * max(max_eigenvalue, 1e-4)) if max_eigenvalue < 0.5 else np.inf


def reduce_fuzzifier(m: float, collapse_limit: float) -> float:
    """Return the fuzzifier to try after `m` gave a degenerate fit."""
    # With three significant digits, the user can re-enter m, and the eigenvalue's last bits do not affect the result.
    return round(1 + float(f"{(min(m, collapse_limit) - 1) / 2:.3g}"), 12)
