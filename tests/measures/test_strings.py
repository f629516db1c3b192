"""The string measures against RapidFuzz and published values, and the accepted string containers."""

import csv
import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tiledist as td
from tests.oracles import assert_knn_matches, assert_radius_matches
from tests.strings import HAN, MEASURES, compute_rapidfuzz_matrix, make_similar_strings, select_nearest_indices
from tiledist_kernels.algorithms.strings import Strings
from tiledist_kernels.cpu.strings.alphabets import find_alphabet
from tiledist_kernels.cpu.strings.tables import SLICED_LAYOUT, build_tables

DATA_DIRECTORY = Path(__file__).parents[3] / "shared/data/strings"
BOUNDARY_LENGTHS = [0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 95, 96, 97, 128, 129]


def read_reference_lines(name):
    if not DATA_DIRECTORY.is_dir():
        pytest.skip("the reference data, ../shared/data, is absent")
    return (DATA_DIRECTORY / name).read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize(("metric", "params"), MEASURES)
def test_every_lane_width_and_text_length_matches_rapidfuzz(metric, params):
    # A panel's longest string sets its lane width, so each width needs enough strings to fill panels of its own.
    Y = make_similar_strings([*BOUNDARY_LENGTHS * 4, *range(1, 9)] * 7 + [300, 700], "abc")
    X = [*Y[:21], *Y[-2:], *make_similar_strings(BOUNDARY_LENGTHS, "abcd", seed=1)]
    result = td.cdist(X, Y, metric, **params)
    assert_allclose(result, compute_rapidfuzz_matrix(X, Y, metric, **params), rtol=0, atol=1e-15)
    assert_array_equal(td.cdist(Y, X, metric, **params), result.T)
    assert not result[np.arange(21), np.arange(21)].any()
    rows, columns = np.indices(result.shape).reshape(2, -1)[:, ::7]
    pairs = [X[i] for i in rows], [Y[j] for j in columns]
    assert_array_equal(td.paired(*pairs, metric, **params), result[rows, columns])


@pytest.mark.parametrize(("metric", "params"), MEASURES)
def test_pruning_loses_no_neighbor(metric, params):
    X = make_similar_strings([*range(1, 12)] * 50 + [*range(20, 140, 2)] * 2, "abcdefghijklmnop")
    matrix = td.pdist(X, metric, square=True, **params)
    others = np.where(np.eye(len(X), dtype=bool), np.inf, matrix)
    assert_array_equal(td.knn(X, k=3, metric=metric, **params).indices, select_nearest_indices(others, 3))
    assert_array_equal(td.knn(X, X[::9], k=2, metric=metric, **params).indices, select_nearest_indices(matrix[::9], 2))
    for r in np.quantile(others.min(axis=1), [0, 0.3, 0.6, 0.9], method="lower"):
        for queries, distances in (None, others), (X[::3], matrix[::3]):
            result = td.radius(X, queries, r=r, metric=metric, **params)
            rows = np.arange(len(distances)).repeat(np.diff(result.offsets))
            assert_array_equal(result.distances, distances[rows, result.indices])
            assert len(set(zip(rows, result.indices, strict=True))) == len(rows) == np.count_nonzero(distances <= r)


@pytest.mark.parametrize(
    ("letters", "normalize"), [("abc", False), ("abc", True), (HAN, False)], ids=["abc", "normalized", "Han"]
)
def test_bit_sliced_kernel_on_many_strings_of_equal_length(letters, normalize):
    X, options = (
        make_similar_strings([*range(33, 42)] * 60 + [130] * 200 + [3] * 300, letters),
        {"normalize": normalize, "threads": 1},
    )
    index, matrix = td.Index(X, "levenshtein", **options), compute_rapidfuzz_matrix(X, X, "levenshtein", normalize)
    assert_array_equal(td.cdist(X, X, "levenshtein", **options), matrix)
    assert_array_equal(index.knn(X[::20], k=9).indices, select_nearest_indices(matrix[::20], 9))
    np.fill_diagonal(matrix, np.inf)
    assert_array_equal(index.knn(k=9).indices, select_nearest_indices(matrix, 9))
    rows = Strings.from_texts(X)
    assert build_tables(rows, find_alphabet(rows.points), SLICED_LAYOUT, lambda _: 0) is not None


@pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")
@pytest.mark.parametrize(("metric", "params"), MEASURES)
def test_operands_are_swapped_for_many_strings_against_few(metric, params):
    X, Y = (
        [*make_similar_strings([*range(40)] * 30, "abc"), None],
        [None, *make_similar_strings(BOUNDARY_LENGTHS, "abcd", seed=1)],
    )
    matrix = td.cdist(Y, X, metric, **params).T
    options = {"metric": metric, "threads": 1, "device": "cpu", **params}
    assert_array_equal(td.cdist(X, Y, **options), matrix)
    assert_knn_matches(td.knn(Y, X, k=3, **options), matrix, 3)
    assert_radius_matches(td.radius(Y, X, r=np.nanmedian(matrix), **options), matrix, np.nanmedian(matrix))


def test_a_distance_that_is_rounded_down_to_the_radius_is_found():
    X, options = ["abc", "ab"], {"metric": "levenshtein", "normalize": True, "dtype": "float16"}
    (distance,) = td.pdist(X, **options)
    assert float(distance) < 1 / 3
    assert_array_equal(td.radius(X[:1], X[1:], r=distance, **options).indices, [0])


@pytest.mark.parametrize("metric", ["levenshtein", "jaro_winkler"])
def test_large_alphabets_match_rapidfuzz(metric):
    X = make_similar_strings([5, 12, 12, 30] * 30 + [90, 200], HAN)
    Y = [*X[::5], "", "plain", "\0\U0010ffff\ud800"]
    assert_allclose(td.cdist(Y, X, metric), compute_rapidfuzz_matrix(Y, X, metric), rtol=0, atol=1e-15)
    assert_allclose(td.cdist(X, Y[-3:], metric), compute_rapidfuzz_matrix(X, Y[-3:], metric), rtol=0, atol=1e-15)
    X, Y = [*X[-len(Y) :], X[-1] * 25], [*Y, X[-2] * 50]
    assert_allclose(td.paired(X, Y, metric), compute_rapidfuzz_matrix(X, Y, metric).diagonal(), rtol=0, atol=1e-15)


def test_known_pairs_give_reference_values():
    assert_array_equal(
        td.paired(["kitten", "a\U0001d11eb", "", ""], ["sitting", "ab", "abc", ""], "levenshtein"), [3, 1, 3, 0]
    )
    assert_array_equal(td.paired(["ab", "ca"], ["ba", "abc"], "osa"), [1, 3])
    assert_array_equal(td.pdist(["", "", "a"], "jaro"), [0, 1, 1])
    assert td.pdist(["abcde", "abcdf"], "jaro")[0] == 2 / 15
    assert td.pdist(["a" * 20_000, "a" * 19_999 + "b"], "jaro")[0] == 1 / 30_000
    assert td.pdist(["abcde", "abcdf"], "jaro_winkler", prefix_weight=0.5)[0] == 0


@pytest.mark.parametrize(
    ("metric", "name"), [("levenshtein", "levenshtein"), ("jaro", "jaro_distance"), ("jaro_winkler", "jaro_winkler")]
)
def test_distances_match_jellyfish_reference_values(metric, name):
    X, Y, values = zip(*csv.reader(read_reference_lines(f"jellyfish-{name}.csv")), strict=True)
    result = td.paired(X, Y, metric)
    assert_allclose(result if metric == "levenshtein" else 1 - result, np.array(values, float), atol=5.1e-4)


@pytest.mark.parametrize("metric", ["osa", "jaro_winkler"])
def test_real_misspellings_match_rapidfuzz(metric):
    misspelled, corrected = zip(
        *(line.split("->") for line in read_reference_lines("codespell-every10th.txt")), strict=True
    )
    assert_allclose(
        td.cdist(misspelled[::20], corrected, metric),
        compute_rapidfuzz_matrix(misspelled[::20], corrected, metric),
        rtol=0,
        atol=1e-15,
    )


@pytest.mark.parametrize("length", [0, 8, 33, 100])
def test_hamming_counts_differing_positions(length):
    values = np.random.default_rng(0).integers(3, size=(70, length))
    X, counts = ["".join(map(str, row)) for row in values], (values[:, None] != values).sum(axis=2)
    assert_array_equal(td.pdist(X, "hamming", square=True), counts)
    assert_array_equal(td.knn(X, X, k=4, metric="hamming").indices, select_nearest_indices(counts, 4))
    if length == 8:
        assert_array_equal(td.cdist(X, X, "hamming", normalize=True), counts / 8)


def test_hamming_requires_equal_lengths_in_each_pair():
    assert_array_equal(td.paired(["ab", "abc"], ["ac", "xbz"], "hamming"), [1, 2])
    assert_array_equal(td.pdist(["Straße", "strasse"], "hamming", process="case"), [0])
    with pytest.raises(ValueError, match="row 1 of Y has length 2 and row 1 of X has length 3"):
        td.paired(["ab", "abc"], ["ac", "xb"], "hamming")
    with pytest.raises(ValueError, match="row 0 of X has length 3 and row 1 of queries has length 2"):
        td.knn(["abc"], [None, "ab"], k=1, metric="hamming")
    with pytest.raises(ValueError, match="row 2500 of X has length 3 and row 0 of X has length 2"):
        td.duplicates(["ab"] * 2500 + ["abc"], r=0, metric="hamming")


WORDS = ["cafe", None, "café", "naïf"]
STRING_CONTAINERS = {
    "tuple": lambda: tuple(WORDS),
    "NaN": lambda: [word or np.nan for word in WORDS],
    "objects": lambda: np.array(WORDS, object),
    "column of objects": lambda: np.array(WORDS, object)[:, None],
    "masked": lambda: np.ma.array([word or "?" for word in WORDS], mask=[0, 1, 0, 0]),
    "StringDType": lambda: np.array(WORDS, np.dtypes.StringDType(na_object=None)),
    "pandas": lambda: pd.Series(WORDS, index=[9, 7, 8, 0]),
    "pandas NA": lambda: pd.array(WORDS, "string"),
    "pandas categories": lambda: pd.DataFrame({"word": pd.Categorical(WORDS)}),
    "pandas index": lambda: pd.Index(WORDS),
    "Arrow slice": lambda: pa.array(["x", *WORDS], pa.large_string())[1:],
    "Arrow chunks": lambda: pa.table({"word": pa.chunked_array([WORDS[:1], WORDS[1:]])}),
    "Arrow dictionary": lambda: pa.array(WORDS).dictionary_encode(),
    "Polars": lambda: pytest.importorskip("polars").Series(WORDS),
    "Polars frame": lambda: pytest.importorskip("polars").DataFrame({"word": WORDS}),
}


@pytest.mark.parametrize("form", STRING_CONTAINERS)
@pytest.mark.parametrize("metric", ["levenshtein", "hamming"])
def test_every_container_of_strings_and_nulls_is_accepted(form, metric):
    with pytest.warns(td.TiledistWarning, match=r"1 row with a null in place of a string.* \(row 1 of X\)"):
        result = td.pdist(STRING_CONTAINERS[form](), metric)
    assert_array_equal(result, [np.nan, 1, 3, np.nan, np.nan, 3])


def test_nulls_are_excluded_from_searches():
    X = [None, "", "a", None]
    with pytest.warns(td.TiledistWarning, match="rows 0, 3 of X"):
        assert_array_equal(td.knn(X, k=2, metric="levenshtein").indices, [[-1, -1], [2, -1], [1, -1], [-1, -1]])
    with pytest.warns(td.TiledistWarning):
        assert_array_equal(td.duplicates(X, r=9, metric="levenshtein"), [0, 1, 1, 3])
    with pytest.warns(td.TiledistWarning):
        assert_array_equal(td.paired(X, ["a", None, "b", None], "levenshtein"), [np.nan, np.nan, 1, np.nan])
    with pytest.warns(td.TiledistWarning):
        assert np.isnan(td.cdist(["a"], [None], "levenshtein")).all()
    assert td.cdist([], ["a"], "levenshtein").shape == (0, 1)


@pytest.mark.parametrize(
    ("X", "params", "error", "message"),
    [
        ("abc", {}, TypeError, r"X is one string.*\[X\]"),
        (["a", 1], {}, TypeError, "row 1 of X is 1, not a string"),
        (np.array([b"a"]), {}, TypeError, "row 0 of X is b'a', not a string; decode it"),
        ({"a", "b"}, {}, TypeError, "not set"),
        (np.zeros((2, 2)), {}, ValueError, r"shape \(2, 2\)"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), {}, ValueError, "X has 2 columns"),
        (["a" * 300, "b" * 300], {"dtype": "uint8"}, ValueError, "300"),
        (["a"], {"normalize": "yes"}, TypeError, "True or False"),
        (["a"], {"process": "accent"}, ValueError, "did you mean 'accents'"),
        (["a", "b"], {"process": len}, TypeError, "must return a string"),
        (["a"], {"metric": "jaro_winkler", "prefix_weight": 2}, ValueError, "from 0 to 1"),
    ],
)
def test_invalid_input_raises_a_specific_error(X, params, error, message):
    with pytest.raises(error, match=message):
        td.pdist(X, **{"metric": "levenshtein", **params})


@pytest.mark.parametrize(
    ("process", "text", "plain", "other"),
    [
        ("case", "STRAßE É", "strasse e\u0301", "strasse e"),
        ("accents", "Łódź ﬁn e\u0301 Ø", "Lodz fin e O", "lodz fin e o"),
        ("accents", "किताब", "किताब", "कतब"),
        ("punctuation", " «a»--b,  c+ ", "a b c", "abc"),
        (["token_order"], "b  a", "a b", "ab"),
        (True, "Émile, ZOLA", "zola emile", "zola"),
        (str.strip, " a ", "a", "A"),
    ],
)
def test_each_process_step_normalizes_its_differences(process, text, plain, other):
    assert_array_equal(td.cdist([text], [plain, other], "levenshtein", process=process) > 0, [[False, True]])


def test_results_are_bitwise_invariant_to_block_size_and_threads():
    X = make_similar_strings([*range(3, 30)] * 30, "abcde")
    condensed, nearest = td.pdist(X, "jaro", threads=1), td.knn(X, k=50, metric="jaro", threads=1)
    assert_array_equal(condensed, td.cdist(X, X, "jaro")[np.triu_indices(len(X), 1)])
    assert_array_equal(td.pdist(X, "jaro", threads=3, memory="3MB"), condensed)
    assert_array_equal(td.knn(X, k=50, metric="jaro", threads=3, memory="3MB"), nearest)


def test_an_index_keeps_its_strings_and_parameters():
    X = make_similar_strings([6] * 1500, "abcdABCD")
    queries, index = X[:70], td.Index(X, "levenshtein", process="case")
    matrix = td.cdist(queries, X, **index.params)
    X[:] = ["gone"] * len(X)
    assert_array_equal(pickle.loads(pickle.dumps(index)).knn(queries, k=50).indices, select_nearest_indices(matrix, 50))


def test_duplicates_with_many_identical_rows():
    from scipy.sparse.csgraph import connected_components

    words = make_similar_strings([*range(4, 12)] * 20, "abcdefgh")
    word_indices = np.random.default_rng(0).integers(len(words), size=60_000)
    labels = connected_components(compute_rapidfuzz_matrix(words, words, "levenshtein") <= 1)[1][word_indices]
    first = np.unique(labels, return_index=True)[1]
    assert_array_equal(
        td.duplicates(np.array(words)[word_indices], r=1, metric="levenshtein", method="chain"), first[labels]
    )


@pytest.mark.parametrize("kind", [str, object])
def test_dask_columns_are_lazy_and_bitwise_equal_to_lists(kind):
    import dask.array as da

    X, options = (
        make_similar_strings([*range(3, 9)] * 50, "abcAB"),
        {"metric": "levenshtein", "process": "case", "memory": "200kB"},
    )
    lazy = da.from_array(np.array(X, kind), chunks=70)
    for call in (
        lambda rows: td.cdist(rows, X[:9], **options),
        lambda rows: td.pdist(rows, **options),
        lambda rows: td.paired(rows, X[::-1], **options),
        lambda rows: td.knn(rows, k=3, **options).indices,
    ):
        result = call(lazy)
        assert isinstance(result, da.Array)
        assert_array_equal(result.compute(), call(X))
    assert_array_equal(td.radius(lazy, r=1, **options).indices, td.radius(X, r=1, **options).indices)
    assert_array_equal(td.duplicates(lazy, r=1, **options), td.duplicates(X, r=1, **options))
    assert_array_equal(td.Index(lazy, **options).knn(X[:4], k=2), td.knn(X, X[:4], k=2, **options))


def test_dask_reports_invalid_rows_at_compute_by_global_index():
    import dask.array as da

    def compute_lazy_matrix(invalid_value, metric):
        values = np.array(["ab"] * 150 + [invalid_value] + ["ac"] * 50, object)
        return td.pdist(da.from_array(values, chunks=64), metric, square=True, memory="100kB")

    with_number, unequal_lengths, with_null = (
        compute_lazy_matrix(7, "levenshtein"),
        compute_lazy_matrix("abc", "hamming"),
        compute_lazy_matrix(None, "levenshtein"),
    )
    with pytest.raises(TypeError, match="row 150 of X is 7"):
        with_number.compute()
    with pytest.raises(ValueError, match="row 150 of X has length 3"):
        unequal_lengths.compute()
    with pytest.warns(td.TiledistWarning, match="row 150 of X"):
        assert np.isnan(with_null.compute()[150]).all()


@pytest.mark.parametrize(
    ("marked", "plain"),
    [
        ("Y\u0131ld\u0131z", "YILDIZ"),
        ("İstanbul", "ISTANBUL"),
        ("שָׁלוֹם", "שלום"),
        ("בְּרֵאשִׁ֖ית", "בראשית"),
        ("مُحَمَّد", "محمد"),
        ("ٱلرَّحْمَٰن", "الرحمن"),
        ("محـــمد", "محمد"),
        ("ܫܠܳܡܳܐ", "ܫܠܡܐ"),
        ("\u200f" + "שלום", "שלום"),
        ("hy\xadphen", "hyphen"),
    ],
)
def test_process_removes_optional_marks(marked, plain):
    assert td.cdist([marked], [plain], "levenshtein", process="all") == 0


@pytest.mark.parametrize("words", [("कुल", "कल"), ("กิน", "กน"), ("が", "か"), ("ދި", "ދަ")])
def test_process_keeps_marks_that_spell_words(words):
    assert td.pdist(words, "levenshtein", process="all") == 1


def test_strings_that_a_function_empties_are_undefined():
    with pytest.warns(td.TiledistWarning, match="rows 0, 1 of X"):
        result = td.pdist(["12", "34", "a1", "b2"], "hamming", process=lambda text: text.strip("1234"))
    assert_array_equal(result, [np.nan] * 5 + [1])


def test_the_winkler_threshold_is_decided_exactly():
    # With distinct letters, the common prefix is all that matches, so the Jaro distance has a closed form.
    cases = [(m, n, c) for m in range(1, 41) for n in range(1, 41) for c in range(1, min(m, n) + 1)]
    distances = [1 - (Fraction(c, m) + Fraction(c, n) + 1) / 3 for m, n, c in cases]
    assert distances.count(Fraction(3, 10)) > 20
    expected = [
        float(d * (1 - Fraction(min(c, 4), 10)) if d < Fraction(3, 10) else d)
        for d, (_, _, c) in zip(distances, cases, strict=True)
    ]
    X, Y = [HAN[:c].ljust(m, "x") for m, _, c in cases], [HAN[:c].ljust(n, "y") for _, n, c in cases]
    np.testing.assert_allclose(td.paired(X, Y, "jaro_winkler"), expected, rtol=1e-14)
