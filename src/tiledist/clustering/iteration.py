"""Fixed-point iteration of passes, with safeguarded Anderson acceleration."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ..sources.tensors import take_rows
from .clusters import Clusters, PassSums
from .space import Space
from .variants import gustafson_kessel

_ANDERSON_DEPTH = 5


@dataclass(frozen=True)
class UpdateScheme:
    """The update from a pass's sums to the next clusters, and the convergence criterion."""

    space: Space
    epsilon: float
    """The machine epsilon of the work dtype."""
    tol: float
    max_iter: int
    accelerate: bool
    relocate_empty_centers: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """`relocate_empty_centers(centers, is_empty)` moves each center that has no weight onto a row."""
    prior_variances: np.ndarray | None = None

    def compute_next_clusters(self, clusters: Clusters, sums: PassSums) -> Clusters:
        """Return the result of the standard, unaccelerated update."""
        centers = self.space.project_centers(means := sums.compute_means(clusters.centers))
        # If opposite directions cancel to a zero mean, every center is optimal, so the previous one is kept.
        centers = np.where(means.any(axis=1, keepdims=True) | (not self.space.is_spherical), centers, clusters.centers)
        if not (sums.masses > 0).all():
            centers = self.relocate_empty_centers(centers, sums.masses == 0)
        if self.prior_variances is None:
            return replace(clusters, centers=centers)
        return replace(
            clusters,
            centers=centers,
            shape_matrices=gustafson_kessel.fit_shape_matrices(sums, clusters.centers, self.prior_variances),
        )

    def measure_movement(self, clusters: Clusters, next_clusters: Clusters, sums: PassSums) -> float:
        """Return the largest step of a center, in radii of its cluster. Steps within rounding error count as 0."""
        steps = (next_clusters.centers - clusters.centers)[:, : self.space.measured_count]
        steps = np.where(
            abs(steps) > 2 * self.epsilon * abs(clusters.centers[:, : self.space.measured_count]), steps, 0
        )
        shape_change = 0.0
        if clusters.shape_matrices is not None and next_clusters.shape_matrices is not None:
            steps = np.einsum("ijk,ik->ij", clusters.shape_matrices, steps)
            shape_change = float(
                abs(
                    next_clusters.shape_matrices @ np.linalg.inv(clusters.shape_matrices) - np.eye(steps.shape[1])
                ).max()
            )
        squares = np.einsum("ij,ij->i", steps, steps)
        with np.errstate(divide="ignore", over="ignore"):
            relative = np.divide(squares, sums.mean_squares, out=np.zeros(len(squares)), where=squares > 0)
        return max(float(np.sqrt(relative.max())), shape_change)


@dataclass
class RunState:
    """The state of one run: everything that the next iteration needs."""

    clusters: Clusters
    sums: PassSums
    history: list[float] = field(default_factory=list)
    """The objective after each pass."""
    movement: float = np.inf
    recent_steps: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """The latest unaccelerated updates and their residuals, as flat vectors."""
    step_multiplier: float = 1.0
    """The multiple of the unaccelerated step that is taken while the run leaves a saddle point."""

    def reorder_clusters(self, order: np.ndarray) -> None:
        """Renumber the clusters of a finished run, so that cluster `order[i]` becomes cluster i."""
        arrays = {
            name: getattr(self.clusters, name)
            for name in ("centers", "shape_matrices", "typicality_scales", "medoid_rows")
        }
        self.clusters = replace(
            self.clusters, **{name: take_rows(array, order) for name, array in arrays.items() if array is not None}
        )
        table, *others = self.sums.arrays
        self.sums = PassSums(
            np.vstack([table[:2], table[2:][order]]), *(None if array is None else array[order] for array in others)
        )


type StopCondition = Callable[[RunState, PassSums], bool]
"""Receives a run and the sums of its previous pass."""


def _flatten_clusters(clusters: Clusters, length_scale: float) -> np.ndarray:
    """Return the fitted parameters as a vector. `length_scale` makes centers comparable to shape matrices."""
    if clusters.shape_matrices is None:
        return clusters.centers.ravel() / length_scale
    return np.append(clusters.centers / length_scale, clusters.shape_matrices)


def _unflatten_clusters(vector: np.ndarray, template: Clusters, length_scale: float, space: Space) -> Clusters:
    centers = space.project_centers(vector[: template.centers.size].reshape(template.centers.shape) * length_scale)
    if template.shape_matrices is None:
        return replace(template, centers=centers)
    shape_matrices = gustafson_kessel.normalize_determinants(
        vector[centers.size :].reshape(template.shape_matrices.shape)
    )
    return replace(template, centers=centers, shape_matrices=shape_matrices)


def _compute_differences(vectors: tuple[np.ndarray, ...], out: np.ndarray) -> np.ndarray:
    """Write `numpy.diff(vectors, axis=0)` to `out`, without stacking the vectors."""
    for i, difference in enumerate(out):
        np.subtract(vectors[i + 1], vectors[i], out=difference)
    return out


def _compute_anderson_correction(run: RunState) -> np.ndarray | None:
    """Return the vector to add to the unaccelerated update, extrapolated from `run.recent_steps`, or None."""
    if len(run.recent_steps) < 2:
        return None
    updates, residuals = zip(*run.recent_steps, strict=True)
    residual, count = residuals[-1], len(residuals) - 1
    residual_differences = _compute_differences(residuals, np.empty((count, len(residual))))
    gram = np.empty((count, count))
    for i, difference in enumerate(residual_differences):
        # einsum avoids BLAS, whose threads would busy-wait during the next pass.
        gram[i, : i + 1] = gram[: i + 1, i] = np.einsum("ik,k->i", residual_differences[: i + 1], difference)
    target = np.einsum("ik,k->i", residual_differences, residual)
    if not np.isfinite(gram).all() or not (norms := np.sqrt(gram.diagonal())).all():
        return None
    coefficients = np.linalg.solve(gram / norms / norms[:, None] + 1e-8 * np.eye(len(gram)), target / norms) / norms
    correction = np.einsum("i,ik->k", -coefficients, _compute_differences(updates, out=residual_differences))
    if np.einsum("k,k", correction + residual, residual) > 0:
        run.step_multiplier = 1.0
        return correction
    # Anderson's step converges to any fixed point, here a saddle point. Follow the residual, doubling the step.
    run.step_multiplier *= 2
    return (run.step_multiplier - 1) * residual


def run_iterations(
    run_update_pass: Callable[[Clusters], PassSums],
    initial_clusters: Clusters,
    scheme: UpdateScheme,
    should_stop: StopCondition | None = None,
) -> RunState:
    """Iterate from `initial_clusters` until convergence, `scheme.max_iter`, or `should_stop(run, previous_sums)`."""
    run = RunState(initial_clusters, run_update_pass(initial_clusters))
    length_scale = float(np.sqrt(np.median(run.sums.mean_squares))) or 1.0
    next_clusters = scheme.compute_next_clusters(initial_clusters, run.sums)
    # Near the fixed point, the objective changes by less than its summation error.
    max_objective_ratio = 1 + 4 * scheme.epsilon
    while len(run.history) < scheme.max_iter and not (scheme.tol and run.movement <= scheme.tol):
        correction = None
        if scheme.accelerate:
            target = _flatten_clusters(next_clusters, length_scale)
            run.recent_steps = [
                *run.recent_steps[-_ANDERSON_DEPTH:],
                (target, target - _flatten_clusters(run.clusters, length_scale)),
            ]
            correction = _compute_anderson_correction(run) if len(run.history) + 1 < scheme.max_iter else None
        trial = (
            next_clusters
            if correction is None
            else _unflatten_clusters(target + correction, next_clusters, length_scale, scheme.space)
        )
        previous_sums, sums = run.sums, run_update_pass(trial)
        if correction is None or (sums.first_total <= run.sums.first_total * max_objective_ratio and sums.masses.all()):
            run.clusters, run.sums = trial, sums
            next_clusters = scheme.compute_next_clusters(trial, sums)
            run.movement = scheme.measure_movement(trial, next_clusters, sums)
        else:
            run.recent_steps, run.step_multiplier = [], 1.0
        run.history.append(run.sums.first_total)
        if should_stop is not None and should_stop(run, previous_sums):
            break
    return run
