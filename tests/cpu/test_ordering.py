"""The partial sort of neighbors matches `np.lexsort` for any distribution of distances."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tiledist_kernels.cpu.reductions import ordering

DISTRIBUTIONS = {
    "uniform": lambda rng, n: rng.random(n),
    "tied": lambda rng, n: rng.integers(0, 3, n),
    "equal": lambda rng, n: np.full(n, 0.7),
    "zeros of both signs": lambda rng, n: rng.choice([0.0, -0.0, 1e-45, -1e-45], n),
    "narrow range and a zero": lambda rng, n: (1e6 + rng.random(n)) * (np.arange(n) > 0),
    "full exponent range": lambda rng, n: rng.choice([-1, 1], n) * 2.0 ** rng.integers(-149, 127, n),
    "infinite": lambda rng, n: rng.choice([-np.inf, np.inf, 0, 1], n),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_partial_sort_matches_lexsort(distribution, dtype):
    rng, sort_partially = np.random.default_rng(0), ordering.build_partial_sort_kernel(np.dtype(dtype)).ctypes
    for count in (1, 2, 9, 48, 49, 64, 700, 20_000):
        distances, indices = DISTRIBUTIONS[distribution](rng, count).astype(dtype), rng.permutation(count) ** 4
        order, k = np.lexsort((indices, distances)), int(rng.integers(1, count + 1))
        for start, stop in ((0, count), (0, k), (k - 1, k)):
            result_distances = distances.copy()
            result_indices = indices.copy()
            scratch = np.full(ordering.count_scratch_words(count) + 9, -7)
            sort_partially(
                result_distances.ctypes.data, result_indices.ctypes.data, count, start, stop, scratch.ctypes.data
            )
            assert_array_equal(result_indices[start:stop], indices[order[start:stop]])
            assert result_distances[start:stop].tobytes() == distances[order[start:stop]].tobytes()
            assert_array_equal(np.sort(result_indices[:start]), np.sort(indices[order[:start]]))
            assert (scratch[-9:] == -7).all()
