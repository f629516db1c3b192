"""The defaults that decide a study: the cluster count, the local minimum, and whether there is structure."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score

import tiledist as td
from tests.cli.conftest import tiledist as tiledist
from tests.clustering.reference import load_iris, make_blobs, make_time_courses
from tiledist.clustering import fitter


def test_default_selects_nested_profiles_and_reports_disagreement(tiledist):
    rows, true_labels = make_time_courses(noise=0.13)
    np.save("courses.npy", rows)
    result = tiledist("cmeans", "courses.npy", "-c", "2-8", "--summary", "s.json", "-o", "labels.npz")
    summary = json.loads(Path("s.json").read_text())
    assert (summary["n_clusters"], summary["choices"]["bic"], summary["choices"]["partition_entropy"]) == (6, 6, 2)
    assert summary["has_structure"] is True
    assert "the criteria disagree: c=2 by" in result.err
    with np.load("labels.npz") as arrays:
        assert adjusted_rand_score(true_labels, arrays["labels"]) > 0.9


def test_bic_differences_match_spherical_mixture():
    rows = make_blobs(240, 70, 4)[0]
    model = td.cmeans(rows, [3, 4], m=1.2)

    def compute_bic(labels):
        means = np.array([rows[labels == label].mean(axis=0) for label in np.unique(labels)])
        densities = norm.logpdf(rows[:, None], means, np.sqrt(((rows - means[labels]) ** 2).mean())).sum(axis=2)
        log_likelihood = logsumexp(densities + np.log(np.bincount(labels) / len(rows)), axis=1).sum()
        return -2 * log_likelihood + (means.size + len(means)) * np.log(len(rows))

    split_rows = td.cmeans(rows, [4, 5], m=1.2)
    assert model.n_clusters == split_rows.n_clusters == 4
    # Up to its constant, the BIC is that of the shared spherical model, which is the best one for these rows.
    constant = len(rows) * 70 * np.log(2 * np.pi * rows.var(axis=0).sum())
    assert model.selection[4]["bic"] + constant == pytest.approx(compute_bic(model.labels))


def test_default_fit_is_near_best_of_40_starts():
    best = td.cmeans(load_iris(), 8, n_init=40, tol=1e-3).objective
    assert best == pytest.approx(17.5, abs=0.1)
    assert max(td.cmeans(load_iris(), 8, seed=seed).objective for seed in range(5)) < 1.01 * best


@pytest.mark.parametrize("n_init", ["auto", 1])
def test_objective_falls_as_cluster_count_rises(n_init):
    model = td.cmeans(load_iris(), range(2, 9), n_init=n_init)
    assert (np.diff([row["objective"] for row in model.selection.values()]) < 0).all()


def test_search_runs_only_on_sample(monkeypatch):
    passes, run_pass = [], fitter.CMeansFitter._run_update_pass
    monkeypatch.setattr(fitter.CMeansFitter, "_run_update_pass", lambda *call: passes.append(1) or run_pass(*call))
    assert td.cmeans(make_blobs(9000, 2, 5, spread=9)[0], 5).n_iter + 1 == len(passes)


@pytest.mark.parametrize(
    ("distribution", "shape", "n_clusters"),
    [
        ("standard_normal", (400, 12), range(2, 8)),
        ("standard_normal", (100, 300), 3),
        ("standard_normal", (5000, 2), 7),
        ("random", (600, 2), 4),
        ("standard_exponential", (500, 1), 3),
    ],
)
def test_noise_has_no_structure_and_warns_once(distribution, shape, n_clusters):
    with pytest.warns(td.TiledistWarning, match="has no structure") as caught:
        model = td.cmeans(getattr(np.random.default_rng(0), distribution)(shape), n_clusters)
    assert (model.has_structure, len(caught)) == (False, 1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_correlated_noise_has_no_structure(metric):
    rng = np.random.default_rng(0)
    with pytest.warns(td.TiledistWarning, match="has no structure"):
        assert (
            td.cmeans(rng.normal(size=(500, 4)) @ rng.normal(size=(4, 4)) + 9, 3, metric=metric).has_structure is False
        )


def test_clusters_have_structure_and_tiny_inputs_are_not_tested():
    grid = np.indices((3, 3)).reshape(2, -1).T.repeat(40, axis=0) + np.random.default_rng(0).normal(0, 0.1, (360, 2))
    assert td.cmeans(grid, 9).has_structure is td.cmeans(load_iris(), 3, metric="seuclidean").has_structure is True
    assert td.cmeans(load_iris()[::15], 2).has_structure is td.cmeans(load_iris(), 1).has_structure is None
