"""A reference formula for every measure, in 200-bit arithmetic, and the error tolerance of a result.

Nothing here shares code with the kernels. A new measure needs one entry in `ORACLES`.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import rankdata

import tiledist as td

mp = mpmath.MPContext()
mp.prec = 200

METRICS = {name: info for name, info in td.metrics().items() if "dense" in info.kinds and info.domain != "0 or 1"}
"""The measures that take matrices of any magnitude. tests/contract/test_fingerprints.py covers the binary ones."""

TOLERANCE = {np.dtype(np.float64): 1e-12, np.dtype(np.float32): 1e-5}


# A formula takes a pair as a list of columns (x, y, w). Equal columns are merged, their weights added, so that a
# million columns with few distinct values cost nothing.


def _sqeuclidean(columns):
    return mp.fsum(w * (x - y) ** 2 for x, y, w in columns)


def _chebyshev(columns):
    return max(abs(x - y) for x, y, w in columns if w > 0)


def _minkowski(columns, p=2):
    if p == np.inf:
        return _chebyshev(columns)
    return mp.fsum(w * abs(x - y) ** p for x, y, w in columns) ** (1 / mp.mpf(p))


def _nan_euclidean(columns):
    present = [(x, y, w) for x, y, w in columns if x == x and y == y]
    if not present:
        return mp.nan
    return mp.sqrt(_sqeuclidean(present) * sum(w for *_, w in columns) / sum(w for *_, w in present))


def _divide(numerator, denominator):
    return numerator / denominator if denominator else mp.inf if numerator else mp.zero


def _braycurtis(columns):
    return _divide(_minkowski(columns, 1), mp.fsum(w * abs(x + y) for x, y, w in columns))


def _weighted_jaccard(columns):
    maxima = mp.fsum(w * max(x, y) for x, y, w in columns)
    return _divide(mp.fsum(w * (max(x, y) - min(x, y)) for x, y, w in columns), maxima)


def _dot(columns):
    return mp.fsum(w * x * y for x, y, w in columns)


def _compute_norm_product(columns):
    return mp.sqrt(mp.fsum(w * x * x for x, _, w in columns) * mp.fsum(w * y * y for _, y, w in columns))


def _cosine(columns):
    return 1 - _dot(columns) / norm_product if (norm_product := _compute_norm_product(columns)) else mp.nan


def _correlation(columns):
    columns = [column for column in columns if column[2] > 0]
    if any(len({column[side] for column in columns}) == 1 for side in (0, 1)):
        return mp.nan
    with mp.workprec(2400):  # Weights may be 600 orders of magnitude apart.
        total = mp.fsum(w for *_, w in columns)
        x_mean, y_mean = (mp.fsum(column[side] * column[2] for column in columns) / total for side in (0, 1))
    return _cosine([(x - x_mean, y - y_mean, w) for x, y, w in columns])


def _hamming(columns, normalize=True):
    return mp.fsum(w for x, y, w in columns if x != y) / (mp.fsum(w for *_, w in columns) if normalize else 1)


def _make_distribution_formula(formula):
    def evaluate_rows(columns, **params):
        x_sum, y_sum = (mp.fsum(column[side] * column[2] for column in columns) for side in (0, 1))
        return formula([(x / x_sum, y / y_sum, w) for x, y, w in columns], **params) if x_sum and y_sum else mp.nan

    return evaluate_rows


def _cross_entropy(columns, base=mp.e):
    return -mp.fsum(w * p * mp.ln(q) for p, q, w in columns if p) / mp.ln(base)


def _kl_divergence(columns, base=mp.e):
    return mp.fsum(w * p * mp.ln(_divide(p, q)) for p, q, w in columns if p) / mp.ln(base)


def _jensenshannon(columns, base=mp.e):
    sides = ([(column[side], (column[0] + column[1]) / 2, column[2]) for column in columns] for side in (0, 1))
    return mp.sqrt(max(sum(_kl_divergence(side, base) for side in sides) / 2, 0))


def _hellinger(columns):
    return mp.sqrt(_sqeuclidean([(mp.sqrt(p), mp.sqrt(q), w) for p, q, w in columns]) / 2)


def _to_mpf(array):
    return np.vectorize(mp.mpf, otypes=[object])(np.asarray(array).astype(object))


def _center_rows(rows):
    rows = _to_mpf(rows[np.isfinite(rows).all(axis=1)])
    rows = rows - rows[0]
    return rows - rows.sum(axis=0) / len(rows), len(rows) - 1


def _standardize_rows(x, y, fitted_on, V=None):
    if V is None:
        deviations, degrees_of_freedom = _center_rows(fitted_on)
        V = (deviations**2).sum(axis=0) / degrees_of_freedom
    return x, y, {"w": [1 / mp.mpf(v) if v else 0 for v in V]}


def _whiten_rows(x, y, fitted_on, VI=None, cov=None):
    if VI is None and cov is None:
        deviations, degrees_of_freedom = _center_rows(fitted_on)
        cov = deviations.T @ deviations / degrees_of_freedom
    matrix = _to_mpf(cov if VI is None else VI)
    with mp.workprec(600):
        values, vectors = mp.eigsy(mp.matrix(((matrix + matrix.T) / 2).tolist()))
    roots = [v ** (-0.5 if VI is None else 0.5) if v > 1e-55 * max(values) else 0 for v in values]
    whitening = np.array(vectors.tolist()) * roots
    return _to_mpf(x) @ whitening, _to_mpf(y) @ whitening, {}


def _compute_max_norm(columns):
    return mp.sqrt(max(mp.fsum(column[side] ** 2 * column[2] for column in columns) for side in (0, 1)))


def _rank_rows(x, y, _):
    return rankdata(x, axis=1), rankdata(y, axis=1), {}


def _kendall(columns):
    def compute_signs(side):
        return [mp.sign(a[side] - b[side]) for a in columns for b in columns]

    return _cosine(
        list(zip(compute_signs(0), compute_signs(1), (a[2] * b[2] for a in columns for b in columns), strict=True))
    )


def _make_covariance(feature_count, rng):
    factor = rng.normal(size=(feature_count, 2 * feature_count + 2))
    return factor @ factor.T / feature_count


@dataclass(frozen=True)
class Oracle:
    formula: Callable
    """`formula(columns, **params)`."""
    error_scale: Callable = lambda columns: 0
    """The s in the accuracy guarantee: the error is at most tolerance x max(result, s)."""
    sample_parameters: Callable = lambda features, rng: []
    """Returns parameter sets to test, in addition to the defaults and `w`."""
    preprocess: Callable = lambda x, y, fitted_on, **params: (x, y, params)
    """Returns the rows and parameters that `formula` is applied to."""


def _get_unit_scale(_):
    return 1


def _euclidean(columns):
    return mp.sqrt(_sqeuclidean(columns))


def _sample_bases(*_):
    return [{"base": 2}]


def _make_set_formula(formula):
    """Return an oracle formula from `formula(both, only_x, only_y, neither)`, a function of weighted counts."""
    cases = (True, True), (True, False), (False, True), (False, False)
    return lambda columns, **params: formula(
        *(mp.fsum(w for x, y, w in columns if (x != 0, y != 0) == case) for case in cases), **params
    )


def _jaccard(a, b, c, _):
    return _divide(b + c, a + b + c)


def _dice(a, b, c, _):
    return _divide(b + c, 2 * a + b + c)


def _tversky(a, b, c, _, alpha=1, beta=1):
    return _divide(alpha * b + beta * c, a + alpha * b + beta * c) if a + b and a + c else mp.nan


ORACLES = {
    "euclidean": Oracle(_euclidean),
    "sqeuclidean": Oracle(_sqeuclidean),
    "half_sqeuclidean": Oracle(lambda columns: _sqeuclidean(columns) / 2),
    "cityblock": Oracle(functools.partial(_minkowski, p=1)),
    "chebyshev": Oracle(_chebyshev),
    "minkowski": Oracle(_minkowski, sample_parameters=lambda *_: [{"p": 3}, {"p": 2.5}, {"p": 3.2}, {"p": 0.7}]),
    "seuclidean": Oracle(
        _euclidean, sample_parameters=lambda d, rng: [{"V": rng.uniform(0.1, 9, d)}], preprocess=_standardize_rows
    ),
    "mahalanobis": Oracle(
        _euclidean,
        _compute_max_norm,
        lambda d, rng: [{name: _make_covariance(d, rng)} for name in ("VI", "cov")],
        _whiten_rows,
    ),
    "nan_euclidean": Oracle(_nan_euclidean),
    "canberra": Oracle(lambda columns: mp.fsum(w * _divide(abs(x - y), abs(x) + abs(y)) for x, y, w in columns)),
    "braycurtis": Oracle(_braycurtis),
    "cosine": Oracle(_cosine, _get_unit_scale),
    "correlation": Oracle(_correlation, _get_unit_scale),
    "spearman": Oracle(_correlation, _get_unit_scale, preprocess=_rank_rows),
    "kendall": Oracle(_kendall, _get_unit_scale),
    "negative_dot": Oracle(lambda columns: -_dot(columns), _compute_norm_product),
    "hamming": Oracle(_hamming, sample_parameters=lambda *_: [{"normalize": False}]),
    "weighted_jaccard": Oracle(_weighted_jaccard),
    "kl_divergence": Oracle(_make_distribution_formula(_kl_divergence), _get_unit_scale, _sample_bases),
    "cross_entropy": Oracle(_make_distribution_formula(_cross_entropy), _get_unit_scale, _sample_bases),
    "jensenshannon": Oracle(_make_distribution_formula(_jensenshannon), _get_unit_scale, _sample_bases),
    "hellinger": Oracle(_make_distribution_formula(_hellinger), _get_unit_scale),
    "jaccard": Oracle(_make_set_formula(_jaccard)),
    "tanimoto": Oracle(_make_set_formula(_tversky)),
    "dice": Oracle(_make_set_formula(_dice)),
    "sorensen": Oracle(_make_set_formula(_dice)),
    "rogerstanimoto": Oracle(_make_set_formula(lambda a, b, c, d: 2 * (b + c) / (a + d + 2 * (b + c)))),
    "russellrao": Oracle(_make_set_formula(lambda a, b, c, d: (b + c + d) / (a + b + c + d))),
    "sokalsneath": Oracle(_make_set_formula(lambda a, b, c, d: _divide(2 * (b + c), a + 2 * (b + c)))),
    "yule": Oracle(_make_set_formula(lambda a, b, c, d: _divide(2 * b * c, a * d + b * c))),
    "tversky": Oracle(_make_set_formula(_tversky), sample_parameters=lambda *_: [{"alpha": 0.7, "beta": 0.2}]),
}


def _merge_columns(x, y, w):
    merged = Counter(zip(x, y, w, strict=True))
    return [(mp.mpf(x), mp.mpf(y), mp.mpf(w) * count) for (x, y, w), count in merged.items()]


def compute_exact_matrix(metric, X, Y, *, fitted_on=None, **params):
    """Return the exact distances and their error scales. Missing parameters are fitted on `fitted_on`, or X and Y."""
    oracle, X, Y = ORACLES[metric], np.asarray(X, np.float64), np.asarray(Y, np.float64)
    allow_missing = td.metrics()[metric].domain == "real or missing"
    x_is_valid, y_is_valid = ((~np.isinf(rows) if allow_missing else np.isfinite(rows)).all(axis=1) for rows in (X, Y))
    X, Y, params = oracle.preprocess(X, Y, np.vstack([X, Y]) if fitted_on is None else fitted_on, **params)
    params = dict(params)
    w = np.asarray(params.pop("w", [1] * X.shape[1])).tolist()
    values, error_scales = np.full((2, len(X), len(Y)), mp.nan, object)
    for i, j in zip(*np.nonzero(x_is_valid[:, None] & y_is_valid), strict=True):
        columns = _merge_columns(X[i].tolist(), Y[j].tolist(), w)
        values[i, j], error_scales[i, j] = oracle.formula(columns, **params), oracle.error_scale(columns)
    return values, error_scales


def compute_error_ratio(result, exact, error_scale, dtype):
    """Return the error of one distance divided by its allowed error."""
    result, limits = mp.mpf(float(result)), np.finfo(dtype)
    if not mp.isfinite(exact) or mp.isnan(result):
        return 0.0 if result == exact or (mp.isnan(result) and mp.isnan(exact)) else np.inf
    # Below the normal numbers the type has fewer digits than the tolerance requires.
    allowed = TOLERANCE[np.dtype(dtype)] * max(abs(exact), error_scale, mp.mpf(float(limits.tiny)))
    if mp.isinf(result):
        return 0.0 if mp.sign(result) * exact + allowed > float(limits.max) else np.inf
    return float(abs(result - exact) / allowed)


def assert_accurate(result, metric, X, Y, **params):
    """Assert that `result` is `cdist(X, Y, metric, **params)` within the tolerance for its dtype."""
    values, error_scales = compute_exact_matrix(metric, X, Y, **params)
    assert result.shape == values.shape
    for (i, j), exact in np.ndenumerate(values):
        error_ratio = compute_error_ratio(result[i, j], exact, error_scales[i, j], result.dtype)
        assert error_ratio <= 1, (
            f"{metric}[{i}, {j}] is {result[i, j]!r}, not {mp.nstr(exact, 17)}: {error_ratio:.3g} tolerances"
        )


def sample_parameters(metric, feature_count, seed=0):
    """Return parameter sets for `metric`: the defaults first, and last one with weights if it accepts them."""
    rng = np.random.default_rng(seed)
    choices = [{}, *ORACLES[metric].sample_parameters(feature_count, rng)]
    if "w" in td.metrics()[metric].parameters:
        w = rng.uniform(0.1, 3, feature_count)
        w[2::5] = 0
        choices.append({**choices[min(1, len(choices) - 1)], "w": w})
    return choices


def sample_rows(metric, rows, features, dtype=np.float64, seed=0):
    """Return rows in the domain of `metric`, with some zeros and, if it accepts them, missing values.

    With at least two columns, no row is undefined.
    """
    rng, domain = np.random.default_rng(seed), td.metrics()[metric].domain
    values = rng.normal(size=(rows, features))
    trailing_columns = values[:, 2:]
    trailing_columns[rng.random(trailing_columns.shape) < 0.15] = 0.5
    trailing_columns[rng.random(trailing_columns.shape) < 1 / (features + 8)] = (
        0  # Rare, so that some divergences stay finite.
    )
    if td.metrics()[metric].kinds[0] == "bits":
        values[rng.random(values.shape) < 0.5] = 0
    if metric in ("tanimoto", "tversky"):
        values[:, 0] = 1
    if domain == "0 or 1":
        values = values != 0
    if domain == "real or missing":
        trailing_columns[rng.random(trailing_columns.shape) < 0.2] = np.nan
    return (abs(values) if domain == "non-negative" else values).astype(dtype)


def compute_expected_neighbors(matrix, *, exclude_self=False, r=np.inf, k=None):
    """Return the column indices that a search must return for each row of `matrix`."""
    orders = (np.argsort(row, kind="stable") for row in matrix)
    return [order[(matrix[i, order] <= r) & ~(exclude_self & (order == i))][:k] for i, order in enumerate(orders)]


def compute_leader_clusters(matrix, r, order=None, rows=None):
    """Return each row's kept row, by the definition.

    With `rows`, a kept row must have every value that a dropped row has.
    """
    with np.errstate(over="ignore"):
        is_near = matrix <= matrix.dtype.type(r)
    is_near = is_near | is_near.T
    if rows is not None:
        is_near &= ~(np.isnan(rows)[:, None] & ~np.isnan(rows)).any(axis=2)
    kept_rows, result = [], np.arange(len(matrix))
    for row in range(len(matrix)) if order is None else order:
        if len(matches := np.flatnonzero(is_near[kept_rows, row])):
            result[row] = kept_rows[matches[0]]
        else:
            kept_rows.append(row)
    return result


def compute_butina_clusters(matrix, r, rows=None):
    """Return leader clusters in descending order of neighbor count, with ties to the later row."""
    counts = ((matrix <= matrix.dtype.type(r)) & ~np.eye(len(matrix), dtype=bool)).sum(axis=1)
    return compute_leader_clusters(matrix, r, sorted(range(len(matrix)), key=lambda row: (-counts[row], -row)), rows)


def assert_knn_matches(result, matrix, k, exclude_self=False):
    """Assert that `result` is the exact `knn` result for the distances in `matrix`."""
    indices, distances = np.full((len(matrix), k), -1), np.full((len(matrix), k), np.nan)
    for i, row in enumerate(compute_expected_neighbors(matrix, exclude_self=exclude_self, k=k)):
        indices[i, : len(row)], distances[i, : len(row)] = row, matrix[i, row]
    assert_array_equal(result.indices, indices, strict=True)
    assert_array_equal(result.distances, distances.astype(matrix.dtype), strict=True)


def assert_radius_matches(result, matrix, r, k=None, exclude_self=False):
    """Assert that `result` is the exact `radius` result for the distances in `matrix`."""
    rows = compute_expected_neighbors(matrix, exclude_self=exclude_self, r=matrix.dtype.type(r), k=k)
    assert_array_equal(result.offsets, np.cumsum([0, *map(len, rows)]))
    assert_array_equal(result.indices, np.concatenate(rows))
    assert_array_equal(result.distances, np.concatenate([matrix[i, row] for i, row in enumerate(rows)]), strict=True)


def compute_great_circle_distance(x, y):
    """Return the distance in meters between two (latitude, longitude) points in degrees, by the haversine formula."""
    (a, b), (c, d) = ([mp.radians(mp.mpf(float(angle))) for angle in row] for row in (x, y))
    half = mp.sin((a - c) / 2) ** 2 + mp.cos(a) * mp.cos(c) * mp.sin((b - d) / 2) ** 2
    return float(2 * mp.mpf("6371008.8") * mp.asin(mp.sqrt(min(max(half, 0), 1))))


def compute_box_distance(x, y):
    """Return 1 - intersection / union, computed in rational arithmetic."""
    x, y = ([Fraction(float(value)) for value in row] for row in (x, y))
    intersection = math.prod(max(min(x[i + 2], y[i + 2]) - max(x[i], y[i]), 0) for i in (0, 1))
    union = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (x, y)) - intersection
    return float(1 - intersection / union) if union else float(x != y)


def compute_gower_matrix(columns, kinds, weights=None):
    """Return Gower's distance between all rows, computed in rational arithmetic.

    A column is a list with None for a missing value. An ordinal column holds ranks.
    """

    def compute_distance(i, j):
        total = weight = Fraction(0)
        shares_a_column = False
        for values, kind, w, span in zip(columns, kinds, weights or [1] * len(kinds), spans, strict=True):
            x, y = values[i], values[j]
            shares_a_column |= x is not None and y is not None and w > 0
            if x is not None and y is not None and (kind != "asymmetric" or x or y):
                term = x != y if span is None else abs(Fraction(x) - Fraction(y)) / span if span else 0
                total, weight = total + Fraction(w) * term, weight + Fraction(w)
        return float(total / weight) if weight else 0.0 if shares_a_column else np.nan

    present = ([value for value in values if value is not None] for values in columns)
    spans = [
        Fraction(max(values)) - Fraction(min(values)) if kind in ("numeric", "ordinal") else None
        for values, kind in zip(present, kinds, strict=True)
    ]
    return np.array([[compute_distance(i, j) for j in range(len(columns[0]))] for i in range(len(columns[0]))])


def get_reference_file(name):
    """Return the path of a file of published values, or skip the test if it is absent."""
    path = Path(__file__).parents[2] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the reference data file {name} is not in ../shared/data")
    return path
