"""A c-means pass, against the usual array code in torch."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import tiledist as td

from ..harness import Measurement, compute_speedup
from .harness import BACKEND, import_peer, make_rows, measure_times, report_rate, scale_count

_SHAPES = (10_000_000, 32, 32, 4), (1_000_000, 768, 256, 1), (200_000, 32, 32, None), (2_000_000, 3, 8, None)
"""Rows, columns, clusters, and the target."""


def _update_with_torch(rows: Any, norms: Any, centers: Any) -> Any:
    """Return the next centers at m=2: two float32 matrix products, with in-place steps between them."""
    weights = norms.addmm(rows, centers.T, alpha=-2).add_(centers.square().sum(1)).clamp_(min=1e-12).reciprocal_()
    weights.div_(weights.sum(1, keepdim=True)).square_()
    return weights.T @ rows / weights.sum(0)[:, None]


def time_pass() -> Iterator[Measurement]:
    """One unaccelerated pass at m=2. tiledist's time is the difference between a long and a short `cmeans` fit."""
    extra_pass_count, torch = scale_count(10, 1), import_peer("torch")
    warnings.simplefilter("ignore", td.TiledistWarning)  # Uniform rows have no clusters.
    for row_count, feature_count, cluster_count, target in _SHAPES:
        rows, name = make_rows(row_count, feature_count), f"{row_count:,} x {feature_count}, c={cluster_count}"
        initial_centers = rows[: scale_count(cluster_count, 2)] + 0.01
        fit = partial(
            td.cmeans, rows, len(initial_centers), m=2, init=initial_centers, tol=0, accelerate=False, device="cuda"
        )
        calls = {"short": partial(fit, max_iter=1), "long": partial(fit, max_iter=1 + extra_pass_count)}
        if torch is not None:
            tensor = torch.from_dlpack(rows)
            calls["torch"] = partial(
                _update_with_torch, tensor, tensor.square().sum(1, True), torch.from_dlpack(initial_centers)
            )
            # The peer's float32 sums of millions of rows are accurate to a few digits only.
            np.testing.assert_allclose(BACKEND.to_host(calls["short"]().centers), calls["torch"]().cpu(), atol=5e-3)
        times = measure_times(calls)
        times["tiledist"] = (times["long"] - times["short"]) / extra_pass_count
        if torch is None:
            yield report_rate(name, times["tiledist"], len(rows) * len(initial_centers))
        else:
            yield compute_speedup(name, times, target, "torch")


BENCHMARKS = (time_pass,)
