"""The recommendation of a comparison. The data profile ranks the measures, and the scores can override the ranking."""

import math
from typing import NamedTuple

import numpy as np

from tiledist_kernels.contract import Scaling

from ..catalog import find_measure
from .candidates import DEFAULT_METRICS, Candidate
from .profiles import Profile

_MAX_SURVIVAL_DROP = 0.15
"""A measure is rejected if its survival is this much below the highest survival of a suitable measure."""
_MIN_CONTRAST = 0.1
_SQUARED_METRICS = ("sqeuclidean", "half_sqeuclidean", "cosine", "correlation", "spearman", "kl_divergence")
"""These have twice the movement of their square roots, which have the same neighbors."""
_MINKOWSKI_METRICS = ("euclidean", "cityblock", "minkowski", "chebyshev")


class Scores(NamedTuple):
    """One value for each measure."""

    movement: np.ndarray
    survival: np.ndarray
    agreement: np.ndarray
    contrast: np.ndarray
    accuracy: np.ndarray | None


def choose_default_measures(profile: Profile) -> list[str]:
    """Return the measures that are relevant to data with `profile`, and are defined on all of its rows."""
    angular = [] if profile.has_empty_row or len(profile.spreads) < 2 else ["cosine"]
    if profile.is_binary:
        return ["jaccard", "hamming", *angular, "yule"]
    distributional = ["hellinger"] if angular and profile.is_non_negative else []
    return [*DEFAULT_METRICS, *angular, *distributional, "euclidean scale=standard", "cityblock scale=standard"]


def _is_scaled(candidate: Candidate) -> bool:
    measure = find_measure(candidate.metric)
    return "scale" in candidate.params or (measure.scaling is Scaling.UNAFFECTED and measure.fit is not None)


def _rank_suitable_candidates(profile: Profile, candidates: list[Candidate]) -> tuple[list[int], str]:
    """Return the indices of the candidates that suit `profile`, best first, and the reason."""

    def find_candidates(*names: str, scaled: bool = False) -> list[int]:
        return [i for name in names for i, c in enumerate(candidates) if c.metric == name and _is_scaled(c) == scaled]

    standardized = find_candidates(*_MINKOWSKI_METRICS, "seuclidean", "mahalanobis", scaled=True)
    if profile.is_binary and profile.zero_fraction > 0.5:
        reason = (
            f"The values are bits, {profile.zero_fraction:.0%} of them 0: shared absences should not make rows alike."
        )
        return find_candidates("jaccard", "dice", "cosine"), reason
    if profile.is_binary:
        reason = "The values are bits, and 0 is no more common than 1: both can count alike."
        return find_candidates("hamming", "jaccard"), reason
    if profile.is_abundance:
        reason = (
            f"No value is negative and {profile.zero_fraction:.0%} are 0, as in counts: "
            "that calls for a relative measure."
        )
        return find_candidates("braycurtis", "weighted_jaccard", "hellinger", "cosine"), reason
    if profile.has_dominant_column:
        reason = (
            f"Column {profile.max_spread_column} has {profile.max_variance_fraction:.1%} of the variance, and "
            f"{profile.max_spread_ratio:,.0f} times the spread of the median column: unscaled, "
            "its unit decides the neighbors."
        )
        return standardized + find_candidates("canberra"), reason
    if profile.has_wide_dynamic_range:
        reason = (
            f"A typical column spans a factor of {profile.dynamic_range:,.0f}: only a relative measure tells apart its "
            "values near zero."
        )
        return find_candidates("canberra", "braycurtis"), reason
    reason = "The columns have comparable spreads and few values near zero, so plain differences serve."
    return find_candidates(*_MINKOWSKI_METRICS) + standardized, reason


def recommend_measure(
    profile: Profile, candidates: list[Candidate], scores: Scores, labeled_count: int
) -> tuple[int, list[str], list[str]]:
    """Return the index of the recommended candidate, the reasons, and the alternatives for other goals."""
    labels, survival = [candidate.label for candidate in candidates], np.nan_to_num(scores.survival)
    suitable, reason = _rank_suitable_candidates(profile, candidates)
    reasons = [reason] if suitable else [f"{reason} None of the measures compared is of that kind."]
    if scores.accuracy is not None:
        accuracy, best = scores.accuracy, int(scores.accuracy.argmax())
        standard_error = math.sqrt(accuracy[best] * (1 - accuracy[best]) / labeled_count)
        choice = next((i for i in suitable if accuracy[i] >= accuracy[best] - standard_error), best)
        accuracy_text = f"Its accuracy is {accuracy[choice]:.1%}, "
        if accuracy[choice] == accuracy[best]:
            accuracy_text += "the best of all."
        else:
            accuracy_text += f"within one standard error of the best ({accuracy[best]:.1%}, by {labels[best]})."
        if suitable and choice not in suitable:
            default_choice = suitable[0]
            reasons = [
                f"The labels overrule {labels[default_choice]}, which suits such data "
                f"but reaches {accuracy[default_choice]:.1%}."
            ]
        reasons.append(accuracy_text)
    else:
        eligible = suitable or sorted(range(len(labels)), key=lambda i: -survival[i])
        choice = next(i for i in eligible if survival[i] >= survival[eligible].max() - _MAX_SURVIVAL_DROP)
        if choice != eligible[0]:
            reasons.append(
                f"{labels[eligible[0]]} keeps only {survival[eligible[0]]:.0%} of its neighbors under noise."
            )
    reasons.append(
        f"It keeps {survival[choice]:.0%} of its neighbors under noise (the measures range from {survival.min():.0%} "
        f"to {survival.max():.0%}), and its contrast is {scores.contrast[choice]:.2f}."
    )

    return choice, reasons, _describe_alternatives(profile, candidates, scores, choice)


def _describe_alternatives(profile: Profile, candidates: list[Candidate], scores: Scores, choice: int) -> list[str]:
    labels, survival, movement = [candidate.label for candidate in candidates], scores.survival, scores.movement
    # High movement with low survival indicates instability, not resolution.
    stable = np.flatnonzero((survival >= survival[choice] - _MAX_SURVIVAL_DROP / 2) & (movement == movement))
    lines = []
    if len(stable) > 1 and np.ptp(movement[stable]) > 0:
        adjusted_movement = movement[stable] / [1 + (candidates[i].metric in _SQUARED_METRICS) for i in stable]
        most_sensitive, least_sensitive = stable[adjusted_movement.argmax()], stable[adjusted_movement.argmin()]
        lines.append(
            f"To resolve small differences: {labels[most_sensitive]} "
            f"(noise moves it by {movement[most_sensitive]:.2%})."
        )
        lines.append(f"For distances that tolerate noise: {labels[least_sensitive]} ({movement[least_sensitive]:.2%}).")
    if profile.has_wide_dynamic_range and "chebyshev" in labels:
        agreement = scores.agreement[labels.index("chebyshev")]
        lines.append(
            f"If the values near zero are only noise: chebyshev, which ignores them (agreement {agreement:.0%})."
        )
    if survival.max() > survival[choice] + 0.02:
        lines.append(f"For the steadiest neighbors: {labels[int(survival.argmax())]} ({survival.max():.0%}).")
    if scores.contrast[choice] < _MIN_CONTRAST:
        lines.append("The nearest row is barely closer than the farthest: try fewer or better columns.")
    return lines
