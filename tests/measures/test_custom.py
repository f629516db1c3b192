"""Custom formulas: tracing, unsupported functions, and the results of the compiled measure."""

import functools
import math
import pickle
import random
from math import exp

import numba
import numpy as np
import pytest

import tiledist as td
from tests.oracles import compute_expected_neighbors
from tiledist_kernels.contract import Axioms
from tiledist_kernels.measures.programs import evaluate_program

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(21, 7)), RNG.normal(size=(19, 7))
SCALE = 2.0


def huber(x, y, delta=0.8):
    difference = abs(x - y)
    if difference <= delta:
        return 0.5 * difference**2
    return delta * (difference - 0.5 * delta)


def term_with_import(x, y):
    from math import tanh

    return sum(tanh(k * (x - y)) for k in range(3)) + max(abs(value) for value in (x, y, 1))


def term_with_unbounded_loop(x, y):
    while x > 1:
        x = x / 2
    return x


def term_with_try(x, y):
    try:
        return x / y
    except ZeroDivisionError:
        return 0


def term_with_raise(x, y):
    if x < 0:
        raise ValueError
    return x


def term_with_many_branches(x, y):
    return sum(1 if x > k * y else 2 for k in range(12))


class Gaussian:
    width = 3

    def __call__(self, x, y):
        return 1 - exp(-((x - y) ** 2) / self.width)


TERMS = [
    huber,
    term_with_import,
    Gaussian(),
    functools.partial(huber, delta=0.1),
    math.hypot,
    np.subtract,
    max,
    numba.njit(lambda x, y: math.cos(x) * y),
    lambda x, y: x != y,
    lambda x, y: 7,
    lambda x, y: (x > 0 and y > 0) or -1 < x < y,
    lambda x, y: x or y,
    lambda x, y: np.nan_to_num(x / (abs(y) + np.finfo(float).eps + np.finfo(np.float64).tiny)) + (x in (0, 1)),
    lambda x, y: int(x) + float(x < y) + round(y) + math.ceil(x) + bool(x) + isinstance(x, float),
    lambda x, y: min(abs(x - y) % 1.5, 1.5 - x // 0.7),
    lambda x, y: x * math.log(x / y) if x > 0 and y > 0 else math.log(abs(y) + 1, 10),
    lambda x, y: abs(x) ** 2.5 + abs(y) ** 0.3 + 2**x + (y + 9) ** -3 + pow(x, 2) + math.pow(abs(x) + 1, y),
    # np.sign returns a NumPy scalar, so ~ gets a NumPy boolean. Python deprecates it on bool.
    lambda x, y: np.where(
        (x > 0) & ~(np.sign(y) > 0), np.clip(x, 0.2, None), np.sign(y) * np.maximum(x * y, np.float64(0.1))
    ),
    lambda x, y: np.float64(2) * np.abs(x) + np.logaddexp(x, y) + np.isclose(x, y) + math.isclose(x, y) + np.fmin(1, y),
    lambda x, y: huber(y, x) + math.erf(x) + math.degrees(math.atan2(x, y)) + math.sqrt(2) * math.pi,
]


def compute_in_python(term, reduce=math.fsum, finish=float, x=X, y=Y):
    term = getattr(term, "py_func", term)
    return np.array([[finish(reduce(list(map(term, a, b)))) for b in y.tolist()] for a in x.tolist()])


@pytest.mark.parametrize("term", TERMS)
def test_a_traced_term_matches_python_evaluation(term):
    values = np.concatenate([X[:4].ravel(), [0, 1, -1, 2.5]])
    x, y = map(np.ravel, np.meshgrid(values, values))
    measure = td.custom(term)
    with np.errstate(all="ignore"):
        result, swapped = (evaluate_program(measure.definition[0], *pair)[-1] for pair in ((x, y), (y, x)))
    expected = list(map(getattr(term, "py_func", term), x.tolist(), y.tolist()))
    np.testing.assert_allclose(result, np.array(expected, float), rtol=1e-13, atol=1e-14)
    if Axioms.SYMMETRY in measure.axioms:
        np.testing.assert_array_equal(result, swapped)


@pytest.mark.parametrize(
    ("term", "symmetric"),
    [
        (huber, True),
        (lambda x, y: (x - y) ** 2 / (abs(y) + abs(x)), True),
        (lambda x, y: min(x, y), True),
        (lambda x, y: x - y, False),
        (lambda x, y: (x - y) ** 3, False),
        (lambda x, y: x < y, False),
        (lambda x, y: x + 1 + y, False),  # It rounds differently with x and y swapped.
    ],
)
def test_symmetry_is_used_only_where_it_is_proved(term, symmetric):
    assert (Axioms.SYMMETRY in td.custom(term).axioms) == symmetric


def test_the_measure_name_depends_on_every_captured_value(monkeypatch):
    def make_scaled_measure(factor):
        return td.custom(lambda x, y: factor * SCALE * abs(x - y))

    before = make_scaled_measure(1)
    assert make_scaled_measure(1) is before
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    changed = [
        make_scaled_measure(1),
        make_scaled_measure(2),
        td.custom(max),
        td.custom(max, reduce="mean"),
        td.custom(max, finish=abs),
    ]
    assert len({measure.name for measure in (before, *changed)}) == 6
    assert [td.cdist([[0]], [[1]], measure).item() for measure in (before, changed[0])] == [2, 3]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda u, v: np.sqrt(np.sum((u - v) ** 2)), "single elements"),
        (lambda u, v: abs(u - v).sum(), "single elements"),
        (lambda u, v: u[0] - v[0], "single elements"),
        (lambda x, y: np.ones(3) * x, "single elements"),
        (lambda x, y: math.gamma(x), r"test_custom.py, line \d+.*math.gamma\(\) is not available"),
        (lambda x, y: [1, 2][x], "needs the actual number"),
        (lambda x, y: (x - y) ^ 2, r"write \*\*"),
        (lambda x, y: None, "gives None"),
        (lambda x, y: x * random.random(), "something else each time"),
        (lambda x: x, r"function of \(x, y\)"),
        ("abs(x - y)", r"function of \(x, y\)"),
        (term_with_unbounded_loop, "fixed count"),
        (term_with_try, "`try` cannot work"),
        (term_with_raise, "raises ValueError"),
        (lambda x, y: sum(math.sin(k * x) for k in range(10**9)), "more than 2000 operations"),
        (term_with_many_branches, "more than 256 paths"),
    ],
)
def test_an_unsupported_function_raises_a_short_error(term, message):
    with pytest.raises(td.FormulaError, match=message) as captured:
        td.custom(term)
    assert len(str(captured.value)) < 220


def test_usage_errors_suggest_the_correct_usage():
    with pytest.raises(ValueError, match="did you mean 'max'"):
        td.custom(huber, reduce=max)
    with pytest.raises(TypeError, match=r"custom\(\)"):
        td.cdist(X, Y, huber)
    with pytest.raises(TypeError, match="no parameter 'w'"):
        td.cdist(X, Y, td.custom(huber), w=np.ones(7))


@pytest.mark.parametrize("reduce", ["max", "min", "mean"])
def test_reductions_keep_negative_terms_and_nan(reduce):
    measure = td.custom(lambda x, y: np.sqrt(x) * y, reduce=reduce)
    x = np.array([[1, 4, 9], [1, -1, 4], [-1, 0, 0]], np.float32)
    y = np.array([[-1, -2, -3], [1, 2, 3]], np.float32)
    with np.errstate(invalid="ignore"):
        expected = getattr(np, reduce)(np.sqrt(x)[:, None] * y, axis=2)
    np.testing.assert_allclose(td.cdist(x, y, measure), expected, rtol=1e-6, strict=True)


def test_float32_rows_neither_overflow_nor_cancel():
    euclidean = td.custom(lambda x, y: (x - y) ** 2, finish=math.sqrt)
    x = np.array([[3e19, 4e19], [3e-30, 4e-30], [3, 4]], np.float32)
    np.testing.assert_allclose(td.cdist(x, x[:1] * 0, euclidean)[:, 0], np.float32([5e19, 5e-30, 5]), rtol=1e-6)
    x = (X + 1000).astype(np.float32)
    canceling_term = lambda x, y: x * x - 2 * x * y + y * y  # noqa: E731
    result = td.cdist(x, x, td.custom(canceling_term))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, compute_in_python(canceling_term, x=x, y=x), rtol=1e-6)


def test_every_call_accepts_an_asymmetric_formula():
    term = lambda x, y: max(x - y, 0) + 0.25 * max(y - x, 0)  # noqa: E731
    measure = td.custom(term)
    matrix = td.pdist(X, measure, square=True)
    np.testing.assert_allclose(matrix, compute_in_python(term, y=X), rtol=1e-13)
    np.testing.assert_array_equal(td.pdist(X, measure, memory=20_000), matrix[np.triu_indices(len(X), 1)])
    np.testing.assert_array_equal(td.paired(X[:-1], X[1:], measure), matrix.diagonal(1))
    np.testing.assert_array_equal(
        td.knn(X, k=3, metric=measure).indices, compute_expected_neighbors(matrix, exclude_self=True, k=3)
    )
    index = pickle.loads(pickle.dumps(td.Index(X, measure)))
    np.testing.assert_array_equal(td.cdist(X, X, **index.params), matrix)
    np.testing.assert_array_equal(index.radius(X, r=3).indices, np.concatenate(compute_expected_neighbors(matrix, r=3)))
    np.fill_diagonal(matrix, np.inf)
    i, j = sorted(np.unravel_index(matrix.argmin(), matrix.shape))
    assert td.duplicates(X, r=matrix.min(), metric=measure).tolist() == [
        i if row == j else row for row in range(len(X))
    ]
    with pytest.warns(RuntimeWarning, match="row 0 of X"):
        assert np.isnan(td.cdist([[np.nan] * 7], X, measure)).all()


def test_a_lambda_measure_unpickles_in_another_process(run_python):
    measure = td.custom(lambda x, y: abs(x - y) * SCALE)
    code = f"import pickle, tiledist; print(tiledist.cdist([[0]], [[4]], pickle.loads({pickle.dumps(measure)!r})))"
    assert run_python(code) == "[[8.]]"
