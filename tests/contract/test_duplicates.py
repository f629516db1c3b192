"""The methods of `duplicates` on each device, against their definitions applied to that device's matrix."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

import tiledist as td
from tests.oracles import compute_butina_clusters, compute_leader_clusters
from tests.search.adversarial_rows import compute_components
from tiledist.engine.duplicates import graph_search, pairs
from tiledist.search.duplicates import DuplicateSearch


def make_input(input_type, row_count):
    """Return clustered rows with exact copies, the metric, and the values if some are missing."""
    random = np.random.default_rng(0)
    members = (random.random((4, 24)) < 0.5)[random.integers(0, 4, row_count)] ^ (random.random((row_count, 24)) < 0.1)
    members[-3:] = members[1]
    values = members.reshape(row_count, 4, 6).sum(axis=2).astype("f4")
    incomplete = np.where(members[:, :4] & members[:, 4:8] & (np.arange(4) > 0), np.nan, values)
    return {
        "dense": (values, "euclidean", None),
        "asymmetric": (values + 1, "kl_divergence", None),
        "missing values": (incomplete, "nan_euclidean", incomplete),
        "bits": (members, "jaccard", None),
        "sparse": (csr_array(members.astype("f4")), "cosine", None),
        "strings": (["".join(np.where(row[:8], "a", "b")) for row in members], "levenshtein", None),
    }[input_type]


@pytest.mark.parametrize("input_type", ["dense", "asymmetric", "missing values", "bits", "sparse", "strings"])
def test_methods_match_their_definitions(input_type, device, simulated, monkeypatch):
    row_count = 20 if simulated else 600
    rows, metric, values = make_input(input_type, row_count)
    options = {"metric": metric, "device": device}
    matrix, priority = td.cdist(rows, rows, **options), np.arange(row_count) % 5
    monkeypatch.setattr(graph_search, "_MIN_HASHED_ROWS", 8)
    monkeypatch.setattr(pairs, "_BATCH_FACTOR", 0.001)  # Small inputs are then sampled and split too.
    for r in np.quantile(matrix, [0.3] if simulated else [0.01, 0.1, 0.6], method="lower"):
        for arguments, expected in (
            ({}, compute_leader_clusters(matrix, r, None, values)),
            ({"priority": priority}, compute_leader_clusters(matrix, r, np.argsort(-priority, kind="stable"), values)),
            ({"method": "butina"}, compute_butina_clusters(matrix, r, values)),
            ({"method": "chain"}, compute_components(matrix, r)),
        ):
            assert_array_equal(td.duplicates(rows, r=r, **arguments, **options), expected, strict=True)


def test_distances_to_kept_rows_equal_the_matrix(device):
    rows = make_input("dense", 20)[0]
    search = DuplicateSearch(rows, r=2, device=device)
    kept_rows = search.find_kept_rows()
    expected = td.cdist(rows, rows, device=device)[np.arange(20), kept_rows]
    assert_array_equal(search.measure_distances(kept_rows), expected, strict=True)


@pytest.mark.parametrize("method", ["leader", "butina"])
def test_dense_graph_matches_the_oracle_in_memory_and_in_partitions(method, device, simulated):
    row_count = 70 if simulated else 5000
    rows = np.random.default_rng(0).integers(0, 6, (row_count, 1 if simulated else 4)).astype("f4")
    matrix = td.cdist(rows, rows, device="cpu")  # Square roots of small integers are the same on every device.
    expected = (compute_butina_clusters if method == "butina" else compute_leader_clusters)(matrix, 4)
    for source, memory in ((rows, None), (da.from_array(rows), 40 * row_count * rows.shape[1] // 4)):
        assert_array_equal(td.duplicates(source, r=4, method=method, device=device, memory=memory), expected)


def test_planted_groups_are_recovered(device, simulated):
    """On a GPU 100,000 rows are screened, and the half that are near-identical would be more than a billion pairs."""
    row_count, group_count, feature_count = (30, 9, 8) if simulated else (100_000, 30_000, 64)
    random = np.random.default_rng(0)
    groups = np.where(random.random(row_count) < 0.5, 0, random.integers(0, group_count, row_count))
    rows = random.standard_normal((group_count, feature_count), "f4")[groups]
    rows += random.standard_normal(rows.shape, "f4") / 1000
    _, first_rows, inverse = np.unique(groups, return_index=True, return_inverse=True)
    assert_array_equal(td.duplicates(rows, r=0.1, device=device), first_rows[inverse])
    assert_array_equal(td.duplicates(rows, r=np.inf, device=device), 0)
