"""The functions of the screen's bound on NumPy values, against scores in long double."""

import numpy as np
import pytest

from tests.search.adversarial_rows import make_adversarial_rows
from tiledist_kernels.algorithms import screen_bound
from tiledist_kernels.contract import KernelSpec
from tiledist_kernels.measures import CATALOG

LONG_DOUBLE = np.longdouble
FEATURE_COUNT = 37


def make_spec(metric, work, result, **params):
    return KernelSpec.from_binding(CATALOG[metric].bind(FEATURE_COUNT, **params), np.dtype(work), np.dtype(result))


def encode_rows(spec, quantizer, rows, max_code):
    z = screen_bound.transform_coordinate(rows, *quantizer.center_and_factor)
    square = (z * z).sum(axis=1)
    step = np.maximum(abs(z).max(axis=1) / np.float32(max_code), np.float32(screen_bound.MIN_STEP))
    codes, errors = screen_bound.quantize_coordinate(z, step[:, None], 1 / step[:, None])
    sums = ((values * values).sum(axis=1) for values in (codes, errors))
    bounds = screen_bound.compute_row_bounds(spec.variant, step, square, *sums, np.float32(0))
    assert {bound.dtype for bound in bounds} == {np.dtype(np.float32)}
    return np.where(screen_bound.is_quantizable(square)[:, None], codes, 0).astype(np.int64), bounds


def compute_min_distances(spec, rows):
    """Return, for each pair, the smallest distance that the unscreened kernels may return."""
    geometry, rows = spec.variant.formula.geometry, rows.astype(LONG_DOUBLE)
    if geometry.is_product:
        norms = np.sqrt((rows * rows).sum(axis=1))
        distances = -(rows @ rows.T) - 1e-5 * norms * norms[:, None]
    else:
        squares = (((rows[:, None] - rows) * spec.get_step_weights(FEATURE_COUNT)) ** 2).sum(axis=2)
        distances = (squares / geometry.factor) ** (1 / LONG_DOUBLE(geometry.power)) * (1 - 1e-5)
    return distances.astype(spec.variant.result).astype(spec.variant.stored)


def find_passing_pairs(spec, rows, limits, max_code=127):
    """Return whether each pair passes both tests at its limit, or None if the rows have no quantizer."""
    if (quantizer := screen_bound.choose_quantizer(spec, rows[::3])) is None:
        return None
    codes, bounds = encode_rows(spec, quantizer, rows, max_code)
    x = screen_bound.RowBounds(*(bound[:, None] for bound in bounds))
    arguments = (
        codes @ codes.T,
        x,
        bounds,
        screen_bound.compute_score_limit(spec.variant, limits, np.float64(quantizer.scale)),
    )
    return screen_bound.passes_cauchy_schwarz(*arguments) & screen_bound.passes_triangle(*arguments)


@pytest.mark.skipif(np.finfo(LONG_DOUBLE).maxexp <= 1024, reason="needs a long double with a wider range than float64")
@pytest.mark.parametrize(("work", "result"), [("f4", "f4"), ("f4", "f2"), ("f8", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "half_sqeuclidean", "negative_dot"])
def test_pair_passes_at_a_limit_equal_to_its_distance(metric, work, result):
    weights = (
        {"w": 10 ** np.linspace(-6, 6, FEATURE_COUNT) * (np.arange(FEATURE_COUNT) != 2)}
        if metric == "sqeuclidean"
        else {}
    )
    spec, checked_count = make_spec(metric, work, result, **weights), 0
    # Integers up to the largest code are rounded without error, so only the margin keeps their pairs.
    integers = np.random.default_rng(0).integers(120, 128, (20, FEATURE_COUNT)) | (np.arange(FEATURE_COUNT) == 0) * 127
    for name, rows in [
        *make_adversarial_rows(work, 40, FEATURE_COUNT),
        ("integers", np.vstack([integers, -integers]).astype(work) / 7),
    ]:
        rows = rows[np.isfinite(rows).all(axis=1)]
        with np.errstate(all="ignore"):
            limits = compute_min_distances(spec, rows)
            for max_code in (127, 9):
                if (passes := find_passing_pairs(spec, rows, limits, max_code)) is not None:
                    checked_count += 1
                    assert passes.all(), name
            if not spec.variant.formula.geometry.is_product:
                differences = (rows[:, None].astype(LONG_DOUBLE) - rows) * spec.get_step_weights(FEATURE_COUNT)
                assert (
                    np.sqrt((differences**2).sum(axis=2))
                    <= screen_bound.compute_max_euclidean_distances(spec.variant, limits)
                ).all(), name
    assert checked_count > 30


def test_row_bounds_hold_at_every_scale():
    spec, unit_roundoff = make_spec("sqeuclidean", "f4", "f4", w=np.linspace(0.1, 3, FEATURE_COUNT)), 2.0**-24
    quantizer = screen_bound.choose_quantizer(spec, np.vstack([np.eye(FEATURE_COUNT), -np.eye(FEATURE_COUNT)]))
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(2000, FEATURE_COUNT)) * 2.0 ** rng.uniform(-140, 70, (2000, 1))).astype("f4")
    with np.errstate(all="ignore"):
        codes, bounds = encode_rows(spec, quantizer, rows, 127)
    z, decoded = (
        rows * spec.get_step_weights(FEATURE_COUNT) * quantizer.scale,
        codes * bounds.step[:, None].astype("f8"),
    )
    norm, decoded_norm, error = (np.linalg.norm(values, axis=1) for values in (z, decoded, z - decoded))
    is_quantizable = bounds.half_square > -np.inf
    assert (is_quantizable == (norm < 2.0**50)).all()
    assert (bounds.error >= error + 500 * unit_roundoff * norm + screen_bound.MIN_STEP / 2)[is_quantizable].all()
    assert (bounds.length >= np.maximum(norm, decoded_norm))[is_quantizable].all()
    assert (bounds.half_square <= norm**2 * (0.5 - 400 * unit_roundoff) + 2.0**-132).all()
    assert (bounds.half_rounded_square <= decoded_norm**2 * (0.5 - 400 * unit_roundoff)).all()


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "hellinger"])
def test_score_limit_covers_the_rounding_error_of_distances(metric):
    variant, distances = make_spec(metric, "f4", "f4").variant, np.geomspace(1e-9, 1, 500, dtype="f4")
    factor, power, _ = variant.formula.geometry
    scores = factor * (distances.astype("f8") * (1 + 1e-5)) ** power / 2 * 8**2
    ratios = screen_bound.compute_score_limit(variant, distances, np.float64(8)) / scores
    assert ratios.min() >= 1 and ratios.max() < 1.001


@pytest.mark.parametrize("metric", ["euclidean", "negative_dot"])
def test_pair_is_discarded_at_a_limit_slightly_below_its_distance(metric):
    spec, rows = make_spec(metric, "f4", "f4"), np.random.default_rng(0).normal(size=(40, FEATURE_COUNT)).astype("f4")
    limits = compute_min_distances(spec, rows) - np.float32(0.2 if metric == "euclidean" else 1.5)
    assert not find_passing_pairs(spec, rows, limits)[~np.eye(40, dtype=bool)].any()


def test_undefined_rows_never_pass_and_unquantizable_rows_always_pass():
    variant, one = make_spec("euclidean", "f4", "f4").variant, np.float32(1)
    ordinary, undefined, unquantizable = (
        screen_bound.compute_row_bounds(variant, one, np.float32(square), one, one, np.float32(nan_addend))
        for square, nan_addend in ((1e6, 0), (1, np.nan), (2.0**101, 0))
    )
    for passes_test in (screen_bound.passes_cauchy_schwarz, screen_bound.passes_triangle):
        for other in (ordinary, unquantizable):
            for order in (1, -1):
                assert not passes_test(np.int32(0), *(undefined, other)[::order], one * np.inf)
                assert passes_test(np.int32(0), *(unquantizable, other)[::order], one * 0)
