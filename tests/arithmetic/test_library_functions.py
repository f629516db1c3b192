"""The functions that users' formulas may call, against the C library, on NumPy values."""

import math

import numpy as np
import pytest

from tiledist_kernels.measures.programs import OPERATIONS

SPECIAL_VALUES = [
    0,
    1,
    2,
    3,
    0.5,
    1.5,
    2.5,
    1e-310,
    1e-20,
    26.5,
    709.7,
    710.4,
    745,
    1000,
    1e13,
    1e300,
    1.7e308,
    np.inf,
    np.nan,
]
RNG = np.random.default_rng(0)
MAGNITUDES = np.concatenate(
    [SPECIAL_VALUES, RNG.uniform(0, 7, 3000), 10 ** RNG.uniform(-20, 3, 3000), np.pi / 2 * np.arange(99)]
)
VALUES = np.concatenate([MAGNITUDES, -MAGNITUDES])
UNARY_NAMES = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"


def assert_close(actual, expected, rtol):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=2e-323)


@pytest.fixture(autouse=True)
def ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("name", UNARY_NAMES.split())
def test_unary_function_matches_numpy(name):
    values = VALUES[~(abs(VALUES) > 1e6) | np.isinf(VALUES)] if name in ("sin", "cos", "tan") else VALUES
    assert_close(OPERATIONS[name][0](values), getattr(np, name)(values), 2e-15)


def test_sin_returns_nan_above_max_angle():
    assert np.isnan(OPERATIONS["sin"][0](np.float64(1e15)))


@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_function_matches_math_module(name):
    assert_close(OPERATIONS[name][0](VALUES), np.vectorize(getattr(math, name))(VALUES), 1e-13)


@pytest.mark.parametrize("name", ["floor", "trunc", "rint"])
def test_rounding_is_exact(name):
    np.testing.assert_array_equal(OPERATIONS[name][0](VALUES), getattr(np, name)(VALUES))


def test_logarithms_are_exact_at_powers_of_their_base():
    powers = np.arange(-300.0, 300)
    np.testing.assert_array_equal(OPERATIONS["log10"][0](np.array([float(f"1e{n:.0f}") for n in powers])), powers)
    np.testing.assert_array_equal(OPERATIONS["log2"][0](2.0**powers), powers)


@pytest.mark.parametrize(("name", "rtol"), [("atan2", 2e-15), ("hypot", 1e-15), ("copysign", 0), ("pow", 5e-13)])
def test_binary_function_matches_numpy(name, rtol):
    samples = np.concatenate([MAGNITUDES[:80], -MAGNITUDES[:80]])
    x, y = map(np.ravel, np.meshgrid(samples, samples))
    assert_close(OPERATIONS[name][0](x, y), getattr(np, name)(x, y), rtol)


@pytest.mark.parametrize(
    ("name", "expected"), [("fmod", np.fmod), ("modulo", np.mod), ("floor_divide", np.floor_divide)]
)
def test_remainders_are_exact(name, expected):
    x, y = map(np.ravel, np.meshgrid(np.arange(-40, 40) / 10, [0.1, -0.1, 0.3, 1, -3, 360, 0]))
    np.testing.assert_array_equal(OPERATIONS[name][0](x, y), expected(x, y))
