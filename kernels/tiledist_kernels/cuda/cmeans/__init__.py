"""A c-means pass over one block of rows: `fused` if the clusters fit shared memory, and otherwise `staged`.

Every thread block accumulates private partial sums, which are then added in float64. There are no atomics, so results
are bitwise reproducible.
"""

from ...contract import Array, PassRequest, Variant
from ..dense.panels import Panels, transpose_rows
from ..device import Device
from . import fused, staged
from .rule import PassArrays


def apply_rule(
    device: Device, variant: Variant, x: Panels, request: PassRequest, weights: Array, distances: Array
) -> tuple[Array, Array, Array]:
    """See `contract.Backend.fuzzy`."""
    xp, work = device.xp, variant.work
    if "centers" not in request.cache:
        request.cache["centers"] = transpose_rows(device, work, request.constants, request.centers)
    arrays = PassArrays(
        request.cache["centers"],
        request.cluster_count,
        request.choice_count,
        request.constants,
        request.constants if weights is None else weights,
        xp.empty((request.cluster_count, x.row_count if request.returns_cluster_values else 1), work)
        if distances is None
        else distances,
        xp.empty(x.row_count if request.returns_row_values else 1, work),
        *map(
            int,
            (weights is not None, distances is not None, request.returns_cluster_values, request.returns_row_values),
        ),
    )
    device.synchronize()
    run_pass = fused.run_pass if fused.fits_shared_memory(request, work) else staged.run_pass
    return (
        run_pass(device, variant, x, request, arrays),
        arrays.row_values,
        arrays.cluster_values[: request.cluster_count],
    )
