"""Pruning by principal axes skips most pairs of structured rows, and never one that a scan would return."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiledist as td
from tests.oracles import assert_knn_matches, assert_radius_matches
from tests.search.adversarial_rows import CASES, check_adversarial_case, check_searches, make_adversarial_rows
from tiledist.engine.planning import pruning_costs
from tiledist.engine.pruning import trial
from tiledist.runtime.context import RunContext
from tiledist_kernels.algorithms.projection_bound import make_projection
from tiledist_kernels.contract import KernelSpec, Quantizer
from tiledist_kernels.cpu.backend import CPU
from tiledist_kernels.measures import CATALOG

pytestmark = pytest.mark.filterwarnings("ignore::tiledist.TiledistWarning")


def make_structured_rows(row_count, feature_count, seed=0):
    """Return clustered float32 rows whose variance decays along rotated axes."""
    rng = np.random.default_rng(seed)
    rows = 3 * rng.normal(size=(40, feature_count))[rng.integers(0, 40, row_count)]
    rows += rng.normal(size=rows.shape)
    rotation = np.linalg.qr(rng.normal(size=(feature_count, feature_count)))[0]
    return (rows / np.arange(1, feature_count + 1) @ rotation + 1).astype(np.float32)


@pytest.fixture
def forced_pruning(force_strategy, monkeypatch):
    force_strategy("prune")
    monkeypatch.setattr(pruning_costs, "_MIN_BLOCK_ROWS", 128)


@pytest.fixture
def trial_results(monkeypatch):
    """Return a list that receives the result of each trial."""
    results = []

    def run_trial(*arguments, run_trial=trial.run_trial, **options):
        results.append(run_trial(*arguments, **options))
        return results[-1]

    monkeypatch.setattr(trial, "run_trial", run_trial)
    return results


@pytest.mark.parametrize("case", CASES)
def test_pruning_matches_the_matrix_on_adversarial_rows(case, forced_pruning, trial_results):
    check_adversarial_case(case, 331, (41,))
    assert any(trial_results)


@pytest.mark.parametrize("case", ["euclidean-f4", "euclidean-f8", "cosine", "negative_dot"])
def test_pruning_is_exact_when_the_head_holds_the_whole_row(case, forced_pruning):
    # The bound is then tight, and the tail's norm is the root of a difference that cancels.
    metric, dtype, *_ = CASES[case]
    for name, rows in make_adversarial_rows(dtype, 331, 8):
        try:
            check_searches(np.tile(rows, 5), metric, 6)
        except AssertionError as error:
            error.add_note(name)
            raise


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "negative_dot"])
@pytest.mark.parametrize("block_rows", [128, 1024])
def test_pruning_matches_the_matrix_on_structured_rows(metric, block_rows, forced_pruning, monkeypatch):
    monkeypatch.setattr(pruning_costs, "_MIN_BLOCK_ROWS", block_rows)
    monkeypatch.setattr(pruning_costs, "_MAX_BLOCK_ROWS", block_rows)
    rows = make_structured_rows(1900, 100)
    rows[::50] = rows[1]
    check_searches(rows, metric, 10, threads=2)


def test_pruning_serves_long_lists_and_against(forced_pruning):
    rows = make_structured_rows(9000, 41)
    matrix = td.cdist(rows[:300], rows, device="cpu")
    assert_knn_matches(td.knn(rows, rows[:300], k=350, device="cpu"), matrix, 350)
    assert_knn_matches(td.knn(rows[:300], k=299, device="cpu"), matrix[:, :300], 299, True)
    options = {"r": np.quantile(matrix, 1e-3), "against": rows[300:], "device": "cpu"}
    expected = td.duplicates(rows[:300], **options, context=RunContext(strategy="scan"))
    assert_array_equal(td.duplicates(rows[:300], **options), expected)


@pytest.mark.parametrize("k", [1, 60])
def test_partitions_are_pruned(k, forced_pruning, trial_results):
    rows = make_structured_rows(2500, 41)
    matrix, lazy_rows = td.cdist(rows, rows, device="cpu"), da.from_array(rows, chunks=(700, -1))
    options, r = {"device": "cpu", "memory": "1MB"}, np.quantile(matrix, 0.002)
    assert_knn_matches(td.Neighbors(*da.compute(*td.knn(lazy_rows, k=k, **options))), matrix, k, True)
    assert_radius_matches(td.radius(lazy_rows, r=r, **options), matrix, r, exclude_self=True)
    for method in ("leader", "butina", "chain"):
        expected = td.duplicates(rows, r=r, method=method, device="cpu", context=RunContext(strategy="scan"))
        assert_array_equal(td.duplicates(lazy_rows, r=r, method=method, **options), expected)
    assert sum(map(bool, trial_results)) > 10


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("feature_count", [40, 700])
def test_error_of_a_head_is_bounded(dtype, feature_count):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(feature_count, 15)))[0] + 1e-6 * rng.normal(size=(feature_count, 15))
    tails = rng.normal(size=(300, feature_count)) * 10 ** rng.uniform(-9, 1, (300, 1))
    rows = ((rng.normal(size=(300, 15)) @ axes.T + tails) * 10 ** rng.uniform(-9, 9, (300, 1))).astype(dtype)
    spec = KernelSpec.from_binding(CATALOG["euclidean"].bind(feature_count), np.dtype(dtype), np.dtype(dtype))
    identity = Quantizer(np.array([[0] * feature_count, [1] * feature_count], dtype), 1.0)
    projection = make_projection(axes)
    heads, _ = CPU.projector.project(spec, identity, projection, rows)

    left, _, right = np.linalg.svd(projection.axes[:, :15].astype("f8"), full_matrices=False)
    coordinates = rows.astype("f8") @ (orthonormal := left @ right)
    exact = np.c_[coordinates, np.linalg.norm(rows - coordinates @ orthonormal.T, axis=1)]
    errors, bounds = np.linalg.norm(heads[:, :16] - exact, axis=1), heads[:, 16]
    assert (errors <= bounds).all()
    assert (bounds < 0.02 * np.linalg.norm(rows, axis=1) + 1e-11).all()


def test_trial_accepts_structured_rows_and_rejects_isotropic_rows(trial_results, monkeypatch):
    monkeypatch.setattr(pruning_costs, "_MAX_TRIAL_FRACTION", 1)
    structured = make_structured_rows(12_000, 100)
    for rows in structured, np.random.default_rng(0).normal(size=structured.shape).astype("f4"):
        nearest = td.knn(rows, k=5, device="cpu")
        assert_array_equal(nearest.indices[:50], td.knn(rows, rows[:50], k=6, device="cpu").indices[:, 1:])
    assert list(map(bool, trial_results)) == [True, False]


def test_plan_prunes_only_long_searches_that_fit_the_memory_budget():
    rows = np.broadcast_to(np.arange(128, dtype="f4"), (200_000, 128))
    assert td.explain(td.knn, rows, k=5, device="cpu", memory="1GB").strategy == "prune"
    assert td.explain(td.knn, rows, k=5, device="cpu", memory="50MB").strategy == "screen"
    assert td.explain(td.knn, rows, rows[:500], k=5, device="cpu").strategy == "screen"
    assert td.explain(td.knn, rows, k=5, metric="cityblock", device="cpu").strategy == "scan"


def test_error_names_the_first_invalid_row_by_its_input_index(forced_pruning):
    rows = abs(make_structured_rows(900, 41))
    rows[[402, 700], 3] = -1
    with pytest.raises(ValueError, match="402"):
        td.knn(rows, k=2, metric="hellinger", device="cpu")
