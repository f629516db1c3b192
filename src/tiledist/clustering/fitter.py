"""A fit whose centers are means: seeding, trial runs on a sample, and the runs on all rows."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Backend, Rule

from ..engine.fitting import FittedMeasure
from ..runtime.devices import choose_backend
from ..runtime.memory import require_memory
from . import seeding
from .clusters import Clusters, PassSums
from .data_summary import take_host_rows
from .degeneracy_checks import (
    compute_min_squared_separations,
    diagnose_degeneracy,
    estimate_collapse_limit,
    has_crisp_memberships,
    is_collapsing,
)
from .executor import PassExecutor
from .iteration import RunState, StopCondition, UpdateScheme, run_iterations
from .selection.restarts import choose_trial_count, search_local_minima
from .selection.selector import CandidateFit, ModelSelector
from .settings import FitSettings
from .space import Space, fit_space
from .validity import compute_validity_indices
from .variants import gustafson_kessel, missing_values

_SHAPE_MATRIX_COPIES = 40
"""The number of copies of the shape matrices that a run stores, mostly for acceleration."""
_LEADING_KEY_COUNT = 16
"""These few columns nearly always decide the order of the centers, and sorting takes a pass for each column."""
_TRIAL_TOL = 1e-3
_SEARCH_TOL = 1e-2
_MAX_SEARCH_PASSES = 40
_DEFAULT_TOL = {4: 1e-5, 8: 1e-6}
"""The default `tol`, by the itemsize of the work dtype."""


def choose_work_dtype(allows_float32: bool, m: float, cluster_count: int) -> np.dtype[Any]:
    """Return the work dtype. float32 must represent weights of c^-m, and keep some digits in a power 1 / (m - 1)."""
    return np.dtype(
        np.float32 if allows_float32 and m > 1.002 and m * math.log2(cluster_count + 1) < 60 else np.float64
    )


def _sort_clusters(run: RunState, space: Space) -> None:
    """Sort the clusters by their centers' coordinates, so that labels do not depend on the seed."""
    centers = space.inverse_transform(run.clusters.centers)
    differences = centers / 2 - centers[0] / 2
    # The primary keys are rounded, so that rounding error does not order centers that share a coordinate.
    keys = np.hstack([(differences / (abs(differences).max() or 1)).round(4), centers])
    leading_keys = keys[:, :_LEADING_KEY_COUNT]
    order = np.lexsort(leading_keys.T[::-1])
    has_ties = (leading_keys[order[1:]] == leading_keys[order[:-1]]).all(axis=1).any()
    run.reorder_clusters(np.lexsort(keys.T[::-1]) if has_ties else order)


class CMeansFitter(ModelSelector):
    """The fits of one call to `cmeans` under a measure that has means."""

    def __init__(self, executor: PassExecutor, fitted: FittedMeasure, settings: FitSettings) -> None:
        backend, rows, options, self.executor = executor.backend, executor.rows, executor.options, executor
        super().__init__(settings, options.progress)
        max_cluster_count = max(settings.cluster_counts)
        if settings.fits_covariances:
            byte_count = _SHAPE_MATRIX_COPIES * 8 * sum(settings.cluster_counts) * settings.n_init * rows.shape[1] ** 2
            description = f"covariance='cluster' on {rows.shape[1]:,} columns"
            require_memory(
                choose_backend("cpu"), byte_count, description, "keep fewer columns, such as principal components"
            )
        self.summary = summary = executor.summarize_rows(fitted)
        self.validate_row_count(summary.usable_count, len(rows))
        summary.warn_of_undefined_rows("they are left out, and get the label -1")
        sampling_seed, *self.seeds = np.random.SeedSequence(settings.seed).spawn(1 + settings.n_init)
        sampled_indices = summary.sample_row_indices(
            seeding.choose_sample_size(max_cluster_count, rows.shape[1]), np.random.default_rng(sampling_seed)
        )
        spec, self.dtype = fitted.get_kernel_spec(rows.dtype, rows.dtype, options.dtype)
        allows_float32 = spec.variant.work == np.float32 and not settings.fits_covariances
        max_magnitude = max(
            summary.max_magnitude,
            float(abs(settings.init).max()) if settings.init is not None and settings.init_type == "centers" else 0,
        )
        self.space = space = fit_space(
            fitted, take_host_rows(rows, sampled_indices, backend), max_magnitude, allows_float32, backend
        )
        work_dtype = np.result_type(
            *(choose_work_dtype(space.allows_float32, m, max_cluster_count) for m in settings.fuzzifiers or [2])
        )
        self.pass_runner = executor.create_pass_runner(space, work_dtype, max_cluster_count)
        self.sample = seeding.WeightedSample(self.pass_runner, summary, sampled_indices, max_cluster_count, options)
        self.noise = math.inf if settings.noise is None else space.to_squared_distance(settings.noise)
        if self.noise < np.finfo(work_dtype).tiny:
            raise ValueError(f"noise={settings.noise:g} is so small that every row would be noise")
        self.initial_centers = self._choose_initial_centers()
        self.tol = _DEFAULT_TOL[work_dtype.itemsize] if settings.tol is None else settings.tol
        self._prior_variances = None
        if settings.fits_covariances:
            self._prior_variances = gustafson_kessel.compute_prior_variances(
                self.sample.points, self.sample.point_weights
            )

    @property
    def scheme(self) -> UpdateScheme:
        """The settings of a run. Storing them would make a reference cycle, which would keep the packed rows alive."""
        return UpdateScheme(
            self.space,
            float(np.finfo(self.pass_runner.work_dtype).eps),
            self.tol,
            self.settings.max_iter,
            self.settings.accelerate,
            self._relocate_empty_centers,
            self._prior_variances,
        )

    def _choose_initial_centers(self) -> dict[int, list[np.ndarray]]:
        """Return the initial centers of each run, by cluster count."""
        settings, max_cluster_count = self.settings, max(self.settings.cluster_counts)
        if settings.init is not None:
            has_enough_points = len(self.sample.points) >= max_cluster_count and self.space.measured_count == len(
                self.space.origin
            )
            if settings.max_iter and not has_enough_points:
                self.sample, _ = seeding.extend_sample(
                    self.pass_runner, self.sample, max_cluster_count, self.noise, self.seeds[0]
                )
            if settings.init_type == "memberships":
                return {}
            centers = self.space.transform_centers(settings.init, self.pass_runner.backend)
            if not (is_finite := np.isfinite(centers).all(axis=1)).all():
                raise ValueError(
                    f"center {int(np.argmin(is_finite))} of init has no direction, which {self.space.metric} needs"
                )
            return {max_cluster_count: [centers]}
        self.sample, first_centers = seeding.extend_sample(
            self.pass_runner, self.sample, max_cluster_count, self.noise, self.seeds[0]
        )
        return {
            cluster_count: [
                first_centers
                if cluster_count == max_cluster_count and seed is self.seeds[0]
                else self.sample.choose_seeds(cluster_count, self.noise, seed)[0]
                for seed in self.seeds
            ]
            for cluster_count in sorted(settings.cluster_counts, reverse=True)
        }

    def _compute_weighted_means(self, memberships: np.ndarray, m: float) -> np.ndarray:
        """Return the centers that `memberships`, of shape (rows, clusters), imply at `m`."""
        runner, cpu = self.pass_runner, choose_backend("cpu")
        undefined_rows = np.concatenate([np.empty(0, np.int64), *self.summary.undefined.values()])
        sums = np.zeros((memberships.shape[1], 2, runner.rows.shape[1]))
        for row_start in range(0, len(memberships), runner.block_size):
            row_indices = np.arange(row_start, min(row_start + runner.block_size, len(memberships)))
            rows = self.space.transform_host_rows(
                take_host_rows(runner.rows, row_indices, runner.backend), runner.backend
            )
            row_weights = runner.weights.load_block(row_start, len(rows), np.dtype(np.float64), cpu)
            weights = memberships[row_indices].T ** m * (1 if row_weights is None else row_weights)
            is_defined = ~np.isin(row_indices, undefined_rows)
            sums += missing_values.compute_observed_sums(rows[is_defined], weights[:, is_defined], np)
        if not (has_weight := sums[:, 1].any(axis=1)).all():
            raise ValueError(
                f"column {int(np.argmin(has_weight))} of init is zero on every row that is defined and has weight"
            )
        return self.space.project_centers(sums[:, 0] / np.where(sums[:, 1] > 0, sums[:, 1], 1))

    def _relocate_empty_centers(self, centers: np.ndarray, is_empty: np.ndarray) -> np.ndarray:
        """Move each center whose weights all underflowed onto the sample point that would have its largest weight."""
        centers, is_assigned = centers.copy(), ~is_empty
        for i in np.flatnonzero(is_empty):
            min_distances = self.sample.compute_min_distances(centers[is_assigned]) if is_assigned.any() else 1.0
            with np.errstate(all="ignore"):
                ratios = np.nan_to_num(min_distances / self.sample.compute_distances(centers[[i]])[0])
            centers[i], is_assigned[i] = self.sample.points[np.argmax(ratios)], True
        return centers

    def _run_update_pass(self, clusters: Clusters) -> PassSums:
        sums = self.executor.run_update_pass(self.pass_runner, clusters)
        self.count_pass()
        return sums

    def _make_clusters(self, centers: np.ndarray, m: float) -> Clusters:
        shape_matrices = (
            np.tile(np.eye(centers.shape[1]), (len(centers), 1, 1)) if self.settings.fits_covariances else None
        )
        return Clusters(centers, m, self.noise, shape_matrices)

    def _select_best_run(self, runs: list[RunState], weights: np.ndarray) -> CandidateFit:
        run = min(runs, key=lambda run: run.sums.first_total)
        separations = compute_min_squared_separations(
            run.clusters.centers[:, : self.space.measured_count], run.clusters.shape_matrices
        )
        return CandidateFit(
            run,
            diagnose_degeneracy(
                run.clusters, run.sums, self.summary.total_weight, separations, self.sample.pass_runner, weights
            ),
        )

    def _run_on_sample(self, start: Clusters, scheme: UpdateScheme, should_stop: StopCondition | None) -> RunState:
        return run_iterations(partial(self.sample.pass_runner.run_pass, Rule.UPDATE), start, scheme, should_stop)

    def _search_start(self, start: Clusters) -> Clusters:
        """Return `start`, or the initial clusters of a further trial that reaches a lower objective on the sample."""
        sample, max_iter = self.sample, min(self.scheme.max_iter, _MAX_SEARCH_PASSES)
        scheme = replace(self.scheme, tol=_SEARCH_TOL, max_iter=max_iter, accelerate=True)
        should_stop = partial(is_collapsing, total_weight=self.summary.total_weight)

        def run_trial(centers: np.ndarray) -> RunState:
            return self._run_on_sample(replace(start, centers=centers), scheme, should_stop)

        first_run = run_trial(start.centers)
        if not has_crisp_memberships(first_run.clusters, first_run.sums, self.summary.total_weight):
            return start  # Every trial would collapse at this m.
        point_count, feature_count = sample.points.shape
        centers, _ = search_local_minima(
            sample,
            run_trial,
            lambda run: (run.sums.first_total, run.clusters.centers),
            (start.centers, first_run),
            choose_trial_count(point_count, len(start), feature_count * (16 if self.settings.fits_covariances else 1)),
            self.noise,
            self.seeds[0],
        )
        return replace(start, centers=centers)

    def fit_candidates(self, cluster_counts: Iterable[int], m: float, is_final: bool) -> dict[int, CandidateFit] | str:
        settings, sample, initial_clusters = self.settings, self.sample, {}
        should_stop = None if is_final else partial(is_collapsing, total_weight=self.summary.total_weight)
        uses_warm_start = settings.init is None and settings.tol != 0  # tol=0 requests max_iter passes from the seeds.
        trial_scheme = replace(self.scheme, tol=max(self.scheme.tol, _TRIAL_TOL))
        fits = {}
        if settings.init is not None and settings.init_type == "memberships":
            self.initial_centers = {settings.init.shape[1]: [self._compute_weighted_means(settings.init, m)]}
        for cluster_count in cluster_counts:
            starts = [self._make_clusters(centers, m) for centers in self.initial_centers[cluster_count]]
            if settings.searches_minima:
                starts = [self._search_start(starts[0])]
            if not sample.has_all_rows and settings.max_iter and (uses_warm_start or not is_final):
                runs = [self._run_on_sample(start, trial_scheme, should_stop) for start in starts]
                degeneracy = self._select_best_run(runs, sample.point_weights).degeneracy
                if degeneracy and not is_final:
                    return degeneracy
                if uses_warm_start and not degeneracy:  # A fit of the sample is a cheap, close start.
                    starts = [run.clusters for run in runs]
            initial_clusters[cluster_count] = starts
        self.max_pass_count = self.pass_count + len(initial_clusters) * settings.n_init * (settings.max_iter + 1)

        def fit_all_rows(starts: list[Clusters]) -> CandidateFit:
            runs = [run_iterations(self._run_update_pass, start, self.scheme, should_stop) for start in starts]
            return self._select_best_run(runs, sample.unexpanded_weights)

        for cluster_count, starts in initial_clusters.items():
            fits[cluster_count] = fit_all_rows(starts)
            if (degeneracy := fits[cluster_count].degeneracy) and not is_final:
                return degeneracy
        for smaller, larger in pairwise(sorted(fits)) if uses_warm_start and settings.max_iter else ():
            run = fits[smaller].run
            if fits[larger].run.sums.first_total > run.sums.first_total:
                # A further center cannot raise the objective, so this start is better than that local minimum.
                centers = sample.choose_seeds(larger, self.noise, self.seeds[0], run.clusters.centers)[0]
                start = self._make_clusters(centers, m)
                if start.shape_matrices is not None:
                    start.shape_matrices[:smaller] = run.clusters.shape_matrices
                fits[larger] = fit_all_rows([start]) if len(start) == larger else fits[larger]
        return fits

    def fit_from(self, start: Clusters) -> CandidateFit:
        return self._select_best_run(
            [run_iterations(self._run_update_pass, start, self.scheme)], self.sample.unexpanded_weights
        )

    def evaluate_run(self, run: RunState, labels: Array, output_backend: Backend) -> tuple[dict[str, float], float]:
        observed_sums, space = run.sums.observed_sums, self.space
        if (
            self.settings.max_iter
            and observed_sums is not None
            and not (is_observed := observed_sums[:, 1].any(axis=0)).all()
        ):
            position = int(np.argmin(is_observed))
            column = position if space.column_order is None else space.column_order[position]
            raise ValueError(f"column {column} of X has only missing values, so the centers have none there; remove it")
        if self.settings.init is None:
            _sort_clusters(run, space)
        separations = compute_min_squared_separations(run.clusters.centers[:, : space.measured_count])
        return compute_validity_indices(
            self.pass_runner, run.clusters, run.sums, self.summary.total_weight, separations, labels, output_backend
        )

    def get_sample_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        return self.sample.points[:, : self.space.measured_count], self.sample.point_weights

    def label_sample(self, clusters: Clusters) -> np.ndarray:
        return self.sample.pass_runner.compute_labels(clusters)

    def estimate_collapse_limit(self) -> float:
        return estimate_collapse_limit(self.sample)
