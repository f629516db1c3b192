"""Correlations between columns, with significance tests."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import stats

from ..inputs.arrays import as_rows, convert_rows
from ..inputs.frames import get_labels
from ..pairwise import pdist
from ..runtime.diagnostics import format_suggestion, warn
from ..sources.tensors import to_host_array
from .candidates import validate_option_names
from .reports import Report

_MEASURES = {"pearson": "correlation", "spearman": "spearman", "kendall": "kendall"}
_MAX_EXACT_ROWS = 33
"""The p-value of Kendall's tau is exact for up to this many rows without ties."""


def _read_columns(X: Any, min_rows: int) -> tuple[np.ndarray, list[Any]]:
    """Return the finite rows of `X`, transposed and as float64, and the column names."""
    rows, names = to_host_array(as_rows("X", X)), get_labels(X)
    if rows.shape[1] < 2:
        raise ValueError("X has 1 column, but at least 2 are needed")
    if len(invalid_rows := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
        warn(
            f"rows with a NaN or infinite value are left out: {len(invalid_rows):,}, from row {invalid_rows[0]} of X on"
        )
        rows = np.delete(rows, invalid_rows, axis=0)
    if len(rows) < min_rows:
        raise ValueError(f"X has {len(rows)} complete rows, but at least {min_rows} are needed")
    columns = np.ascontiguousarray(convert_rows("X", rows, 0, np.dtype(np.float64), np).T)
    return columns, names if names is not None and len(names) == len(columns) else list(range(len(columns)))


def _get_tie_sizes(column: np.ndarray) -> np.ndarray:
    sizes = np.unique(column, return_counts=True)[1]
    return sizes[sizes > 1].astype(np.float64)


@dataclass(frozen=True, repr=False, eq=False)
class Association(Report):
    """The result of `association`: three square matrices, in the order of `columns`. The table has each pair once."""

    method: str
    columns: list[Any]
    rows: int
    coefficient: np.ndarray
    statistic: np.ndarray
    """Student's t with `rows - 2` degrees of freedom or, for Kendall's tau, a normal z."""
    p_value: np.ndarray

    def table(self) -> dict[str, Any]:
        names, pairs = np.fromiter(self.columns, object), np.triu_indices(len(self.columns), 1)
        statistics = {name: getattr(self, name)[pairs] for name in ("coefficient", "statistic", "p_value")}
        return {"column": names[pairs[0]], "other": names[pairs[1]], **statistics}

    def _format_header(self) -> Sequence[str]:
        test = "a normal z" if self.method == "kendall" else f"Student's t with {self.rows - 2:,} degrees of freedom"
        return [f"{self.method.title()}'s correlation over {self.rows:,} rows. The statistic is {test}."]


def _compute_kendall_test(tau: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n = float(columns.shape[1])
    pairs = n * (n - 1)
    tied, tied_triples, tie_variance = np.array(
        [[(t * (t - 1) * factor).sum() for factor in (1, t - 2, 2 * t + 5)] for t in map(_get_tie_sizes, columns)]
    ).T
    net_concordant = tau * np.sqrt(np.outer(pairs - tied, pairs - tied)) / 2
    variance = (pairs * (2 * n + 5) - tie_variance - tie_variance[:, None]) / 18
    variance += np.outer(tied, tied) / (2 * pairs) + np.outer(tied_triples, tied_triples) / (9 * pairs * (n - 2))
    z = net_concordant / np.sqrt(variance)
    p = 2 * stats.norm.sf(abs(z))
    if n <= _MAX_EXACT_ROWS:
        probabilities = np.ones(1)  # Of each inversion count in a random permutation.
        for length in range(2, int(n) + 1):
            probabilities = np.convolve(probabilities, np.full(length, 1 / length))
        untied = np.outer(tied == 0, tied == 0)
        inversion_count = np.rint((pairs / 2 - abs(net_concordant[untied])) / 2).astype(np.int64)
        p[untied] = np.minimum(2 * np.cumsum(probabilities)[inversion_count], 1)
    return z, p


def association(X: Any, method: str = "pearson", **options: Any) -> Association:
    """Correlate every two columns, and test each correlation against 0.

    Parameters
    ----------
    X : array-like of shape (n, d)
        Rows with a NaN or infinite value are left out, and a constant column gives NaN, each with a warning.
    method : {"pearson", "spearman", "kendall"}
    **options
        `device`, `threads`, `memory` and `progress`, as for `cdist`.

    Returns
    -------
    Association
        `coefficient`, `statistic` and the two-sided `p_value`, each of shape (d, d).

    Examples
    --------
    >>> association([[0.5, 0.3], [0.6, 0.35], [1, 0.6], [0.8, 0.8], [0.4, 0.5]])
    Pearson's correlation over 5 rows. The statistic is Student's t with 3 degrees of freedom.
    <BLANKLINE>
    column  other  coefficient  statistic    p_value
         0      1    0.6035098   1.310971  0.2811878
    """
    validate_option_names("association", options)
    if method not in _MEASURES:
        raise ValueError(
            f"method must be pearson, spearman or kendall, not {method!r}{format_suggestion(str(method), _MEASURES)}"
        )
    columns, names = _read_columns(X, 3)
    is_varying, n = (columns != columns[:, :1]).any(axis=1), columns.shape[1]
    if not is_varying.all():
        first = names[int(is_varying.argmin())]
        warn(f"constant columns have NaN correlations: {(~is_varying).sum():,}, from column {first!r} of X on")
        columns = columns[is_varying]
    options["dtype"] = np.float64
    distances = pdist(columns, _MEASURES[method], square=True, **options)
    if method == "kendall" and len(columns):
        statistic, p = _compute_kendall_test(1 - distances, columns)
    else:
        with np.errstate(divide="ignore"):  # From the distance, 1 - r^2 keeps its digits where r is near 1.
            statistic = (1 - distances) * np.sqrt((n - 2) / (distances * (2 - distances)))
        p = 2 * stats.t.sf(abs(statistic), n - 2)
    matrices = np.full((3, len(names), len(names)), np.nan)
    for matrix, values in zip(matrices, (1 - distances, statistic, p), strict=True):
        matrix[np.ix_(is_varying, is_varying)] = values
    return Association(method, names, n, *matrices)


class _SingleRowReport(Report):
    """A dataclass whose fields are the single row of its table."""

    def table(self) -> dict[str, Any]:
        return {name: [value] for name, value in asdict(self).items()}  # type: ignore[call-overload]


@dataclass(frozen=True, repr=False)
class MultipleCorrelation(_SingleRowReport):
    """The result of `multiple_correlation`. The `statistic` is Fisher's F."""

    column: Any
    coefficient: float
    r_squared: float
    statistic: float
    df_model: int
    df_residual: int
    p_value: float


def multiple_correlation(X: Any, column: Any = 0) -> MultipleCorrelation:
    """Correlate one column with its best linear fit from all the others.

    Parameters
    ----------
    X : array-like of shape (n, d)
        Rows with a NaN or infinite value are left out, with a warning.
    column : name or position

    Returns
    -------
    MultipleCorrelation
        The `coefficient` R, Fisher's F as `statistic`, and its `p_value`. A column that depends on the others takes
        no degree of freedom.

    Examples
    --------
    >>> round(multiple_correlation([[1, 1, 0], [2, 2, 1], [4, 3, 0], [3, 4, 1], [6, 5, 0]]).coefficient, 4)
    0.9633
    """
    columns, names = _read_columns(X, 3)
    if column in names:
        column_index = names.index(column)
    elif isinstance(column, int | np.integer) and -len(names) <= column < len(names):
        column_index = int(column) % len(names)
    else:
        raise ValueError(f"X has no column {column!r}{format_suggestion(str(column), map(str, names))}")

    def standardize_column(values: np.ndarray) -> np.ndarray:
        # A power of two scales exactly, and subtracting one of the values removes an offset exactly.
        values = np.ldexp(values, -np.frexp(abs(values).max())[1])
        values = values - values[0]
        values -= values.mean()
        return values / (np.linalg.norm(values) or 1)

    target = standardize_column(columns[column_index])
    others = np.array([standardize_column(other) for i, other in enumerate(columns) if i != column_index]).T
    if not target.any() or not others.any():
        raise ValueError(f"{'every column but' if target.any() else 'column'} {names[column_index]!r} of X is constant")
    weights, _, rank, _ = np.linalg.lstsq(others, target, rcond=None)
    if (residual_df := len(target) - int(rank) - 1) < 1:
        raise ValueError(f"{len(target)} rows are too few for {len(names)} columns: any column would be fitted exactly")
    fit = others @ weights
    explained, residual = float(fit @ fit), float((target - fit) @ (target - fit))
    r_squared, f = (
        explained / (explained + residual),
        explained * residual_df / (residual * int(rank)) if residual else np.inf,
    )
    return MultipleCorrelation(
        names[column_index],
        r_squared**0.5,
        r_squared,
        f,
        int(rank),
        residual_df,
        float(stats.f.sf(f, rank, residual_df)),
    )


@dataclass(frozen=True, repr=False)
class Concordance(_SingleRowReport):
    """The result of `concordance`. The `coefficient` is Kendall's W, and the `statistic` is chi-square."""

    raters: int
    objects: int
    coefficient: float
    statistic: float
    df: int
    p_value: float


def concordance(X: Any) -> Concordance:
    """Find how far the columns agree on the order of the rows: Kendall's W, corrected for ties.

    Parameters
    ----------
    X : array-like of shape (objects, raters)
        Scores or ranks. Rows with a NaN or infinite value are left out, with a warning.

    Returns
    -------
    Concordance
        The `coefficient` W, from 0 to 1, chi-square as `statistic`, and its `p_value`.

    Examples
    --------
    >>> concordance([[1, 10, 2], [2, 20, 1], [3, 30, 3]])
    raters  objects  coefficient  statistic  df     p_value
         3        3    0.7777778   4.666667   2  0.09697197
    """
    columns, _ = _read_columns(X, 2)
    raters, objects = columns.shape
    totals, squares = np.zeros(objects), 0.0
    for column in columns:
        ranks = stats.rankdata(column) - (objects + 1) / 2
        totals, squares = totals + ranks, squares + float(ranks @ ranks)  # This sum corrects for ties.
    if not squares:
        raise ValueError("every column of X is constant, so there are no orders to compare")
    w = min(float(totals @ totals) / (raters * squares), 1.0)
    statistic = raters * (objects - 1) * w
    return Concordance(raters, objects, w, statistic, objects - 1, float(stats.chi2.sf(statistic, objects - 1)))
