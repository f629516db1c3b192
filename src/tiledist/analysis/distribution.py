"""The distance from rows to a distribution."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array, InputType
from tiledist_kernels.measures import CATALOG
from tiledist_kernels.measures.dense import moments

from ..engine.fitting import fitting_blocks
from ..inputs.frames import get_labels
from ..inputs.types import dense
from ..pairwise import cdist
from ..runtime.devices import choose_backend
from ..runtime.diagnostics import warn
from ..sources.tensors import get_origin
from .candidates import validate_option_names


def mahalanobis_to(X: Any, reference: Any, **options: Any) -> Any:
    """Measure each row's distance to the mean of the reference rows, under their covariance (ddof=1).

    Parameters
    ----------
    X : array-like of shape (n, d)
    reference : array-like of shape (m, d)
        Rows with a NaN or infinite value are left out, and a singular covariance is pseudo-inverted, with a warning.
    **options
        `device`, `dtype`, `threads`, `memory` and `progress`, as for `cdist`.

    Returns
    -------
    array of shape (n,)
        Distances, not their squares. For normal data the squares are about chi-square with d degrees of freedom.

    Examples
    --------
    >>> mahalanobis_to([[2], [8]], [[0], [2], [4]])
    array([0., 3.])
    """
    validate_option_names("mahalanobis_to", options)
    rows = dense.read("X", X)
    reference_rows = dense.read_like("reference", reference, "X", rows, get_labels(X))
    backend, fit = (
        choose_backend(options.get("device", "auto"), get_origin(X, reference).gpu_id),
        CATALOG["mahalanobis"].fit,
    )
    assert fit is not None

    def iterate_blocks() -> Iterator[Array]:
        return fitting_blocks(InputType.DENSE, {"reference": reference_rows}, backend)

    with backend.activate(), np.errstate(under="ignore"):
        valid_count = sum(int(backend.xp.isfinite(block).all(axis=1).sum()) for block in iterate_blocks())
        if valid_count < 2:
            raise ValueError(f"reference needs at least 2 rows of finite numbers, not {valid_count}")
        covariance, mean = fit({}, iterate_blocks, backend), moments.compute_means_and_stds(iterate_blocks, backend)[:1]
    if valid_count < len(reference_rows):
        warn(f"rows of reference with a NaN or infinite value are left out: {len(reference_rows) - valid_count:,}")
    if options.get("dtype") is None and all(
        array.dtype.kind == "f" and array.dtype.itemsize <= 4 for array in (rows, reference_rows)
    ):
        options["dtype"] = np.float32
    return cdist(X, mean.astype(np.float64), "mahalanobis", **covariance, **options)[:, 0]
