"""`memory=` bounds what a call allocates in addition to its inputs and its result."""

import numpy as np
import pytest

import tiledist as td
from tests.allocations import measure_peak_bytes
from tiledist.runtime.options import parse_memory

ROWS = np.random.default_rng(0).integers(0, 255, (40_000, 96), np.uint8)
CALLS = {
    "cdist": lambda **options: [td.cdist(ROWS[:70], ROWS, **options)],
    "staged": lambda **options: [td.pdist(ROWS[:2000], dtype=np.float16, **options)],
    "transformed": lambda **options: [td.cdist(ROWS[:2], ROWS[:8000], "spearman", **options)],
    "knn": lambda **options: td.knn(ROWS, ROWS[:50], k=5, **options),
    "self knn": lambda **options: td.knn(ROWS[:4000], k=5, **options),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_peak_allocation_is_within_the_memory_budget(call):
    options = {"memory": 2_000_000, "threads": 2, "device": "cpu"}
    result, peak_bytes = measure_peak_bytes(lambda: call(**options))
    assert peak_bytes - sum(array.nbytes for array in result) <= options["memory"]


@pytest.mark.parametrize(
    ("argument", "expected_bytes"),
    [(1000, 1000), (2e9, 2 * 10**9), (1e20, 10**20), ("512mb", 512 * 10**6), ("1.5 GiB", 3 << 29), ("4k", 4000)],
)
def test_parse_memory_accepts_numbers_and_units(argument, expected_bytes):
    assert parse_memory(argument) == expected_bytes
