"""Distance matrices, against `torch.cdist`."""

import math
from collections.abc import Iterator
from functools import partial

import tiledist as td

from ..harness import Measurement, compute_speedup
from .harness import import_peer, make_rows, measure_rate, measure_times, report_rate

_TARGET_TERM_RATE = 1e13
_NORMS = {"cityblock": 1.0, "chebyshev": math.inf, "euclidean": 2.0}
_TORCH_ROW_FRACTION = 1 / 64
"""torch's exact kernel takes a block for each pair, so a part of the matrix is timed, and scaled up."""


def time_matrices() -> Iterator[Measurement]:
    """16,384 x 16,384 float32 distances."""
    torch = import_peer("torch")
    for feature_count, metrics in (128, (*_NORMS, "cosine", "canberra", "jensenshannon")), (768, ("euclidean",)):
        x, y = make_rows(16384, feature_count), make_rows(16384, feature_count, seed=1)
        for metric in metrics:
            name = f"cdist {metric}, {feature_count} columns"
            calls = {"tiledist": partial(td.cdist, x, y, metric, device="cuda")}
            if torch is not None and metric in _NORMS:
                a, b = torch.from_dlpack(x), torch.from_dlpack(y)
                row_subset = a[: int(len(a) * _TORCH_ROW_FRACTION)]
                calls["torch"] = partial(torch.cdist, row_subset, b, _NORMS[metric], "donot_use_mm_for_euclid_dist")
                if metric == "euclidean":
                    calls["torch's inexact product"] = partial(torch.cdist, a, b)
            times = measure_times(calls)
            target = _TARGET_TERM_RATE / feature_count if metric in _NORMS else None
            yield report_rate(name, times["tiledist"], len(x) * len(y), target)
            if "torch" in times:
                times["torch"] /= _TORCH_ROW_FRACTION
            yield from (compute_speedup(name, times, None, peer) for peer in calls if peer != "tiledist")
        yield measure_rate(
            f"pdist euclidean, {feature_count} columns", partial(td.pdist, x, device="cuda"), len(x) ** 2 / 2
        )


BENCHMARKS = (time_matrices,)
