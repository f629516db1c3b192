"""Logarithms and powers against mpmath, both on NumPy values and compiled."""

import numba
import numpy as np
import pytest

from tests.oracles import mp
from tiledist_kernels.arithmetic import exp2, exp2_full_range, log2, log2_of_normal, power
from tiledist_kernels.cpu.jit.compiling import traced

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def assert_within_ulps(max_ulps, actual, exact):
    for value, expected in zip(actual, exact, strict=True):
        ulp = np.spacing(actual.dtype.type(float(abs(expected))))
        assert abs(mp.mpf(float(value)) - expected) <= max_ulps * mp.mpf(float(ulp)), (value, expected)


def sample_log_uniform(dtype, min_exponent, max_exponent):
    return (2.0 ** np.random.default_rng(0).uniform(min_exponent, max_exponent, 600)).astype(dtype)


def test_log2_is_accurate_over_full_range_and_near_1(dtype):
    limits = np.finfo(dtype)
    offsets = sample_log_uniform(dtype, -limits.nmant, -1)
    edges = dtype([1, 2, 0.5**0.5, 2**0.5, limits.max, limits.tiny, limits.smallest_subnormal])
    x = np.concatenate(
        [sample_log_uniform(dtype, limits.minexp - limits.nmant, limits.maxexp), 1 + offsets, 1 - offsets, edges]
    )
    with np.errstate(over="ignore"):
        assert_within_ulps(6, log2(x), [mp.log(float(value), 2) for value in x])
    assert log2(dtype([0, 1, 8])).tolist() == [-np.inf, 0, 3]
    assert np.isfinite(log2_of_normal(dtype([0, limits.smallest_subnormal]))).all()


def test_exp2_is_accurate_and_saturates(dtype):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    x = np.concatenate([rng.uniform(limits.minexp + 1, limits.maxexp - 1, 600), rng.uniform(-1, 1, 600)]).astype(dtype)
    assert_within_ulps(4, exp2(x), [2 ** mp.mpf(float(value)) for value in x])
    assert exp2(dtype([-np.inf, -5000, 0, 10, 5000, np.inf])).tolist() == [0, 0, 1, 1024, np.inf, np.inf]


def test_exp2_full_range_is_accurate_from_subnormal_to_max(dtype):
    limits = np.finfo(dtype)
    x = np.linspace(limits.minexp - limits.nmant, limits.maxexp - 0.01, 2000).astype(dtype)
    with np.errstate(over="ignore"):
        assert_within_ulps(4, exp2_full_range(x), [2 ** mp.mpf(float(value)) for value in x])


@pytest.mark.parametrize("p", [1.01, 3.2, 40])
def test_power_is_accurate_for_large_exponents(dtype, p):
    max_exponent = (np.finfo(dtype).maxexp - 4) / p
    x = sample_log_uniform(dtype, -max_exponent, max_exponent)
    exact = [mp.mpf(float(value)) ** float(dtype(p)) for value in x]
    assert_within_ulps(4 + 2 * p, power(x, dtype(p)), exact)


def test_compiled_formula_matches_numpy_evaluation(dtype):
    def evaluate_formula(x):
        return power(x, x * 0 + 2.3) + exp2(log2(x) * 0.7)

    emit = traced()(lambda source, target: target.store(evaluate_formula(source.load(64))))
    x, actual = sample_log_uniform(dtype, -20, 20)[:64], np.empty(64, dtype)
    numba.njit(lambda source, target: emit(source, target))(x, actual)
    np.testing.assert_allclose(actual, evaluate_formula(x), rtol=32 * np.finfo(dtype).eps)
