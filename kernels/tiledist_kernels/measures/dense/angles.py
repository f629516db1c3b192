"""Cosine and the correlations: half the squared distance between unit rows, which keeps small angles accurate."""

from collections.abc import Callable, Sequence

import numpy as np

from ...algorithms.ranking import MAX_RANKED_FEATURES, TIE_START, TIE_STOP
from ...arithmetic import Value, maximum, minimum, sqrt, where
from ...contract import Array, Axioms, Backend, Binding, Elements, Formula, Geometry, Measure, Similarity
from ..parameters import make_weighted_bind
from .differences import add_squared_difference
from .ranges import ElementFunction, scale_by_max


def _normalize_row(row: Elements, element: ElementFunction) -> tuple[ElementFunction, Value]:
    def square(x: Value, w: Value) -> Value:
        return element(x, w) * element(x, w)

    total = row.sum(square)
    scale = 1 / sqrt(total)
    return lambda x, w: element(x, w) * scale, total > 0


def _prepare_cosine(row: Elements) -> tuple[ElementFunction, Value]:
    if row.is_float32:
        return _normalize_row(row, lambda x, w: x * w)
    # The product of a tiny element and its weight would be subnormal and lose precision.
    max_magnitude = row.max(lambda x, w: abs(x * w))
    prescale = where(max_magnitude < 2.0**-900, 2.0**900, minimum(max_magnitude, 0) + 1)
    return _normalize_row(row, scale_by_max(row, lambda x, w: x * (w * prescale)))


def _prepare_correlation(row: Elements) -> tuple[ElementFunction, Value]:
    # Subtracting one of the row's elements first removes an offset exactly, and maps a constant row to 0.
    pivot = row.max(lambda x, w: where(w == 1, x, -np.inf))
    overflow_scale = where(abs(pivot) > 1, 0.5, pivot * 0 + 1)  # The difference could overflow.
    shifted = scale_by_max(row, lambda x, w: where(w > 0, x * overflow_scale - pivot * overflow_scale, 0))
    mean = row.sum(lambda x, w: shifted(x, w) * w * w) / row.sum(lambda x, w: x * 0 + w * w)
    prescale = 1.0 if row.is_float32 else 2.0**480  # The square of an element with a tiny weight must not underflow.
    return _normalize_row(row, lambda x, w: (shifted(x, w) - mean) * (w * prescale))


def _make_angle_formula(name: str, prepare: Callable[[Elements], tuple[ElementFunction, Value]]) -> Formula:
    return Formula(
        name,
        lambda total, x, y, _, c: add_squared_difference(total, x, y, 1.0, c),
        lambda total, _: minimum(total * 0.5, 2),  # Rounding can exceed 2 for opposite rows.
        prepare=prepare,
        geometry=Geometry(2),
    )


def _compute_relative_sqrt_weights(weights: np.ndarray) -> np.ndarray:
    return np.sqrt(weights) / np.sqrt(weights.max())


def _compute_doubled_ranks(rows: Array, backend: Backend) -> Array:
    """Return twice each element's rank in its row, with mean ranks for ties and NaN for non-finite elements."""
    xp, entries = backend.xp, backend.rank_rows(rows)
    ranks, finite = xp.add(entries[..., TIE_START], entries[..., TIE_STOP], dtype=np.float64), xp.isfinite(rows)
    return ranks if finite.all() else xp.where(finite, ranks, np.nan)


_CORRELATION = _make_angle_formula("correlation", _prepare_correlation)
_CONSTANT_ROW_REASON = "a NaN or infinite value, or all values equal"

COSINE = Measure(
    "cosine",
    "One minus the cosine of the angle between the rows.",
    make_weighted_bind(_make_angle_formula("cosine", _prepare_cosine), _compute_relative_sqrt_weights),
    Axioms.SEMIMETRIC,
    aliases=("cos",),
    undefined_reason="a NaN or infinite value, or only zeros",
    similarity=Similarity(),
)
CORRELATION = Measure(
    "correlation",
    "One minus Pearson's correlation.",
    make_weighted_bind(_CORRELATION, _compute_relative_sqrt_weights),
    Axioms.SEMIMETRIC,
    aliases=("co",),
    undefined_reason=_CONSTANT_ROW_REASON,
    similarity=Similarity(),
)
SPEARMAN = Measure(
    "spearman",
    "One minus Spearman's rank correlation.",
    lambda feature_count: Binding(_CORRELATION, transform=_compute_doubled_ranks, needs_float64=feature_count > 2**23),
    Axioms.SEMIMETRIC,
    undefined_reason=_CONSTANT_ROW_REASON,
    similarity=Similarity(),
)


def _finish_kendall(totals: tuple[Value, Value], _: Sequence[Value]) -> Value:
    """Return 1 - tau-b from the concordant minus discordant pair count and the product of the untied pair counts."""
    root = sqrt(totals[1])
    return minimum(maximum((root - totals[0]) / root, 0), 2)


_KENDALL = Binding(
    Formula("kendall", finish=_finish_kendall, total_count=2, cost=200, producer="ranks"), needs_float64=True
)


def _bind_kendall(feature_count: int) -> Binding:
    if feature_count > MAX_RANKED_FEATURES:
        raise ValueError(f"kendall takes rows of at most {MAX_RANKED_FEATURES:,} columns, not {feature_count:,}")
    return _KENDALL


KENDALL = Measure(
    "kendall",
    "One minus Kendall's rank correlation, tau-b.",
    _bind_kendall,
    Axioms.SEMIMETRIC,
    undefined_reason=_CONSTANT_ROW_REASON,
    similarity=Similarity(),
)
