"""The sensitivity of a distance to a change in one of its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..inputs.arrays import as_array, as_rows
from ..inputs.frames import Labels, get_labels
from ..inputs.labels import align_columns, align_to_labels, get_vector_labels
from ..pairwise import cdist
from ..sources.tensors import to_host_array
from .candidates import DEFAULT_METRICS, compute_relative_deviation, parse_candidates, validate_option_names
from .reports import Report


@dataclass(frozen=True, repr=False, eq=False)
class Sensitivity(Report):
    """The result of `sensitivity`. Arrays have a row for each measure, and a column for each variant."""

    measures: list[str]
    variants: Sequence[Any]
    distance: np.ndarray
    """From a to b: one for each measure."""
    variant_distance: np.ndarray
    difference: np.ndarray
    deviation: np.ndarray

    def table(self) -> dict[str, Any]:
        variant_count = len(self.variants)
        return {
            "measure": np.repeat(np.array(self.measures, object), variant_count),
            "variant": np.tile(self.variants, len(self.measures)),
            "distance": np.repeat(self.distance, variant_count),
            **{name: getattr(self, name).ravel() for name in ("variant_distance", "difference", "deviation")},
        }

    def _get_column_formats(self) -> Mapping[str, str]:
        return {"deviation": ".2%"}


def _read_row(name: str, values: Any) -> np.ndarray:
    row = to_host_array(as_array(name, values))
    if row.ndim > 1 and row.shape[:-1] != (1,):
        raise ValueError(f"{name} must be one row, but has shape {row.shape}")
    return as_rows(name, row.reshape(1, -1))


def _stack_variants(a: Any, b: Any, variants: Any, labels: Labels) -> tuple[Any, Any]:
    """Return the row `a` stacked on its variants, and the row `b`."""
    if isinstance(a, str):
        return [a, *([variants] if isinstance(variants, str) else variants)], [b]
    a_row, b_row = _read_row("a", a), _read_row("b", align_columns("b", b, labels))
    variant_rows = as_rows(
        "variants", np.atleast_2d(to_host_array(as_array("variants", align_columns("variants", variants, labels))))
    )
    for name, rows in (("b", b_row), ("each variant", variant_rows)):
        if rows.shape[1] != a_row.shape[1]:
            raise ValueError(f"{name} has {rows.shape[1]} elements, but a has {a_row.shape[1]}")
    return np.vstack([a_row, variant_rows]), b_row


def sensitivity(a: Any, b: Any, variants: Any, metrics: Any = DEFAULT_METRICS, **options: Any) -> Sensitivity:
    """Find how far each measure's distance from a to b moves when a is replaced by a variant of it.

    Parameters
    ----------
    a, b : vectors of length d, or strings
    variants : array-like of shape (n, d), strings, or a mapping from names to those
    metrics : list or mapping
        Each is a name, a name with settings such as "minkowski p=3", or `(metric, params)`. A mapping labels them.
    **options
        `device`, `dtype`, `threads`, `memory` and `progress`, as for `cdist`.

    Returns
    -------
    Sensitivity
        `distance` d1, each `variant_distance` d, the `difference` |d - d1|, and the `deviation` |d - d1| / (d + d1).

    Examples
    --------
    >>> sensitivity([0.001, 0.001], [0.01, 0.01], [[0.002, 0.001]], ["chebyshev", "canberra"])
    measure    variant  distance  variant_distance  difference  deviation
    chebyshev        0     0.009             0.009           0      0.00%
    canberra         0  1.636364          1.484848   0.1515152      4.85%
    """
    validate_option_names("sensitivity", options)
    candidates = parse_candidates(metrics)
    has_names = isinstance(variants, Mapping)
    columns = get_vector_labels(a) or get_labels(a)
    rows, target = _stack_variants(a, b, [*map(to_host_array, variants.values())] if has_names else variants, columns)
    arguments = [candidate.arguments | align_to_labels(candidate.params, columns) for candidate in candidates]
    distances = np.array([cdist(rows, target, **keywords, **options)[:, 0] for keywords in arguments], np.float64)
    baseline, variant_distances = distances[:, :1], distances[:, 1:]
    with np.errstate(invalid="ignore"):
        difference = np.where(variant_distances == baseline, 0.0, abs(variant_distances - baseline))
    names = [*map(str, variants)] if has_names else range(variant_distances.shape[1])
    labels = [candidate.label for candidate in candidates]
    return Sensitivity(
        labels,
        names,
        baseline[:, 0],
        variant_distances,
        difference,
        compute_relative_deviation(variant_distances, baseline),
    )
