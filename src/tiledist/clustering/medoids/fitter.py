"""A fit whose centers are rows: a search on the sample's distance matrix, then passes that test a few candidates."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from tiledist_kernels.contract import Array, Axioms, Backend, PackedBlock, Rule

from ...engine.fitting import FittedMeasure
from ...runtime.devices import choose_backend
from ...runtime.memory import require_memory
from ..clusters import Clusters, PassSums
from ..degeneracy_checks import diagnose_degeneracy, has_crisp_memberships
from ..executor import PassExecutor
from ..iteration import RunState
from ..seeding import build_distinct_rows_error, find_farthest_rows
from ..selection.restarts import choose_trial_count, search_local_minima
from ..selection.selector import CandidateFit, ModelSelector
from ..settings import FitSettings
from ..validity import compute_validity_indices
from .passes import MedoidPassRunner, make_placeholder_space
from .sample import MedoidSample, choose_distinct_medoids, get_medoid_indices, replace_medoids

_BASE_SAMPLE_ROWS = 1024
_ROWS_PER_CLUSTER = 10
_CANDIDATE_COUNT = 3
"""The candidates of each cluster that a pass measures against all rows."""
_SHORTLIST_LENGTH = 16
"""The rows of largest weight in each cluster, which the sample ranks for the next pass."""
_DEFAULT_TOL = 1e-3
_MAX_COMPONENTS = 32


class MedoidFitter(ModelSelector):
    """The fits of one call to `cmeans` under a measure that has no means."""

    initial_fuzzifier = 1.5
    """On plain distances, this gives the memberships that m = 2 gives on squared ones."""
    pass_runner: MedoidPassRunner

    def __init__(self, executor: PassExecutor, fitted: FittedMeasure, settings: FitSettings) -> None:
        rows, options, max_count = executor.rows, executor.options, max(settings.cluster_counts)
        super().__init__(settings, options.progress)
        self.fitted, self.tol = fitted, _DEFAULT_TOL if settings.tol is None else settings.tol
        self.dtype = fitted.get_kernel_spec(rows.dtype, rows.dtype, options.dtype)[1]
        self.noise = np.inf if settings.noise is None else settings.noise
        space = make_placeholder_space()
        self.pass_runner = runner = MedoidPassRunner(
            executor.backend, space, fitted, rows, executor.weights, max_count, options
        )
        values, scale = executor.weights
        row_weights = np.ones(len(rows)) if values is None else values.astype(np.float64) * scale
        row_weights[runner.undefined_rows] = 0
        self.validate_row_count(usable_count := int(np.count_nonzero(row_weights)), len(rows))
        runner.warn_of_undefined_rows("they are left out, and get the label -1")
        sampling_seed, *self.seeds = np.random.SeedSequence(settings.seed).spawn(1 + settings.n_init)
        sample_size = min(max(_BASE_SAMPLE_ROWS, _ROWS_PER_CLUSTER * max_count), usable_count)
        advice = "ask for fewer clusters"
        require_memory(
            choose_backend("cpu"), 16 * sample_size**2, f"the distances of {sample_size:,} sampled rows", advice
        )
        self._row_weights, self._options, self.total_weight = row_weights, options, float(row_weights.sum())
        sampled = np.sort(np.random.default_rng(sampling_seed).choice(np.flatnonzero(row_weights), sample_size, False))
        self.has_all_rows = sample_size == usable_count
        if settings.init_type == "rows":
            assert settings.init is not None
            if len(undefined := np.intersect1d(settings.init, runner.undefined_rows)):
                raise ValueError(f"init names row {undefined[0]}, on which {fitted.measure.name} is undefined")
            self._load_sample(sampled, settings.init)
        else:
            self._load_sample(sampled, np.empty(0, np.int64))
            self._add_distant_rows(sampled, max_count)

    def _load_sample(self, sampled: np.ndarray, extra: np.ndarray) -> None:
        """Measure the rows `extra` and `sampled` against each other. The latter also stand for all other rows."""
        runner, sampled = self.pass_runner, np.setdiff1d(sampled, extra)
        row_indices = np.concatenate([extra, sampled])
        rows, weights = runner.take_rows(row_indices), self._row_weights[row_indices]
        runner.space = replace(runner.space, max_distance=-1.0)  # This marks the undefined pairs.
        matrix = runner.measure_rows(rows, rows)
        runner.space = replace(runner.space, max_distance=max(float(matrix.max()), 0))
        matrix[matrix < 0] = runner.space.max_distance
        unexpanded_weights = weights.copy()
        if len(sampled) and not self.has_all_rows:
            weights[len(extra) :] *= (
                max(self.total_weight - weights[: len(extra)].sum(), 0) / weights[len(extra) :].sum()
            )
        self.sample = MedoidSample(matrix, weights, max(self.settings.cluster_counts), self._options)
        self._unexpanded_weights = np.bincount(self.sample.point_indices, unexpanded_weights)
        self._row_indices = row_indices[self.sample.distinct_indices]
        self._sample_rows = runner.take_rows(self._row_indices) if len(self._row_indices) < len(rows) else rows

    def _add_distant_rows(self, sampled: np.ndarray, cluster_count: int) -> None:
        """Extend the sample until it has `cluster_count` seeds and misses no small, distant cluster."""
        extra, is_searched = np.empty(0, np.int64), self.has_all_rows
        while True:
            seeds, min_distances = self.sample.choose_seeds(cluster_count, self.noise, self.seeds[0])
            lacks_seeds, distant = len(seeds) < cluster_count, extra
            if not self.has_all_rows and (lacks_seeds or not is_searched):
                threshold = float(min_distances.max() * self._row_weights[self._row_indices].max()) * (not lacks_seeds)
                clusters = self._to_row_clusters(self._make_clusters(seeds, 2.0))
                distant, potential = find_farthest_rows(self.pass_runner, clusters, threshold, _BASE_SAMPLE_ROWS // 4)
                if not lacks_seeds and potential < 0.2 * (min_distances @ self.sample.point_weights) / cluster_count:
                    return
            if not len(np.setdiff1d(distant, extra)):
                if lacks_seeds:
                    raise build_distinct_rows_error(cluster_count, len(seeds), "row")
                return
            extra, is_searched = np.union1d(extra, distant), not lacks_seeds
            self._load_sample(sampled, extra)

    def _make_clusters(self, points: np.ndarray, m: float) -> Clusters:
        return Clusters(points[:, None].astype(np.float64), m, self.noise)

    def _to_row_clusters(self, clusters: Clusters) -> Clusters:
        """Convert medoids from points of the sample to rows of the input."""
        row_indices = self._row_indices[get_medoid_indices(clusters)]
        return replace_medoids(clusters, row_indices, self.pass_runner.take_rows(row_indices))

    def _choose_starts(self, cluster_count: int, m: float) -> list[np.ndarray]:
        settings, sample = self.settings, self.sample
        if settings.init is None:
            starts = [sample.choose_seeds(cluster_count, self.noise, seed)[0] for seed in self.seeds]
            return [start for start in starts if len(start) == cluster_count]
        if settings.init_type == "rows":
            points = sample.point_indices[:cluster_count]
        else:
            costs = sample.compute_costs(settings.init[self._row_indices].T ** m * sample.point_weights)
            candidates = np.broadcast_to(np.arange(costs.shape[1]), costs.shape)
            points = choose_distinct_medoids(costs, candidates, np.full(cluster_count, -1))
        if len(set(points)) < cluster_count:
            raise ValueError(f"init gives only {len(set(points))} distinct medoids, but n_clusters={cluster_count}")
        return [points]

    def _fit_sample(self, cluster_count: int, m: float, previous: RunState | None) -> RunState:
        """Return the best run on the sample. `previous` is that of a smaller cluster count."""
        settings, sample = self.settings, self.sample

        def run_trial(points: np.ndarray) -> RunState:
            return sample.fit_medoids(self._make_clusters(points, m), settings.max_iter)

        def get_result(run: RunState) -> tuple[float, np.ndarray]:
            return run.sums.first_total, get_medoid_indices(run.clusters)

        starts = self._choose_starts(cluster_count, m)
        if previous is not None and settings.max_iter:  # From this start, the objective falls as the count rises.
            starts.append(sample.choose_seeds(cluster_count, self.noise, self.seeds[0], get_result(previous)[1])[0])
        best = min(
            ((start, run_trial(start)) for start in starts if len(start) == cluster_count),
            key=lambda trial: trial[1].sums.first_total,
        )
        if settings.searches_minima and has_crisp_memberships(best[1].clusters, best[1].sums, self.total_weight):
            # The products with the matrix run at several times the rate of a pass.
            trial_count = choose_trial_count(len(sample.matrix), cluster_count, len(sample.matrix) // 2)
            best = search_local_minima(sample, run_trial, get_result, best, trial_count, self.noise, self.seeds[0])
        return best[1]

    def _rank_candidates(self, clusters: Clusters, shortlists: np.ndarray | None) -> np.ndarray:
        """Return each cluster's medoid, followed by the row indices that the sample ranks best in its place."""
        runner, current = self.pass_runner, get_medoid_indices(clusters)
        weights = self._view_sample(clusters).compute_cluster_values(Rule.UPDATE, clusters)
        if shortlists is None:
            costs = self.sample.compute_costs(weights)
            shortlists = np.broadcast_to(self._row_indices, costs.shape)
        else:
            distances = runner.measure_rows(self._sample_rows, runner.take_rows(shortlists.ravel()))
            costs = np.einsum("ipk,ik->ip", distances.reshape(*shortlists.shape, -1), weights)
        ranks = np.where(np.isin(shortlists, current), np.inf, costs).argsort(axis=1, kind="stable")
        return np.column_stack([current, np.take_along_axis(shortlists, ranks[:, :_CANDIDATE_COUNT], 1)])

    def _run_candidate_pass(
        self, clusters: Clusters, candidates: np.ndarray
    ) -> tuple[PassSums, np.ndarray, np.ndarray]:
        """Return the sums of an update pass, the cost of each of `candidates`, and each cluster's heaviest rows."""
        runner, block_results = self.pass_runner, {}
        candidate_rows = runner.take_rows(candidates[:, 1:].ravel())

        def measure_candidates(block: PackedBlock, values: Array) -> None:
            weights = runner.backend.to_host(values)
            distances = runner.measure_block(block, candidate_rows).reshape(len(clusters), -1, block.size)
            top = np.argpartition(weights, max(block.size - _SHORTLIST_LENGTH, 0), axis=1)[:, -_SHORTLIST_LENGTH:]
            costs = np.einsum("ipk,ik->ip", distances, weights)
            block_results[block.row_start] = costs, block.row_start + top, np.take_along_axis(weights, top, 1)

        sums = runner.run_pass(Rule.UPDATE, clusters, on_cluster_values=measure_candidates)
        self.count_pass()
        costs, top_rows, top_weights = zip(*(block_results[start] for start in sorted(block_results)), strict=True)
        ranks = np.argsort(-np.hstack(top_weights), axis=1, kind="stable")[:, :_SHORTLIST_LENGTH]
        shortlists = np.take_along_axis(np.hstack(top_rows), ranks, 1)
        shortlists = np.where(self._row_weights[shortlists] > 0, shortlists, candidates[:, :1])
        return sums, np.column_stack([sums.mean_squares * sums.masses, sum(costs)]), shortlists

    def _refine_medoids(self, clusters: Clusters) -> RunState:
        """Run passes until no candidate lowers the objective by more than `tol` times its cluster's share."""
        history: list[float] = []
        shortlists = None
        while True:
            candidates, is_first = self._rank_candidates(clusters, shortlists), shortlists is None
            sums, costs, shortlists = self._run_candidate_pass(clusters, candidates)
            history.append(sums.first_total)
            costs[:, 0] *= 1 - max(self.tol, 1e-12)
            chosen = choose_distinct_medoids(costs, candidates, candidates[:, 0])
            is_converged = np.array_equal(chosen, candidates[:, 0])
            if (is_converged and not is_first) or len(history) >= self.settings.max_iter:
                return RunState(clusters, sums, history[: self.settings.max_iter], 0.0 if is_converged else np.inf)
            clusters = replace_medoids(clusters, chosen, self.pass_runner.take_rows(chosen))

    def _view_sample(self, clusters: Clusters) -> MedoidSample:
        """Return the sample as a pass runner for the medoids of `clusters`, which may be any rows."""
        return self.sample.with_distances(self.pass_runner.measure_rows(self._sample_rows, clusters.medoid_rows))

    def _compute_separations(self, clusters: Clusters) -> np.ndarray:
        distances = self.pass_runner.measure_rows(clusters.medoid_rows, clusters.medoid_rows)
        np.fill_diagonal(distances, np.inf)
        return distances.min(axis=1)

    def _diagnose(self, run: RunState, weights: np.ndarray) -> CandidateFit:
        separations, sample = self._compute_separations(run.clusters), self._view_sample(run.clusters)
        return CandidateFit(
            run, diagnose_degeneracy(run.clusters, run.sums, self.total_weight, separations, sample, weights)
        )

    def fit_candidates(self, cluster_counts: Iterable[int], m: float, is_final: bool) -> dict[int, CandidateFit] | str:
        fits: dict[int, CandidateFit] = {}
        run = None
        for cluster_count in sorted(cluster_counts):
            run = self._fit_sample(cluster_count, m, run)
            fit = self._diagnose(replace(run, clusters=self._to_row_clusters(run.clusters)), self.sample.point_weights)
            if fit.degeneracy and not is_final:
                return fit.degeneracy
            fits[cluster_count] = fit
        if self.has_all_rows:
            return fits
        self.max_pass_count = self.pass_count + len(fits) * (self.settings.max_iter + 1)
        fits = {cluster_count: self.fit_from(fit.run.clusters) for cluster_count, fit in fits.items()}
        return fits if is_final else next((fit.degeneracy for fit in fits.values() if fit.degeneracy), fits)

    def fit_from(self, start: Clusters) -> CandidateFit:
        if not self.has_all_rows:
            return self._diagnose(self._refine_medoids(start), self._unexpanded_weights)
        points = (self._row_indices == get_medoid_indices(start)[:, None]).argmax(axis=1)
        run = self.sample.fit_medoids(replace_medoids(start, points), self.settings.max_iter)
        return self._diagnose(replace(run, clusters=self._to_row_clusters(run.clusters)), self._unexpanded_weights)

    def evaluate_run(self, run: RunState, labels: Array, output_backend: Backend) -> tuple[dict[str, float], float]:
        if self.settings.init is None:
            run.reorder_clusters(np.argsort(get_medoid_indices(run.clusters)))
        separations = self._compute_separations(run.clusters)
        return compute_validity_indices(
            self.pass_runner, run.clusters, run.sums, self.total_weight, separations, labels, output_backend
        )

    @cached_property
    def _coordinates(self) -> np.ndarray:
        component_count = min(max(self.settings.cluster_counts) + 4, _MAX_COMPONENTS)
        return self.sample.embed_points(component_count, is_metric=Axioms.METRIC in self.fitted.measure.axioms)

    def get_sample_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        return self._coordinates, self.sample.point_weights

    def label_sample(self, clusters: Clusters) -> np.ndarray:
        return self._view_sample(clusters).compute_labels(clusters)
