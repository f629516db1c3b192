"""Every measure against exact arithmetic, at any scale, offset and length."""

import numpy as np
import pytest

import tiledist as td
from tests.oracles import METRICS, ORACLES, assert_accurate, sample_parameters, sample_rows

WEIGHTED_METRICS = [name for name, info in METRICS.items() if "w" in info.parameters]

# Rows that underflow to zeros, or round to constants, are undefined for some measures: the oracles expect NaN there.
pytestmark = pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
parametrize_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_matches_oracle(metric, rows, **params):
    X, Y = rows[:2], rows[1:]
    assert_accurate(td.cdist(X, Y, metric, **params), metric, X, Y, **params)


def generate_extreme_rows(metric, dtype, feature_count=5, seed=0):
    """Yield rows near the limits of `dtype`, rows whose squares are out of range, and close, offset and mixed ones."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    rows = sample_rows(metric, 4, feature_count, seed=seed)
    rows /= np.nanmax(abs(rows))
    min_exponent, max_exponent = limits.minexp - limits.nmant, limits.maxexp
    close = rows[:1] * (1 - abs(rows) * float(limits.eps) * 50)
    with np.errstate(under="ignore"):
        for exponent in (
            0,
            max_exponent - 0.01,
            max_exponent - 3,
            max_exponent / 2,
            -max_exponent / 2 - 5,
            limits.minexp + 3,
            min_exponent + 12,
        ):
            yield from ((unscaled * 2.0 ** (exponent - 1) * 2).astype(dtype) for unscaled in (rows, close))
        yield (rows + 0.01 / float(limits.eps)).astype(dtype)
        for shape in (rows.shape, (feature_count,), (len(rows), 1)):
            yield (rows * 2.0 ** rng.uniform(min_exponent + 20, max_exponent - 1, shape)).astype(dtype)


def test_every_measure_has_an_oracle():
    assert METRICS.keys() <= ORACLES.keys() <= td.metrics().keys()


@parametrize_dtype
def test_the_oracle_rejects_an_error_just_past_the_tolerance(dtype):
    tolerance = 1e-5 if dtype == np.float32 else 1e-12
    assert_accurate(dtype([[5 * (1 + 0.9 * tolerance)]]), "euclidean", [[0, 0]], [[3, 4]])
    for inaccurate in (5 * (1 + 1.1 * tolerance), np.inf, np.nan):
        with pytest.raises(AssertionError):
            assert_accurate(dtype([[inaccurate]]), "euclidean", [[0, 0]], [[3, 4]])


@parametrize_dtype
@pytest.mark.parametrize("metric", METRICS)
def test_ordinary_rows_match_the_oracle(metric, dtype):
    for feature_count in (1, 2, 7):
        for params in sample_parameters(metric, feature_count):
            assert_matches_oracle(metric, sample_rows(metric, 11, feature_count, dtype), **params)


@parametrize_dtype
@pytest.mark.parametrize("metric", [name for name in METRICS if name != "mahalanobis"])
def test_accuracy_at_any_scale_or_offset(metric, dtype):
    for params in sample_parameters(metric, 5):
        for rows in generate_extreme_rows(metric, dtype):
            assert_matches_oracle(metric, rows, **params)


@parametrize_dtype
@pytest.mark.parametrize("metric", [name for name, info in METRICS.items() if "cov" not in info.parameters])
def test_accuracy_on_long_rows_of_constant_terms(metric, dtype):
    """Equal terms round the same way at every step, so their errors add up instead of cancelling."""
    for feature_count in (127, 129, 4099):
        rows = np.repeat(
            sample_rows(metric, 3, 4, dtype), [1, 2, feature_count // 2, feature_count - feature_count // 2 - 3], axis=1
        )
        params = {"V": np.full(feature_count, 0.3)} if metric == "seuclidean" else {}
        assert_matches_oracle(metric, rows, **params)


@parametrize_dtype
@pytest.mark.parametrize(
    ("metric", "params"),
    [("sqeuclidean", {}), ("minkowski", {"p": 3.2}), ("braycurtis", {}), ("correlation", {}), ("kl_divergence", {})],
)
def test_accuracy_on_a_million_columns(metric, params, dtype):
    X, Y = (np.repeat(dtype([values]), [1, 499_999, 500_000], axis=1) for values in ([900, 0.1, 0.7], [3, 0.4, 0.3]))
    assert_accurate(td.cdist(X, Y, metric, **params), metric, X, Y, **params)


@parametrize_dtype
@pytest.mark.parametrize("metric", WEIGHTED_METRICS)
def test_accuracy_with_tiny_and_huge_weights(metric, dtype):
    params = sample_parameters(metric, 5)[-1]
    scaled = [params["w"] * scale for scale in (1e-300, 1e-16, 1e16, 5e307)]
    for w in (*scaled, [1e150, 1e-150, 0, 1e-140, 1e-145]):
        for rows in list(generate_extreme_rows(metric, dtype))[::3]:
            assert_matches_oracle(metric, rows, **params | {"w": w})


@pytest.mark.parametrize("metric", WEIGHTED_METRICS)
def test_integer_weights_equal_repeated_columns(metric):
    rows, w = np.round(sample_rows(metric, 9, 6) * 20), np.array([2, 3, 0, 1, 7, 5])
    weighted, repeated = td.cdist(rows, rows, metric, w=w), td.cdist(*[np.repeat(rows, w, axis=1)] * 2, metric)
    np.testing.assert_allclose(weighted, repeated, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "braycurtis", "hamming"])
def test_integer_weights_on_integer_rows_are_exact(metric):
    rows, w = np.random.default_rng(0).integers(0, 9, (20, 4)), np.array([2, 3, 7, 5])
    np.testing.assert_array_equal(td.pdist(rows, metric, w=w), td.pdist(np.repeat(rows, w, axis=1), metric))


def test_correlation_with_weights_400_orders_of_magnitude_apart():
    assert_matches_oracle("correlation", sample_rows("correlation", 4, 4), w=[1e200, 1e-200, 2e-200, 3e-200])


@parametrize_dtype
@pytest.mark.parametrize("p", [1e-3, 0.01, 0.5, 0.7, 1, 1.0001, 2.5, 3, 100, 999, 1e4, 1e300, np.inf])
def test_minkowski_accuracy_for_any_p(p, dtype):
    for rows in generate_extreme_rows("minkowski", dtype):
        assert_matches_oracle("minkowski", rows, p=p)


@pytest.mark.parametrize("p", [1e-20, 1e-6, 0.01, 0.7])
def test_minkowski_of_a_single_difference_equals_that_difference(p):
    np.testing.assert_allclose(td.cdist([[0, 1]], [[3, 1], [1e-310, 1]], "minkowski", p=p), [[3, 1e-310]], rtol=1e-12)


@pytest.mark.parametrize("p", [0.01, 0.7])
def test_small_p_accepts_weights_whose_roots_are_out_of_range(p):
    for rows in generate_extreme_rows("minkowski", np.float64):
        assert_matches_oracle("minkowski", rows, p=p, w=[1, 1e-250, 0, 1e-4, 2])


def test_kl_divergence_accuracy_with_base_near_1():
    rows = sample_rows("kl_divergence", 1, 5) * (1 + 1e-5 * sample_rows("kl_divergence", 4, 5, seed=1))
    assert_matches_oracle("kl_divergence", rows.astype(np.float32), base=1.001)


def test_jensenshannon_accuracy_on_nearly_equal_float32_rows():
    rng = np.random.default_rng(0)
    assert_matches_oracle("jensenshannon", (rng.random(64) * (1 + 1e-4 * rng.normal(size=(4, 64)))).astype(np.float32))
