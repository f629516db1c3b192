"""A kNN search on the host for which planning would take longer than searching."""

import math

import numpy as np

from tiledist_kernels.contract import Array, NeighborLists, Pairs

from ..runtime.context import DEFAULT_CONTEXT
from ..runtime.devices import choose_backend
from ..runtime.options import Options
from .index_cache import IndexCache
from .planning.block_sizes import is_single_block
from .planning.device_costs import select_device
from .planning.tree_costs import MIN_TREE_ROWS, supports_tree
from .planning.workloads import SearchWorkload, get_row_width

_MAX_PACKED_ELEMENTS = 1 << 13
"""The general path may stream a larger base in place of packing it."""


def find_nearest_directly(
    workload: SearchWorkload, options: Options, cache: IndexCache | None
) -> tuple[Array, ...] | None:
    """Return the distances and indices of an unfiltered search of one pair of blocks, or None if it is not one.

    It is None too if a row is undefined or invalid, or a distance is not finite. The general path reports those.
    """
    fitted, k, (queries, base) = workload.fitted, workload.goal.k or 0, workload.inputs
    is_plain = (
        type(queries) is type(base) is np.ndarray and options.context is DEFAULT_CONTEXT and workload.gpu_id is None
    )
    if (
        not (is_plain and len(queries))
        or options.memory
        or options.progress
        or fitted.measure.validate_pairs is not None
    ):
        return None
    backend = choose_backend("cpu")
    spec, dtype = fitted.get_kernel_spec(queries.dtype, base.dtype, options.dtype)
    shape = len(queries), len(base), get_row_width(workload)
    if dtype != spec.variant.stored or not is_single_block(backend, spec, shape, shape[0] * k):
        return None
    if len(base) >= MIN_TREE_ROWS and supports_tree(backend, fitted, spec):
        return None
    if choose_backend(select_device(workload, options).device) is not backend:
        return None
    if cache is None:
        if base.size > _MAX_PACKED_ELEMENTS:
            return None
        y = backend.pack(spec, fitted.reader.convert_block(backend, spec, "X", base, 0), 0)
    elif (
        (blocks := cache.blocks.get(backend.name))
        and blocks.block_count == 1
        and blocks.spec is spec
        and not blocks.screen
    ):
        y = blocks[0]
    else:
        return None
    x, pairs = y, Pairs.UPPER if fitted.is_symmetric else Pairs.DISTINCT
    if not workload.is_self:
        x, pairs = backend.pack(spec, fitted.reader.convert_block(backend, spec, "queries", queries, 0), 0), Pairs.ALL
    if x.status is not None or y.status is not None:
        return None
    selector = backend.create_selector(
        lists := NeighborLists.create_empty(np, (len(queries), k), dtype, math.inf), len(base)
    )
    selector.offer_pairs(x, y, pairs)
    for task in selector.list_final_tasks():
        task()
    return lists if np.isfinite(lists.distances).all() else None
