"""Distances are bitwise invariant to the call, the block sizes and the output array."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tests.oracles import METRICS, sample_parameters, sample_rows

X, Y = sample_rows("euclidean", 150, 5), sample_rows("euclidean", 150, 5, seed=1)
CALLS = {
    "cdist": lambda **options: td.cdist(X, Y[:131], **options),
    "square": lambda **options: td.pdist(X, square=True, **options),
    "condensed": lambda **options: td.pdist(X, **options),
    "paired": lambda **options: td.paired(X, Y, **options),
}
parametrize_calls = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
def test_matrix_is_bitwise_invariant_to_block_size(metric, dtype):
    rows = sample_rows(metric, 203, 131, dtype)
    rows[50], rows[77] = rows[3], rows[77] * np.finfo(dtype).max ** 0.6  # Pairs that take the scaled fallback.
    if metric in ("mahalanobis", "seuclidean"):
        rows[77] = rows[78] / 3
    params = td.Index(rows, metric, **sample_parameters(metric, 131)[-1]).params
    matrix = td.cdist(rows, rows, threads=1, **params)
    for options in ({}, {"threads": 3, "memory": "200kB"}, {"threads": 2, "memory": "3MB"}):
        assert_array_equal(td.cdist(rows, rows, **params, **options), matrix, strict=True)
        assert_array_equal(td.pdist(rows, square=True, **params, **options), matrix, strict=True)
        assert_array_equal(td.pdist(rows, **params, **options), matrix[np.triu_indices(203, 1)], strict=True)
    for x_rows, y_rows in ((slice(3, 4), slice(None)), (slice(None), slice(77, 78)), (slice(5, 90, 3), slice(1, 70))):
        assert_array_equal(td.cdist(rows[x_rows], rows[y_rows], **params), matrix[x_rows, y_rows])


@pytest.mark.parametrize(("metric", "dtype"), [(name, "f4" if i % 2 else "f8") for i, name in enumerate(METRICS)])
def test_paired_equals_the_cdist_diagonal(metric, dtype):
    a, b = (sample_rows(metric, 153, 140, dtype, seed) for seed in (0, 1))
    b[7] = a[7]
    for memory in (None, "100kB"):
        assert_array_equal(td.paired(a, b, metric, memory=memory), td.cdist(a, b, metric).diagonal(), strict=True)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "u4", "i2", "u1"])
@pytest.mark.parametrize("feature_count", [1, 5, 37])
def test_result_is_invariant_to_input_strides(dtype, feature_count):
    values = np.random.default_rng(feature_count).integers(-99 * (dtype[0] != "u"), 250, (9001, feature_count))
    queries, rows = values[:3].astype(dtype), values.astype(dtype)
    expected = abs(values[:, None] - values[:3]).sum(axis=2)
    padded = rows.repeat(2, axis=0).repeat(3, axis=1)
    for view in (
        rows,
        np.asfortranarray(rows),
        padded[::2, ::3],
        rows[::-1].copy()[::-1],
        np.tile(rows, 2)[:, :feature_count],
    ):
        assert_array_equal(td.cdist(view, queries, "cityblock"), expected)
        assert_array_equal(td.cdist(queries, view, "cityblock"), expected.T)
        assert_array_equal(td.paired(view, np.broadcast_to(queries[1], rows.shape), "cityblock"), expected[:, 1])


@pytest.mark.parametrize(
    ("metric", "dtype", "order"), [("euclidean", "f4", "C"), ("euclidean", "u1", "F"), ("weighted_jaccard", "f8", "C")]
)
def test_unpacked_kernel_is_bitwise_equal_to_the_packed_one(metric, dtype, order, monkeypatch):
    monkeypatch.setattr("tiledist_kernels.cpu.dense.unpacked._MIN_ELEMENT_COUNT", 0)
    x, y = (np.random.default_rng(0).random((2, 523, 131)) * 200).astype(dtype)
    y[::7] = x[::7]
    if dtype != "u1":
        x[40, 130], x[300], y[300] = np.nan, np.finfo(dtype).max / 1000, np.finfo(dtype).max / 100
    x, y = np.asarray(x, order=order), np.asarray(y, order=order)
    with warnings.catch_warnings(record=True, action="always") as caught:
        actual = td.paired(x, y, metric, device="cpu", threads=1)
        assert ["row 40 of X" in str(warning.message) for warning in caught] == [True] * (dtype != "u1")
        matrix = td.cdist(x, y, metric, device="cpu")
        assert_array_equal(actual, matrix.diagonal())
        for row_indices in ([0], [300, 7], [40]):
            assert_array_equal(
                td.cdist(x[row_indices], y, metric, device="cpu", threads=1, memory="9MB"), matrix[row_indices]
            )
            assert_array_equal(
                td.cdist(x, y[row_indices], metric, device="cpu", threads=1, memory="9MB"), matrix[:, row_indices]
            )
    if metric == "weighted_jaccard":
        y[500, 2] = -1
        with pytest.raises(ValueError, match="row 500, column 2 of Y"):
            td.paired(x, y, metric, device="cpu", threads=1)


def test_streamed_rows_are_validated():
    rows, queries = sample_rows("kl_divergence", 9000, 7), sample_rows("kl_divergence", 3, 7, seed=1)
    calls = (
        lambda: td.cdist(rows, queries, "kl_divergence"),
        lambda: td.cdist(queries, rows, "kl_divergence"),
        lambda: td.paired(rows, queries[np.zeros(9000, int)], "kl_divergence"),
        lambda: td.knn(rows, queries, k=1, metric="kl_divergence"),
    )
    rows[8999, 2] = np.nan
    for call in calls:
        with pytest.warns(td.TiledistWarning, match="row 8999 of"):
            call()
    rows[4321, 5] = -1
    for call in calls:
        with pytest.raises(ValueError, match="row 4321, column 5"):
            call()


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_fitting_is_invariant_to_block_size_and_memory_layout(metric):
    rows = sample_rows(metric, 9000, 4)
    expected = td.cdist(rows[:3], rows, metric, threads=1)
    assert_array_equal(td.cdist(rows[:3], np.asfortranarray(rows), metric, threads=3, memory="50kB"), expected)
    assert td.pdist([[0], [1], [2]], metric, memory=1).tolist() == [1, 2, 1]


@pytest.mark.parametrize("row_count", [1, 2, 15, 16, 17, 63, 64, 65, 257, 1025, 1100])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_partial_panels_and_tiles_write_exactly_the_output(row_count, dtype):
    rows = np.random.default_rng(row_count).integers(0, 999, (row_count, 3)).astype(dtype)
    matrix = abs(rows[:, None] - rows).sum(axis=2)
    for call, expected in (
        (lambda out: td.cdist(rows[:19], rows, "cityblock", out=out), matrix[:19]),
        (lambda out: td.pdist(rows, "cityblock", square=True, out=out), matrix),
        (lambda out: td.pdist(rows, "cityblock", out=out), matrix[np.triu_indices(row_count, 1)]),
        (lambda out: td.paired(rows, rows[::-1], "cityblock", out=out), matrix[:, ::-1].diagonal()),
    ):
        guarded = np.full(expected.size + 128, -1, dtype)
        call(guarded[64:-64].reshape(expected.shape))
        assert_array_equal(guarded, np.pad(expected.ravel(), 64, constant_values=-1))


@parametrize_calls
@pytest.mark.parametrize("memory", [None, "20kB"])
def test_out_accepts_any_layout_byte_order_and_float_dtype(call, memory, tmp_path):
    expected = call()
    shape = expected.shape
    for out in (
        np.empty(shape),
        np.empty(shape, order="F"),
        np.empty((*shape, 2))[..., 1],
        np.empty(shape)[::-1],
        np.empty(shape, ">f8"),
        np.empty(shape, np.float32),
        np.empty(shape, np.float16),
        np.empty(expected.nbytes + 1, np.uint8)[1:].view(np.float64).reshape(shape),
        np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.float64, shape),
    ):
        out[...] = np.nan
        assert call(out=out, memory=memory) is out
        assert_array_equal(out, expected.astype(out.dtype))


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ("f2", "f2", "f4"),
        ("f2", "f4", "f4"),
        ("f4", "f8", "f8"),
        ("f4", "u1", "f8"),
        ("?", "?", "f8"),
        ("i8", "i2", "f8"),
    ],
)
def test_default_result_dtype_follows_the_inputs(x, y, expected):
    assert td.cdist(np.ones((2, 2), x), np.ones((2, 2), y)).dtype == expected


def test_a_narrow_result_does_not_round_the_inputs():
    assert td.cdist([[1.7e9, 0]], [[1.7e9 + 3, 4]], dtype=np.float32).tolist() == [[5]]
    assert td.cdist(np.int32([[2**30]]), np.int32([[2**30 + 1]]), dtype=np.float16).tolist() == [[1]]


def test_float64_result_is_computed_in_float64():
    narrow = X.astype(np.float32)
    assert_array_equal(td.pdist(narrow, dtype=np.float64), td.pdist(narrow.astype(np.float64)), strict=True)


def test_float16_is_rounded_once_over_its_whole_range():
    float16_values = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    midpoints = np.append((float16_values[1:] + float16_values[:-1]) / 2, [65520, 1e9])
    values = np.concatenate([float16_values, midpoints, np.nextafter(midpoints, 0), np.nextafter(midpoints, np.inf)])
    with np.errstate(over="ignore"):
        expected = values.astype(np.float16)
    assert_array_equal(td.cdist([[0]], values[:, None], dtype=np.float16)[0], expected, strict=True)


def test_integer_results_are_exact_or_raise():
    assert_array_equal(td.pdist([[0], [255]], "cityblock", dtype=np.uint8), np.uint8([255]), strict=True)
    assert td.pdist([[0, 0], [1, 1]], "sqeuclidean", w=[2, 3], dtype=int).tolist() == [5]
    for rows, dtype in (([[0], [256]], np.uint8), ([[0], [0.5]], int), ([[0], [2.0**53]], np.int64)):
        with pytest.raises(ValueError, match="does not fit"):
            td.pdist(rows, "cityblock", dtype=dtype)
    with pytest.raises(ValueError, match="does not fit"):
        td.pdist([[0], [np.nan]], dtype=int)


@pytest.mark.parametrize("metric", ["euclidean", "spearman", "seuclidean"])
def test_empty_inputs_give_empty_results(metric):
    assert td.cdist(X[:0], Y, metric).shape == (0, 150)
    assert td.cdist(X, Y[:0], metric).shape == (150, 0)
    params = {"V": np.ones(5)} if metric == "seuclidean" else {}
    assert td.paired(X[:0], Y[:0], metric, **params).shape == (0,)
    for row_count in (0, 1):
        assert td.pdist(X[:row_count], metric, **params).shape == (0,)
        assert td.pdist(X[:row_count], metric, square=True, **params).tolist() == [[0]] * row_count


@parametrize_calls
def test_progress_increases_to_its_total(call, capsys):
    reports = []
    call(progress=lambda done, total: reports.append((done, total)), memory="10kB", threads=1)
    done, totals = zip(*reports, strict=True)
    assert len(done) > 2 and list(done) == sorted(set(done)) and set(totals) == {done[-1]}
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_shown_on_standard_error(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr("tiledist.runtime.progress._QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    td.cdist(X, Y, progress=True, memory="10kB")
    out, err = capsys.readouterr()
    assert not out and "100% of 22,500 pairs" in err
