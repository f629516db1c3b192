"""The threshold that a query shares with a group of rows, on NumPy values, against distances in long double."""

import itertools

import numpy as np
import pytest

from tests.search.adversarial_rows import make_adversarial_rows
from tests.search.test_bound import FEATURE_COUNT, LONG_DOUBLE, compute_min_distances, make_spec
from tiledist.inputs.registry import choose_measure
from tiledist_kernels.algorithms import screen_bound, screen_thresholds
from tiledist_kernels.algorithms.screen_bound import RowBounds
from tiledist_kernels.contract import ContingencyCounts, KernelSpec


def encode_group(spec, quantizer, rows, shares_step):
    coordinates = screen_bound.transform_coordinate(rows, *quantizer.center_and_factor)
    squares = (coordinates * coordinates).sum(axis=1)
    is_quantizable = screen_bound.is_quantizable(squares)
    coordinates = np.where(is_quantizable[:, None], coordinates, 0)
    steps = np.maximum(abs(coordinates).max(axis=1) * ((1 + screen_bound.MARGIN) / 127), screen_bound.MIN_STEP)
    steps = np.full_like(steps, steps.max()) if shares_step else steps
    codes, errors = screen_bound.quantize_coordinate(coordinates, steps[:, None], 1 / steps[:, None])
    sums = ((values * values).sum(axis=1) for values in (codes, errors))
    bounds = screen_bound.compute_row_bounds(spec.variant, steps, squares, *sums, np.float32(0))
    extremes = RowBounds(steps.max(), *(bound.max() for bound in bounds[1:3]), *(bound.min() for bound in bounds[3:]))
    return codes.astype(np.int64), bounds, screen_thresholds.compute_vector_group_terms(extremes)


def find_passing_pairs(spec, rows, limits, group_size, shares_query_step):
    """Return whether each pair passes at its limit, or None if the rows have no quantizer."""
    if (quantizer := screen_bound.choose_quantizer(spec, rows[::3])) is None:
        return None
    query_codes, bounds, _ = encode_group(spec, quantizer, rows, shares_query_step)
    scores = screen_bound.compute_score_limit(spec.variant, limits, np.float64(quantizer.scale))
    passes = np.empty(limits.shape, bool)
    for start in range(0, len(rows), group_size):
        group = slice(start, start + group_size)
        codes, _, group_terms = encode_group(spec, quantizer, rows[group], True)
        query_terms = screen_thresholds.compute_vector_query_terms(
            RowBounds(*(bound[:, None] for bound in bounds)), scores[:, group]
        )
        assert {np.asarray(term).dtype for term in (*query_terms, *group_terms)} == {np.dtype("f4")}
        passes[:, group] = query_codes @ codes.T >= screen_thresholds.compute_threshold(query_terms, group_terms)
    return passes


@pytest.mark.skipif(np.finfo(LONG_DOUBLE).maxexp <= 1024, reason="needs a long double with a wider range than float64")
@pytest.mark.parametrize(("work", "result"), [("f4", "f4"), ("f4", "f2"), ("f8", "f8"), ("f8", "f4")])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "negative_dot"])
def test_pair_passes_at_a_limit_equal_to_its_distance(metric, work, result):
    weights = (
        {"w": 10 ** np.linspace(-6, 6, FEATURE_COUNT) * (np.arange(FEATURE_COUNT) != 2)}
        if metric == "sqeuclidean"
        else {}
    )
    spec, checked_count = make_spec(metric, work, result, **weights), 0
    # Integers up to the largest code are rounded almost exactly, so only the margin keeps them.
    integers = np.random.default_rng(0).integers(120, 128, (20, FEATURE_COUNT)) | (np.arange(FEATURE_COUNT) == 0) * 127
    for name, rows in [
        *make_adversarial_rows(work, 40, FEATURE_COUNT),
        ("integers", np.vstack([integers, -integers]).astype(work) / 7),
    ]:
        rows = rows[np.isfinite(rows).all(axis=1)]
        with np.errstate(all="ignore"):
            limits = compute_min_distances(spec, rows)
            # A group of one row has the least slack.
            for group_size, shares_query_step in itertools.product((1, 8, 40), (False, True)):
                if (passes := find_passing_pairs(spec, rows, limits, group_size, shares_query_step)) is not None:
                    checked_count += 1
                    assert passes.all(), (name, group_size)
    assert checked_count > 90


@pytest.mark.parametrize(("metric", "slack"), [("euclidean", 0.2), ("negative_dot", 1.5)])
def test_pair_is_discarded_at_a_limit_slightly_below_its_distance(metric, slack):
    spec, rows = make_spec(metric, "f4", "f4"), np.random.default_rng(0).normal(size=(40, FEATURE_COUNT)).astype("f4")
    passes = find_passing_pairs(spec, rows, compute_min_distances(spec, rows) - np.float32(slack), 1, False)
    assert not passes[~np.eye(40, dtype=bool)].any()


def test_an_undefined_query_passes_no_group():
    zero = np.float32(0)
    query = screen_thresholds.reject_undefined_query(np.False_, screen_thresholds.QueryTerms(*[zero] * 6))
    for half_square in np.float32([-np.inf, 0, np.inf]):
        group = screen_thresholds.compute_vector_group_terms(RowBounds(zero + 1, zero, zero, half_square, half_square))
        assert screen_thresholds.compute_threshold(query, group) == screen_thresholds.MAX_PRODUCT


SET_METRICS = [
    *((metric, {}) for metric in ("jaccard", "dice", "hamming", "rogerstanimoto", "russellrao", "sokalsneath")),
    ("hamming", {"normalize": False}),
    *(("tversky", {"alpha": alpha, "beta": beta}) for alpha, beta in ((0.9, 0.1), (1, 0), (1e12, 1e-12), (0, 3))),
]


@pytest.mark.parametrize("result", ["f8", "f4", "f2"])
@pytest.mark.parametrize("bit_count", [9, 2048, 65536])
@pytest.mark.parametrize(("metric", "parameters"), SET_METRICS)
def test_sets_pass_at_a_limit_equal_to_their_distance(metric, parameters, bit_count, result):
    generator = np.random.default_rng(bit_count)
    binding = choose_measure(metric, parameters, np.zeros((1, 1), bool)).bind(bit_count, **parameters)
    spec = KernelSpec.from_binding(binding, np.dtype("f8"), np.dtype(result))
    counts = ContingencyCounts(*generator.multinomial(bit_count, generator.dirichlet([0.3] * 4, 3000)).T.astype("f8"))
    sizes = (counts.both + counts.only_y).astype("f4")
    with np.errstate(all="ignore"):
        limits = spec.variant.formula.finish(counts, spec.constants).astype(result).astype(spec.variant.stored)
        query = screen_thresholds.compute_set_query_terms(
            spec.variant, spec.constants, counts.both + counts.only_x, np.float64(bit_count), limits
        )
        exact, widened = (
            screen_thresholds.compute_threshold(query, screen_thresholds.compute_set_group_terms(*extremes))
            for extremes in ((sizes, sizes), (sizes // 2, np.minimum(2 * sizes, bit_count)))
        )
    assert (widened <= exact).all() and (exact <= counts.both).all()
    if result == "f8" and bit_count <= 2048 and metric != "tversky":
        assert (exact == counts.both).all(), "one common member fewer is discarded"


def test_only_an_affine_ratio_is_screened():
    formulas = {name: choose_measure(name, {}, np.zeros((1, 1), bool)).bind(8).formula for name in ("yule", "tanimoto")}
    assert {name: screen_thresholds.has_linear_ratio(formula) for name, formula in formulas.items()} == {
        "yule": False,
        "tanimoto": True,
    }
