"""The selection of m and of the cluster count among fits, whatever their centers are, and the warnings about it."""

import abc
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, Backend

from ...runtime.diagnostics import warn
from ...runtime.options import ProgressOption
from ...runtime.progress import Report, report_progress
from ..clusters import Clusters
from ..degeneracy_checks import reduce_fuzzifier
from ..iteration import RunState
from ..passes import PassRunner
from ..settings import FitSettings
from ..validity import select_cluster_count
from ..variants import possibilistic
from .bic import MixtureScorer
from .structure import detect_structure

_MAX_REFITS = 4
_MIN_CRISPNESS = 0.5
"""The modified partition coefficient that a fit needs to be selected among several m."""


@dataclass(frozen=True)
class CandidateFit:
    """The best run for one cluster count, and why it is degenerate, or None."""

    run: RunState
    degeneracy: str | None


@dataclass(frozen=True)
class ModelSelection:
    """The selected cluster count, and the fits at one m with their criteria, by cluster count."""

    cluster_count: int
    fits: dict[int, CandidateFit]
    indices: dict[int, dict[str, float]]
    noise_fraction: float
    best: CandidateFit
    """The fit of `cluster_count` or, if the fit is possibilistic, its continuation."""
    validity: dict[str, float]
    """The validity indices of `best`."""
    has_structure: bool | None = None
    m_selection: dict[float, dict[str, float]] = field(default_factory=dict)
    """If several m were given, the row of each one's selected fit, with `n_clusters`."""

    def build_row(self, cluster_count: int, to_user_units: Callable[[float], float]) -> dict[str, float]:
        """Return the objective, the degeneracy and the criteria of the fit of `cluster_count`."""
        fit = self.fits[cluster_count]
        objective = to_user_units(fit.run.sums.first_total)
        return {"objective": objective, "degenerate": bool(fit.degeneracy), **self.indices[cluster_count]}


class ModelSelector(abc.ABC):
    """One call to `cmeans`. A subclass fits candidates, and this class selects among them."""

    initial_fuzzifier = 2.0
    """The first m that "auto" tries."""
    pass_runner: PassRunner
    dtype: np.dtype[np.floating]
    """The dtype of the results."""
    tol: float

    def __init__(self, settings: FitSettings, progress: ProgressOption) -> None:
        self.settings, self._progress = settings, progress
        self._report: Report | None = None
        self.pass_count = self.max_pass_count = 0

    @abc.abstractmethod
    def fit_candidates(self, cluster_counts: Iterable[int], m: float, is_final: bool) -> dict[int, CandidateFit] | str:
        """Return a fit for each cluster count or, unless `is_final`, the description of the first degeneracy."""

    @abc.abstractmethod
    def fit_from(self, start: Clusters) -> CandidateFit:
        """Return the fit of all rows from the clusters `start`."""

    @abc.abstractmethod
    def evaluate_run(self, run: RunState, labels: Array, output_backend: Backend) -> tuple[dict[str, float], float]:
        """Number the clusters of `run`, and fill `labels`. Return the validity indices and the fraction of noise."""

    @abc.abstractmethod
    def get_sample_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct points of the sample in Euclidean coordinates, and their weights."""

    @abc.abstractmethod
    def label_sample(self, clusters: Clusters) -> np.ndarray:
        """Return the label of each point of the sample."""

    def estimate_collapse_limit(self) -> float:
        """Return the m above which all centers coincide, or infinity if it is unknown."""
        return math.inf

    def validate_row_count(self, usable_count: int, row_count: int) -> None:
        """Raise if there are fewer usable rows than the fit needs."""
        settings, max_cluster_count = self.settings, max(self.settings.cluster_counts)
        if usable_count < (max_cluster_count if settings.max_iter or settings.init is None else 1):
            qualifier = "" if usable_count == row_count else " that are defined and have weight"
            raise ValueError(
                f"n_clusters={max_cluster_count}, but X has only {usable_count} rows{qualifier}; ask for fewer clusters"
            )

    def to_user_units(self, objective: Any) -> Any:
        """Convert values of the objective from working coordinates and scaled weights."""
        with np.errstate(over="ignore"):
            return self.pass_runner.space.to_objective_units(objective) / self.pass_runner.weights.scale

    def count_pass(self) -> None:
        """Report the progress of one more pass over all rows."""
        self.pass_count += 1
        if self._report is not None and self.pass_count < self.max_pass_count:
            self._report(self.pass_count, self.max_pass_count)

    @cached_property
    def _scorer(self) -> MixtureScorer:
        return MixtureScorer(*self.get_sample_coordinates())

    def _detect_structure(self, clusters: Clusters) -> bool | None:
        if not (self.settings.max_iter and self.tol) or len(clusters) == 1:  # The passes were a fixed number.
            return None
        labels, is_on_sphere = self.label_sample(clusters), self.pass_runner.space.normalizes_rows
        return detect_structure(*self.get_sample_coordinates(), labels, is_on_sphere=is_on_sphere)

    def _select_candidate(
        self, fits: dict[int, CandidateFit] | str, labels: Array, output_backend: Backend
    ) -> ModelSelection:
        """Select the best of `fits` by the criterion `select_by`, and write its labels to `labels`."""
        assert not isinstance(fits, str)
        settings, indices, noise_fractions = self.settings, {}, {}
        for cluster_count in settings.cluster_counts:
            run = fits[cluster_count].run
            indices[cluster_count], noise_fractions[cluster_count] = self.evaluate_run(run, labels, output_backend)
            if len(fits) > 1:
                indices[cluster_count]["bic"] = self._scorer.compute_bic(self.label_sample(run.clusters))
        rows = {count: row | {"degenerate": bool(fits[count].degeneracy)} for count, row in indices.items()}
        cluster_count = select_cluster_count(rows, settings.select_by)
        if cluster_count != settings.cluster_counts[-1]:
            self.pass_runner.assign_labels(fits[cluster_count].run.clusters, labels, output_backend)
        validity = {name: value for name, value in indices[cluster_count].items() if name != "bic"}
        return ModelSelection(
            cluster_count, fits, indices, noise_fractions[cluster_count], fits[cluster_count], validity
        )

    def _compare_fuzzifiers(self, labels: Array, output_backend: Backend) -> ModelSelection:
        """Fit at each given m, and select the largest whose fit is crisp and not degenerate, or else the smallest."""
        settings = self.settings
        selections = {
            m: self._select_candidate(
                self.fit_candidates(settings.cluster_counts, m, is_final=True), labels, output_backend
            )
            for m in settings.fuzzifiers
        }
        if len(selections) == 1:
            return selections[settings.fuzzifiers[0]]
        crispness = {m: selection.validity["modified_partition_coefficient"] for m, selection in selections.items()}
        is_acceptable = {m: crispness[m] >= _MIN_CRISPNESS and not selections[m].best.degeneracy for m in selections}
        selected_m = next(filter(is_acceptable.get, selections), settings.fuzzifiers[-1])
        self.pass_runner.assign_labels(selections[selected_m].best.run.clusters, labels, output_backend)
        rows = {
            m: {
                "n_clusters": selection.cluster_count,
                **selection.build_row(selection.cluster_count, self.to_user_units),
            }
            for m, selection in reversed(selections.items())
        }
        return replace(selections[selected_m], m_selection=rows)

    def _add_typicalities(self, selection: ModelSelection, labels: Array, output_backend: Backend) -> ModelSelection:
        """Continue the selected fit by the possibilistic-fuzzy method."""
        run = selection.best.run
        self.max_pass_count = self.pass_count + self.settings.max_iter + 1
        fit = self.fit_from(replace(run.clusters, typicality_scales=possibilistic.estimate_scales(run.sums)))
        validity, noise_fraction = self.evaluate_run(fit.run, labels, output_backend)
        return replace(selection, best=fit, validity=validity, noise_fraction=noise_fraction)

    def _search_fuzzifier(self, labels: Array, output_backend: Backend) -> tuple[ModelSelection, dict[float, str]]:
        """Reduce m while a fit is degenerate. Return the selection, and the degeneracy at each larger m."""
        m, collapse_limit = self.initial_fuzzifier, math.inf
        cluster_counts = self.settings.cluster_counts[::-1]  # The largest is the likeliest to be degenerate.
        max_refits = _MAX_REFITS if self.settings.max_iter else 0
        degeneracies: dict[float, str] = {}
        while isinstance(fits := self.fit_candidates(cluster_counts, m, len(degeneracies) == max_refits), str):
            collapse_limit = collapse_limit if degeneracies else self.estimate_collapse_limit()
            degeneracies[m], m = fits, reduce_fuzzifier(m, collapse_limit)
        selection = self._select_candidate(fits, labels, output_backend)
        # Surplus centers coincide at almost any m, which must not lower the m of the selected cluster count.
        for larger_m in degeneracies if len(cluster_counts) > 1 else ():
            if not isinstance(self.fit_candidates([selection.cluster_count], larger_m, is_final=False), str):
                fits = self.fit_candidates(cluster_counts, larger_m, is_final=True)
                alternative = self._select_candidate(fits, labels, output_backend)
                if alternative.cluster_count == selection.cluster_count:
                    return alternative, {m: degeneracy for m, degeneracy in degeneracies.items() if m > larger_m}
                self.pass_runner.assign_labels(selection.best.run.clusters, labels, output_backend)
                break
        return selection, degeneracies

    def fit(self, labels: Array, output_backend: Backend) -> ModelSelection:
        """Fit every cluster count at one m, select one, and fill `labels`, an array of `output_backend`."""
        with report_progress(self._progress, "passes at most") as self._report:
            degeneracies: dict[float, str] = {}
            if self.settings.fuzzifiers:
                selection = self._compare_fuzzifiers(labels, output_backend)
            else:
                selection, degeneracies = self._search_fuzzifier(labels, output_backend)
            if self.settings.is_possibilistic:
                selection = self._add_typicalities(selection, labels, output_backend)
            if self._report is not None:
                self._report(self.pass_count, self.pass_count)
        selection = replace(selection, has_structure=self._detect_structure(selection.best.run.clusters))
        if self.settings.max_iter:
            self._warn_of_problems(selection, degeneracies.get(self.initial_fuzzifier))
        return selection

    def _warn_of_problems(self, selection: ModelSelection, initial_degeneracy: str | None) -> None:
        """Warn if the fit is degenerate, needed a lower m, did not converge, is mostly noise or has no structure."""
        settings, fit, messages = self.settings, selection.best, []
        m, movement = fit.run.clusters.m, fit.run.movement
        if fit.degeneracy and settings.fuzzifiers:
            advice = f"try m={reduce_fuzzifier(min(m, 3), self.estimate_collapse_limit()):.6g}, or m='auto'"
            messages.append(f"the fit at m={m:.6g} is degenerate: {fit.degeneracy}; {advice}")
        elif fit.degeneracy:
            messages.append(
                f"the fit is degenerate even at m={m:.6g}: {fit.degeneracy}; "
                "ask for fewer clusters, or change the initialization"
            )
        elif initial_degeneracy:
            messages.append(f"m was lowered to {m:.6g}, because at m={self.initial_fuzzifier:g}, {initial_degeneracy}")
        if self.tol and movement > self.tol:
            change = f"a center still moves by {movement:.2g} of its cluster's radius, and tol is {self.tol:g}"
            change = change if fit.run.clusters.medoid_rows is None else "a medoid still changes"
            messages.append(f"c-means did not converge in {settings.max_iter} passes: {change}; raise max_iter or tol")
        if settings.noise is not None and selection.noise_fraction > 0.5:
            messages.append(
                f"{selection.noise_fraction:.0%} of the rows are noise at the distance {settings.noise:g}; raise noise"
            )
        if selection.has_structure is False:  # The other problems are then its symptoms, and share its warning.
            finding = (
                f"the fit has no structure: its {selection.cluster_count} clusters are separated no better than those "
                "of unimodal noise with the same spread, so the labels may be arbitrary"
            )
            messages = [". Also, ".join([finding, *messages])]
        for message in messages:
            warn(message)
