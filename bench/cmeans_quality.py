"""The decisions of a default c-means fit: the cluster count, the local minimum, and whether there is structure."""

import warnings
from collections import Counter
from collections.abc import Iterator

import numpy as np
from sklearn import datasets

import tiledist as td
from tiledist.clustering.validity import find_choices

from .harness import Measurement

FAMILIES = ("separated", "nested", "profiles", "unequal", "spreads", "overlapping", "elongated", "wide")


def fit_quietly(x: np.ndarray, n_clusters: object, **arguments: object) -> td.FuzzyPartition:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", td.TiledistWarning)
        return td.cmeans(x, n_clusters, device="cpu", **arguments)


def _draw_centers(rng: np.random.Generator, count: int, feature_count: int, min_gap: float) -> np.ndarray:
    """Return the most evenly spaced of 30 random sets of centers, with its closest pair `min_gap` apart."""
    centers = max(rng.normal(size=(30, count, feature_count)), key=lambda rows: td.pdist(rows).min() / rows.std())
    return centers * min_gap / td.pdist(centers).min()


def make_planted(family: str, seed: int) -> tuple[np.ndarray, int]:
    """Return rows with Gaussian noise around 2 to 8 centers, and the number of centers."""
    rng = np.random.default_rng([FAMILIES.index(family), seed])
    count, feature_count = int(rng.integers(2, 9)), int(rng.choice([2, 3, 5, 10, 20]))
    feature_count = int(rng.choice([100, 300])) if family == "wide" else feature_count
    gap = {"overlapping": 3.5, "wide": 12, "spreads": 9, "elongated": 9}.get(family, 6)
    centers = _draw_centers(rng, count, feature_count, gap)
    if family == "nested":
        groups = _draw_centers(rng, int(rng.integers(2, 4)), feature_count, 30)
        centers = np.vstack([group + _draw_centers(rng, int(rng.integers(2, 4)), feature_count, 6) for group in groups])
    elif family == "profiles":  # Three rising and three falling time courses.
        times = np.linspace(0, 1, int(rng.choice([8, 12, 18])))
        rising = np.array([1 / (1 + np.exp(-12 * (times - onset))) - 0.5 for onset in (0.25, 0.5, 0.75)])
        centers = np.vstack([rising, -rising]) * rng.uniform(5, 10)
    size = int(rng.choice([40, 100, 300]))
    sizes = np.geomspace(size, 6 * size, len(centers)).astype(int) // 2 if family == "unequal" else size
    labels = np.repeat(np.arange(len(centers)), sizes)
    noise = rng.normal(size=(len(labels), centers.shape[1]))
    if family == "spreads":
        noise *= rng.permutation(np.geomspace(0.5, 1.5, count))[labels, None]
    elif family == "elongated":
        rotations = np.linalg.qr(rng.normal(size=(count, feature_count, feature_count)))[0]
        noise = np.einsum("kj,kji->ki", noise * np.geomspace(1.8, 0.45, feature_count), rotations[labels])
    return centers[labels] + noise, len(centers)


def _load_labeled() -> Iterator[tuple[str, np.ndarray, int]]:
    for name in ("iris", "wine", "breast_cancer", "digits"):
        x, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name, x / x.std(axis=0) if name in ("wine", "breast_cancer") else x, labels.max() + 1


def measure_selection() -> Iterator[Measurement]:
    """How often a range of 2 to 10 yields the planted count, and the choices on labeled data, from 2 to 12."""
    totals: Counter[str] = Counter()
    seeds = range(100, 110)
    for family in FAMILIES:
        hits: Counter[str] = Counter()
        for seed in seeds:
            x, count = make_planted(family, seed)
            model = fit_quietly(x, range(2, 11))
            hits.update(name for name, choice in find_choices(model.selection).items() if choice == count)
            hits["has_structure"] += bool(model.has_structure)
        totals += hits
        yield Measurement(family, 100 * hits["bic"] / len(seeds), "%", None, detail=str(dict(hits)))
    case_count = len(FAMILIES) * len(seeds)
    yield Measurement(
        "all planted", 100 * totals["bic"] / case_count, "%", 90, detail=f"{dict(totals)} of {case_count}"
    )
    for name, x, count in _load_labeled():
        model = fit_quietly(x, range(2, 13))
        yield Measurement(
            f"{name}, {count} classes", model.n_clusters, "", None, detail=str(find_choices(model.selection))
        )


def measure_local_minima() -> Iterator[Measurement]:
    """The largest excess of a default fit's objective over the best of 40 starts, for c = 3 to 12 and three seeds."""
    cases = [(name, x) for name, x, _ in _load_labeled()]
    for name, x in [*cases, *((family, make_planted(family, 100)[0]) for family in ("nested", "unequal"))]:
        excesses = []
        for count in (3, 5, 7, 8, 10, 12):
            m = fit_quietly(x, count).m
            best = fit_quietly(x, count, m=m, n_init=40, seed=99, tol=1e-3).objective
            excesses += [fit_quietly(x, count, m=m, seed=seed).objective / best - 1 for seed in range(3)]
        yield Measurement(name, round(100 * max(excesses), 2), "%", 1, is_upper_bound=True)


def measure_false_structure() -> Iterator[Measurement]:
    """The fraction of fits of unimodal noise that report structure."""
    rng = np.random.default_rng(1)
    distributions = {
        "normal": rng.standard_normal,
        "correlated normal": lambda shape: rng.standard_normal(shape) @ rng.standard_normal((shape[1], shape[1])),
        "uniform": rng.random,
        "exponential": rng.standard_exponential,
    }
    shapes = (60, 2), (300, 1), (300, 3), (500, 12), (2000, 2), (6000, 8), (100, 300)
    for name, draw in distributions.items():
        results = [fit_quietly(draw(shape), count).has_structure for shape in shapes for count in (2, 4, 7)]
        yield Measurement(name, 100 * np.mean(results), "%", 5, is_upper_bound=True, detail=f"of {len(results)} fits")


BENCHMARKS = (measure_selection, measure_local_minima, measure_false_structure)
