"""The set measures, for any length, density and input format."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance

import tiledist as td
from tests.oracles import assert_knn_matches, compute_expected_neighbors
from tiledist.formats import read_rows
from tiledist_kernels.cpu.sets import producer as sets_producer
from tiledist_kernels.cpu.sets import slices

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
requires_reference_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="the published fingerprints are not in ../shared/data"
)

SET_METRICS = [name for name, info in td.metrics().items() if "bits" in info.kinds]


def make_random_sets(row_count, bit_count, seed=0):
    """Return Boolean rows with densities from 0 to 1."""
    rng = np.random.default_rng(seed)
    return rng.random((row_count, bit_count)) < rng.permutation(np.linspace(0, 1, row_count))[:, None]


def pack_bits(values):
    return td.Bits(np.packbits(values, axis=1), values.shape[1])


@pytest.mark.parametrize("use_bit_slices", [False, True])
@pytest.mark.parametrize("bits", [1, 63, 129, 881, 2048, 8200, 16384, 140_001])
def test_set_distances_are_exact_for_any_bit_count(bits, use_bit_slices, monkeypatch):
    monkeypatch.setattr(sets_producer._SetBlock, "_are_slices_profitable", lambda *_: use_bit_slices)
    values = make_random_sets(21, bits)
    assert_array_equal(td.pdist(pack_bits(values), "jaccard"), distance.pdist(values, "jaccard"))
    assert_array_equal(
        td.paired(values, values[::-1], "jaccard"), np.diag(distance.cdist(values, values[::-1], "jaccard"))
    )
    counts = (values[:, None] != values).sum(axis=2)
    result = td.knn(pack_bits(values), k=3, metric="hamming", normalize=False, dtype=np.int32)
    assert_array_equal(result.indices, compute_expected_neighbors(counts, exclude_self=True, k=3))
    assert_array_equal(result.distances, np.take_along_axis(counts, result.indices, 1))


@pytest.mark.parametrize("three_inputs", [False, True])
def test_both_carry_save_adders_count_correctly(three_inputs, monkeypatch):
    monkeypatch.setattr(slices, "_HAS_TERNARY_LOGIC", three_inputs)
    monkeypatch.setattr(
        slices, "_apply_truth_table", lambda table, a, b, c: (table >> 4 * a + 2 * b + c & 1).astype(bool)
    )
    terms = (np.arange(1 << 20) >> np.arange(20)[:, None] & 1).astype(bool)
    adder = slices._Adder(terms[16:])
    carry = adder.add(terms.__getitem__)
    assert_array_equal(
        2 ** np.arange(5) @ [*adder.digits, carry], terms[:16].sum(axis=0) + 2 ** np.arange(4) @ terms[16:]
    )


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        *((metric, {}) for metric in SET_METRICS if metric != "tversky"),
        ("tversky", {"alpha": 0.9, "beta": 0.1}),
        ("tversky", {"alpha": 0, "beta": 1e12}),
        ("jaccard", {"dtype": "float16"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*no set bit:tiledist.TiledistWarning")
def test_popcount_pruning_loses_no_neighbor(metric, params, monkeypatch):
    X = make_random_sets(1100, 24)
    monkeypatch.setattr(sets_producer._SetBlock, "_are_slices_profitable", lambda self, queries, searching: searching)
    matrix = td.cdist(X, X, metric, **params)
    for options in ({}, {"memory": "100kB", "threads": 3}):
        options |= {"metric": metric, **params}
        assert_knn_matches(td.knn(X, k=5, **options), matrix, 5, exclude_self=True)
        for r in np.unique(matrix)[[0, 3]]:
            result = td.radius(X, X[:70], r=r, **options)
            assert_array_equal(result.indices, np.concatenate(compute_expected_neighbors(matrix[:70], r=r)))
            result = td.radius(X, r=r, **options)
            assert_array_equal(
                result.indices, np.concatenate(compute_expected_neighbors(matrix, exclude_self=True, r=r))
            )


@pytest.mark.parametrize(
    ("metric", "x", "y", "params", "expected"),
    [
        ("dice", [3, 0, 2], [2, 1, 0], {}, 1 / 2),
        ("jaccard", [3, 0, 2], [2, 1, 0], {}, 2 / 3),
        *(
            (metric, [0, 0], [0, 0], {}, metric == "russellrao")
            for metric in SET_METRICS
            if metric not in ("tanimoto", "tversky")
        ),
        ("tanimoto", [1] * 10, [1] * 7 + [0] * 3, {}, 0.3),
        ("tversky", [1, 1, 0, 0], [1, 1, 1, 1], {"alpha": 1, "beta": 0}, 0),
        ("tversky", [1, 1, 1, 1], [1, 1, 0, 0], {"alpha": 1, "beta": 0}, 0.5),
        ("jaccard", [-1, 1e-320, -0.0], [2**53, 0, 0], {}, 0.5),
    ],
)
def test_known_distance_is_found_at_that_radius(metric, x, y, params, expected):
    assert td.cdist([x], [y], metric, **params) == expected
    assert td.radius([y], [x], r=float(expected), metric=metric, **params).indices.tolist() == [0]


def test_every_input_format_gives_the_same_result(tmp_path):
    values = make_random_sets(9, 21)
    expected, bytes_ = distance.cdist(values, values, "jaccard"), np.packbits(values, axis=1)
    wide = np.hstack([bytes_, np.zeros((9, 2), np.uint8)])
    np.save(tmp_path / "bits.npy", wide)
    stores = wide, np.asfortranarray(wide), wide.tolist(), np.load(tmp_path / "bits.npy", mmap_mode="r")
    for X in (values.tolist(), values * -3, values * 0.5, *(td.Bits(store, 21) for store in stores)):
        assert_array_equal(td.cdist(X, values, "jaccard"), expected, strict=True)


@pytest.mark.parametrize("rows", [1, 64, 131])
@pytest.mark.parametrize("bits", [1, 11, 64, 65, 200])
def test_bits_are_packed_from_any_memory_layout(rows, bits):
    values = np.random.default_rng(0).random((rows, bits)) < 0.5
    padded, spaced = np.pad(values, ((0, 0), (0, 70)), constant_values=True), values.repeat(10, axis=1)
    layouts = padded[:, :bits], np.asfortranarray(padded)[:, :bits], spaced[:, ::5].copy()[:, ::2], spaced[:, ::10]
    layouts += np.flip(np.flip(values).copy()), np.flip(np.flip(values).copy("F")), np.int8(-2) * values
    padded_bytes = np.pad(np.packbits(values, axis=1), ((0, 0), (0, 9)), constant_values=255)
    for X in (*layouts, td.Bits(padded_bytes[:, :-9], bits)):
        assert_array_equal(td.cdist(X, pack_bits(values[:3]), "jaccard"), distance.cdist(values, values[:3], "jaccard"))


def test_a_radius_search_resumes_with_the_same_strategy_after_its_buffer_fills(monkeypatch):
    strategies = itertools.cycle([False, True])
    monkeypatch.setattr(sets_producer._SetBlock, "_are_slices_profitable", lambda *_: next(strategies))
    X = make_random_sets(300, 24)
    assert_array_equal(np.diff(td.radius(X, X, r=1, metric="jaccard", threads=1).offsets), 300)


def test_other_measures_and_weights_read_bits_as_zeros_and_ones():
    values, w = make_random_sets(9, 21), np.arange(21)
    assert_array_equal(td.pdist(pack_bits(values)), td.pdist(values * 1.0))
    assert_allclose(td.pdist(pack_bits(values), "jaccard", w=w), distance.pdist(values, "jaccard", w=w), rtol=1e-14)


def test_hamming_compares_numbers_unless_all_rows_are_booleans_or_some_are_bits():
    booleans, numbers = np.array([[True, False]]), [[2, 0]]
    assert td.cdist(numbers, booleans, "hamming") == td.Index(booleans, "hamming").knn(numbers, k=1).distances == 0.5
    assert td.cdist(numbers, pack_bits(booleans), "hamming") == 0


def test_an_index_copies_its_bits_and_can_be_pickled():
    bits = pack_bits(make_random_sets(9, 128))
    index, expected = td.Index(bits, "hamming"), td.knn(bits, k=2, metric="hamming")
    bits.packed[:] = 0
    for restored in (index, pickle.loads(pickle.dumps(index))):
        assert_array_equal(restored.knn(k=2), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: td.Bits(np.zeros((2, 2), bool), 9), TypeError, "uint8, not bool"),
        (lambda: td.Bits([[256]], 8), TypeError, "uint8, not int"),
        (lambda: td.Bits(np.zeros(2, np.uint8), 9), ValueError, "two dimensions"),
        (lambda: td.Bits([[0, 0]], 17), ValueError, "hold 16 bits"),
        (lambda: td.Bits([[0]], 0), ValueError, "at least 1"),
        (lambda: td.Bits([[0]], 8)[0], TypeError, "a slice"),
        (lambda: td.cdist(td.Bits([[0]], 8), td.Bits([[0]], 7), "dice"), ValueError, "7 columns, but X has 8"),
        (lambda: td.pdist([[1]], "tversky", alpha=-1), ValueError, "alpha must be 0, or from"),
        (lambda: td.pdist([[1]], "tversky", alpha=0, beta=0), ValueError, "both 0"),
        (lambda: td.Bits([[0]], 8, bitorder="msb"), ValueError, "'big' or 'little'"),
        (lambda: td.pdist([[1]], "tversky", w=[1]), TypeError, "no parameter 'w'"),
        (lambda: td.pdist(np.broadcast_to(True, (1, 2**30)), "dice"), ValueError, "or more as sparse rows"),
    ],
)
def test_invalid_input_raises_a_specific_error(call, error, message):
    with pytest.raises(error, match=message):
        call()


@requires_reference_data
def test_jaccard_matches_the_scipy_reference_matrix():
    result = td.pdist(np.loadtxt(DATA_DIRECTORY / "scipy" / "pdist-boolean-inp.txt"), "jaccard")
    assert_allclose(result, np.loadtxt(DATA_DIRECTORY / "scipy" / "pdist-jaccard-ml.txt"), rtol=2e-7)


@requires_reference_data
@pytest.mark.parametrize(("name", "bits"), [("targets", 1021), ("chebi_rdmaccs", 166)])
def test_real_fingerprints_match_python_integer_arithmetic(name, bits):
    path = DATA_DIRECTORY / "fingerprints" / f"{name}.fps"
    numbers = [int(line.split()[0], 16) for line in path.read_text().splitlines() if line[0] != "#"]
    matrix = np.array([[(a ^ b).bit_count() / ((a | b).bit_count() or 1) for b in numbers] for a in numbers[:50]])
    X = read_rows(path).values
    assert X.shape == (len(numbers), bits)
    assert_array_equal(td.cdist(X[:50], X, "tanimoto"), matrix)
    assert_array_equal(
        td.radius(X, X[:50], r=0.3, metric="tanimoto").indices,
        np.concatenate(compute_expected_neighbors(matrix, r=0.3)),
    )
