"""Comparison of several measures on the same rows."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..catalog import find_measure
from ..inputs.labels import align_parameters
from ..pairwise import cdist
from ..runtime.options import validate_integer
from ..search.calls import knn
from .candidates import (
    compute_relative_deviation,
    fit_arguments,
    parse_candidates,
    sample_row_indices,
    validate_option_names,
)
from .profiles import Profile, take_sample
from .recommendation import Scores, choose_default_measures, recommend_measure
from .reports import Report, format_sample_size

_MAX_PROBES = 500
"""The number of rows measured against all others, with and without noise. Fewer rows get several noise draws each."""
_MAX_NEIGHBORS = 100


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Report):
    """The result of `compare`. The arrays have a value for each of the `measures`."""

    measures: list[str]
    movement: np.ndarray
    """The median relative deviation, under noise, of the distances to a row's neighbors."""
    survival: np.ndarray
    """The fraction of a noisy row's neighbors that were its neighbors before."""
    agreement: np.ndarray
    """The fraction of neighbors that it has in common with each other measure, on average."""
    contrast: np.ndarray
    """The median of (farthest - nearest) / (farthest + nearest)."""
    accuracy: np.ndarray | None
    """The fraction of the rows whose neighbors' vote is their own label."""
    overlap: np.ndarray
    """The fraction of neighbors that each two measures have in common."""
    recommended: str
    params: dict[str, Any]
    """The keywords that choose the recommended measure, as in `knn(X, k=5, **params)`."""
    reasons: list[str]
    alternatives: list[str]
    setting: str
    """The rows, the neighbors and the noise, in words."""

    def table(self) -> dict[str, Any]:
        scores = {name: getattr(self, name) for name in Scores._fields}
        return {"measure": self.measures} | {name: values for name, values in scores.items() if values is not None}

    def _get_column_formats(self) -> Mapping[str, str]:
        return {"movement": ".2%", "survival": ".1%", "agreement": ".1%", "contrast": ".2f", "accuracy": ".1%"}

    def _format_header(self) -> Sequence[str]:
        return textwrap.wrap(self.setting, 100)

    def _format_footer(self) -> Sequence[str]:
        def format_bullets(lines: list[str]) -> list[str]:
            return [textwrap.fill(line, 100, initial_indent="- ", subsequent_indent="  ") for line in lines]

        alternatives = [*format_bullets(self.alternatives), ""] if self.alternatives else []
        return [*alternatives, f"Recommended: {self.recommended}", *format_bullets(self.reasons)]


class _Trial(NamedTuple):
    neighbors: np.ndarray
    movement: float
    survival: float
    contrast: float


def _compute_nan_median(values: np.ndarray) -> float:
    defined = values[values == values]
    return float(np.median(defined)) if defined.size else np.nan


def _run_trial(
    rows: np.ndarray, probes: np.ndarray, noisy_rows: np.ndarray, k: int, arguments: dict[str, Any]
) -> _Trial:
    neighbors = knn(rows, k=k, **arguments).indices
    before, after = np.split(cdist(np.vstack([rows[probes], noisy_rows]), rows, **arguments), 2)
    probe_indices = np.arange(len(probes))[:, None]
    before[probe_indices[:, 0], probes] = after[probe_indices[:, 0], probes] = np.nan
    old_neighbors, new_neighbors = neighbors[probes], np.argpartition(after, k - 1, axis=1)[:, :k]
    neighbor_distances = np.where(old_neighbors >= 0, before[probe_indices, old_neighbors], np.nan)
    # A row that tied with the k-th neighbor counts as a neighbor, regardless of its index.
    survival = (before[probe_indices, new_neighbors] <= neighbor_distances[:, -1:]).mean()
    contrast = compute_relative_deviation(neighbor_distances[:, 0], np.fmax.reduce(before, axis=1))
    return _Trial(
        neighbors,
        _compute_nan_median(compute_relative_deviation(neighbor_distances, after[probe_indices, old_neighbors])),
        float(survival),
        _compute_nan_median(contrast),
    )


def _compute_accuracy(neighbors: np.ndarray, classes: np.ndarray) -> float:
    """Return the accuracy of the neighbors' vote on the labeled rows. A tie goes to the class of the nearer row."""
    votes = np.where(neighbors >= 0, classes[neighbors], -1)
    vote_counts = np.where(votes >= 0, (votes[:, :, None] == votes[:, None]).sum(axis=2), 0)
    return float((votes[np.arange(len(votes)), vote_counts.argmax(axis=1)] == classes)[classes >= 0].mean())


def _compute_overlap(a: np.ndarray, b: np.ndarray) -> float:
    return float(((a[:, :, None] == b[:, None]).any(axis=2) & (a >= 0)).mean())


def compare(
    X: Any,
    metrics: Any = None,
    *,
    labels: Any = None,
    columns: Sequence[Any] | None = None,
    k: int = 5,
    noise: float = 0.05,
    sample: int | None = 2000,
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Try several measures on the rows, and recommend one.

    Parameters
    ----------
    X : array-like of shape (n, d), `Bits` or a sparse matrix
        Rows with a NaN or infinite value are left out, with a warning.
    metrics : list or mapping, optional
        As for `sensitivity`. By default, up to ten that suit the data, some of them with `scale="standard"`.
    labels : array-like of shape (n,), optional
        Each row's class, for the leave-one-out accuracy of its neighbors' vote. None, NaN and "" are no label.
    columns : list, optional
        The columns' names, for the reasons; by default, those of a table.
    k : int
        Neighbors for each row: up to 100, and no more than half of the other rows are used.
    noise : float
        Its standard deviation, as a fraction of each column's.
    sample, seed : int
        More rows than `sample` are sampled, and fewer if they are very long; None takes them all.
    **options
        `device`, `threads`, `memory` and `progress`, as for `cdist`.

    Returns
    -------
    Comparison
        The scores, the `recommended` measure, its `params` and the `reasons`.

    Examples
    --------
    >>> rows = np.random.default_rng(0).normal(size=(60, 3)) * [1, 1, 500]
    >>> compare(rows, ["euclidean", "euclidean scale=standard"]).params
    {'metric': 'euclidean', 'scale': 'standard'}
    """
    validate_option_names("compare", options)
    if validate_integer("k", k) > _MAX_NEIGHBORS:
        raise ValueError(f"k must be at most {_MAX_NEIGHBORS}, not {k}")
    if not 0 < noise <= 1:
        raise ValueError(f"noise is a fraction of each column's spread, above 0 and at most 1, not {noise}")
    requested, rng = None if metrics is None else parse_candidates(metrics), np.random.default_rng(seed)
    row_sample = take_sample(X, labels, columns, sample, rng)
    rows, classes, profile = row_sample.rows, row_sample.classes, Profile.from_sample(row_sample)
    candidates, k = requested or parse_candidates(choose_default_measures(profile)), min(k, (len(rows) - 1) // 2)
    probes = sample_row_indices(len(rows), _MAX_PROBES, rng)
    probes = np.tile(probes, max(min(_MAX_PROBES // len(probes), 2**20 // rows.size), 1))
    noisy_rows, options = profile.add_noise(rows[probes], noise, rng), options | {"dtype": np.float64}
    aligned = [
        (candidate.metric, align_parameters(find_measure(candidate.metric), candidate.params, X))
        for candidate in candidates
    ]
    trials = [
        _run_trial(rows, probes, noisy_rows, k, fit_arguments(metric, params, rows, options))
        for metric, params in aligned
    ]

    neighbor_lists, movement, survival, contrast = map(np.array, zip(*trials, strict=True))
    overlap = np.array([[_compute_overlap(a, b) for b in neighbor_lists] for a in neighbor_lists])
    agreement = (
        (overlap.sum(axis=1) - overlap.diagonal()) / (len(neighbor_lists) - 1)
        if len(neighbor_lists) > 1
        else overlap[0]
    )
    accuracy = (
        None if classes is None else np.array([_compute_accuracy(neighbors, classes) for neighbors in neighbor_lists])
    )
    scores = Scores(movement, survival, agreement, contrast, accuracy)
    labeled_count = 0 if classes is None else int((classes >= 0).sum())
    choice, reasons, alternatives = recommend_measure(profile, candidates, scores, labeled_count)
    sample_text = format_sample_size(row_sample.sampled_count, row_sample.row_count)
    if dropped_count := row_sample.sampled_count - len(rows):
        sample_text += f" but {dropped_count:,} with missing values"
    setting = f"On {sample_text}, with {k} neighbor{'s' * (k > 1)} each. The noise {profile.describe_noise(noise)}."
    names = [candidate.label for candidate in candidates]
    return Comparison(
        names, *scores, overlap, names[choice], candidates[choice].arguments, reasons, alternatives, setting
    )
