"""Matrices and searches are bitwise equal on a GPU and on the CPU, so `device="auto"` may choose by cost alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import tiledist as td
from tests.cuda.availability import EVERY_VARIANT, require_cuda_backend
from tests.oracles import sample_parameters, sample_rows

ROW_COUNT = 40


def make_rows(metric, input_type, dtype):
    generator = np.random.default_rng(0)
    match input_type:
        case "dense":
            return sample_rows(metric, ROW_COUNT, 19, dtype)
        case "sparse":
            return sparse.csr_array(sample_rows(metric, ROW_COUNT, 19, dtype) * (np.arange(19) % 3 < 2))
        case "bits":
            return generator.random((ROW_COUNT, 150)) < 0.4
        case "strings":
            lengths = np.full(ROW_COUNT, 9) if metric == "hamming" else generator.integers(1, 90, ROW_COUNT)
            return ["".join(generator.choice(list("abcé"), length)) for length in lengths]
        case "table":
            return {"size": generator.normal(size=ROW_COUNT), "color": generator.choice(list("rgb"), ROW_COUNT)}
        case "places":
            return generator.uniform(-90, 90, (ROW_COUNT, 2)).astype(dtype) * np.array([1, 2], dtype)
        case "boxes":
            return np.sort(generator.random((ROW_COUNT, 4)).astype(dtype))
        case "memberships":
            return generator.random((ROW_COUNT, 19)).astype(dtype)
        case "integers":
            return 2**60 + generator.integers(3, size=(ROW_COUNT, 19))
    raise ValueError(f"there are no sample rows of input type {input_type}")


def list_cases():
    for metric, info in td.metrics().items():
        for input_type in info.kinds:
            has_float_types = input_type in ("dense", "places", "boxes", "memberships")
            parameter_set_count = len(sample_parameters(metric, 19)) if input_type == "dense" and EVERY_VARIANT else 1
            for dtype in ("f4", "f8") if has_float_types and EVERY_VARIANT else ("f4",):
                yield from (
                    (metric, input_type, dtype, parameter_index) for parameter_index in range(parameter_set_count)
                )


@pytest.fixture(autouse=True)
def require_gpu():
    require_cuda_backend()


def assert_equal_across_devices(call, *arguments, **options):
    results = [call(*arguments, **options, device=device) for device in ("cuda", "cpu")]
    arrays = [result if isinstance(result, tuple) else [result] for result in results]
    for actual, expected in zip(*arrays, strict=True):
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(("metric", "input_type", "dtype", "parameter_index"), list(list_cases()))
def test_every_metric_is_bitwise_equal(metric, input_type, dtype, parameter_index):
    parameters = sample_parameters(metric, 19)[parameter_index] if input_type == "dense" else {}
    assert_equal_across_devices(td.pdist, make_rows(metric, input_type, dtype), metric, square=True, **parameters)


@pytest.mark.parametrize("feature_count", [1, 5, 140])
@pytest.mark.parametrize("options", [{"metric": "seuclidean"}, {"metric": "mahalanobis"}, {"scale": "standard"}])
def test_fitted_parameters_are_bitwise_equal(feature_count, options):
    rows = np.random.default_rng(0).lognormal(size=(700, feature_count))
    assert_equal_across_devices(td.cdist, rows[:3], rows, **options)


def test_scaled_fallback_and_large_angles_are_bitwise_equal():
    rows = make_rows("euclidean", "dense", "f4") * np.resize(np.float32([1e-30, 1, 1e25]), ROW_COUNT)[:, None]
    assert_equal_across_devices(td.pdist, rows)
    assert_equal_across_devices(td.pdist, np.array([[0.1, 1e18], [0.2, -3e15], [0.3, 1]]), "haversine", degrees=False)


def test_searches_are_bitwise_equal():
    rows = np.round(make_rows("euclidean", "dense", "f4")[:, :4], 1)
    assert_equal_across_devices(td.knn, rows, k=5)
    assert_equal_across_devices(td.radius, rows, rows[:7], r=1.5)
    assert_equal_across_devices(td.duplicates, rows, r=1.0)
