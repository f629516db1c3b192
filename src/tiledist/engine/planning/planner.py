"""`plan_execution`, the one function that decides how a call runs."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tiledist_kernels.algorithms.screen_bound import MAX_FEATURE_COUNT
from tiledist_kernels.contract import Backend, KernelSpec, Rows

from ...runtime.context import Strategy
from ...runtime.devices import choose_backend
from ...runtime.diagnostics import format_size
from ...runtime.options import Options
from ...sources.stored import StoredRows
from ...sources.tensors import get_gpu_id, is_tensor
from ..outputs import locate_output
from .block_sizes import BlockSizes, choose_block_sizes, choose_pass_sizes
from .device_costs import is_device_undecided, select_device
from .layouts import Layout
from .plan import ExecutionPlan, Partitioning
from .pruning_costs import (
    choose_pruned_block_sizes,
    count_cached_rows,
    find_affordable_stripe_rows,
    has_random_access,
    is_trial_affordable,
    supports_pruning,
)
from .tree_costs import MAX_TREE_FEATURES, MIN_TREE_ROWS, SECTIONED_BUILD_FACTOR, TreeCosts, supports_tree
from .workloads import (
    DEFAULT_NEIGHBOR_COUNT,
    LIST_ENTRY_BYTES,
    CMeansWorkload,
    MatrixWorkload,
    PreparedBase,
    SearchWorkload,
    TreeState,
    Workload,
    get_kernel_spec,
    get_row_width,
)

if TYPE_CHECKING:
    from ...runtime.scheduling import Cluster

_MIN_CHECKPOINTED_STEPS = 1 << 30
"""A shorter job is repeated sooner than it is resumed."""
_MIN_REPACKING_QUERIES = 2048
"""For this many queries, preparing an index's rows again is cheaper than preparing each that passes the screen."""
_MIN_STEPS_PER_INSERTED_ENTRY = 3000
"""A query must take this many steps for each entry of its list, or saving half would not repay inserting its own."""
_MIN_SPILLED_BYTES = 1 << 22
_STAGED_PAIR_BYTES = 32
"""A staged distance, its converted copy, and the temporaries of validating it."""
_DOWNLOAD_PAIR_BYTES = 16
"""A block that is downloaded has `Backend.block_bytes` over this many pairs, which bounds the pinned memory."""


def plan_execution(workload: Workload, options: Options) -> ExecutionPlan:
    """Return the plan of a call. It measures no distance and writes no file."""
    options = select_device(workload, options)
    if isinstance(workload, SearchWorkload):
        return _plan_search(workload, options)
    if isinstance(workload, MatrixWorkload):
        return _plan_matrix(workload, options)
    return _plan_cmeans(workload, options)


def choose_fitting_backend(options: Options, gpu_id: int | None, *, is_partitioned: bool, out: Any = None) -> Backend:
    """Return the back end for work that is linear in the rows, such as fitting variances."""
    if is_device_undecided(options, gpu_id) and get_gpu_id(out) is None:
        return choose_backend("cpu")  # Such work never repays an upload.
    if is_partitioned:
        return _open_cluster(options, gpu_id).backend  # The workers may have GPUs where this process has none.
    return choose_backend(options.device, gpu_id)


def requires_partitions(x: Rows, y: Rows, options: Options, out: Any = None) -> bool:
    """Return whether a call on these inputs, writing to `out`, runs as Dask tasks."""
    context = options.context
    if isinstance(x, StoredRows) or isinstance(y, StoredRows) or context.shard_count or context.has_cluster:
        return True
    if not (out is None or type(out) is np.ndarray or is_tensor(out)):
        return True
    return context.checkpoint is not None and _is_long_or_limited(x, y, options)


def is_result_spilled(element_count: int, options: Options) -> bool:
    """Return whether a result of 8-byte elements goes to disk, as a command's does if it crowds an explicit budget."""
    return options.context.is_command and 8 * element_count > max((options.memory or math.inf) / 4, _MIN_SPILLED_BYTES)


def _is_long_or_limited(x: Rows, y: Rows, options: Options) -> bool:
    return bool(options.memory) or len(x) * len(y) * (x.shape[1] + 1024) >= _MIN_CHECKPOINTED_STEPS


def is_screen_chosen(backend: Backend, spec: KernelSpec, base: Rows, query_count: int | None, options: Options) -> bool:
    """Return whether to screen a search of `base`, or without `query_count` an index of it."""
    (row_count, feature_count), forced = base.shape, options.context.strategy
    if forced == "scan" or feature_count > MAX_FEATURE_COUNT or not row_count:
        return False
    is_profitable = forced in ("screen", "prune") or backend.is_screen_profitable(
        spec, query_count, row_count, feature_count
    )
    return is_profitable and backend.can_screen(spec)


def find_prepared_base(workload: SearchWorkload, backend: Backend, options: Options) -> PreparedBase | None:
    """Return an index's packed rows on `backend`, if they suit this search."""
    if not workload.prepared or workload.queries is None or (prepared := workload.prepared.get(backend.name)) is None:
        return None
    variant = get_kernel_spec(workload, options.dtype)[0].variant
    if prepared.spec.variant != variant or options.context.strategy == ("scan" if prepared.is_screened else "screen"):
        return None
    prepares_candidates = prepared.borrows_rows and variant.formula.prepare is not None
    return None if prepares_candidates and len(workload.inputs[0]) >= _MIN_REPACKING_QUERIES else prepared


def _open_cluster(options: Options, gpu_id: int | None, *, is_local: bool = False) -> "Cluster":
    from ...runtime.scheduling import Cluster

    return Cluster(options, gpu_id, is_local=is_local)


def _allows_tree(workload: SearchWorkload, backend: Backend, spec: KernelSpec) -> bool:
    is_allowed = workload.allows_tree and workload.goal.supports_tree and all(map(len, workload.inputs))
    return is_allowed and supports_tree(backend, workload.fitted, spec)


def estimate_tree_saving(workload: SearchWorkload, backend: Backend, costs: TreeCosts) -> float:
    """Estimate the nanoseconds that an existing tree would save a search, or return 0 if it would save none."""
    if costs.row_count < MIN_TREE_ROWS or not _allows_tree(workload, backend, costs.spec):
        return 0
    return max(costs.estimate_saving(len(workload.inputs[0]), workload.goal.expected_neighbor_count), 0)


def _is_tree_chosen(
    workload: SearchWorkload, backend: Backend, costs: TreeCosts, options: Options, *, is_partitioned: bool
) -> bool:
    if options.context.strategy is not None:
        return options.context.strategy == "tree" and _allows_tree(workload, backend, costs.spec)
    if not (saving := estimate_tree_saving(workload, backend, costs)):
        return False
    state = TreeState() if is_partitioned else workload.tree_state  # Tasks do not receive an index's tree.
    if state.spec is not None and state.spec.variant == costs.spec.variant:
        return True
    is_cached = state.spec is None and costs.fits_memory(backend, state.memory_budget)
    if saving + state.forgone_nanoseconds * is_cached <= costs.build_nanoseconds:
        return False
    if is_cached or is_partitioned or not costs.needs_sections(backend, options.memory):
        return True
    return saving > SECTIONED_BUILD_FACTOR * costs.build_nanoseconds


def _choose_section_rows(
    workload: SearchWorkload, backend: Backend, costs: TreeCosts, memory: int | None
) -> int | None:
    """Return `ExecutionPlan.section_rows` for a search by tree. Sections also keep long lists out of memory."""
    state, entry_count = workload.tree_state, len(workload.inputs[0]) * (workload.goal.k or 0)
    if state.spec is not None and state.spec.variant == costs.spec.variant:
        return None
    if state.spec is None and costs.fits_memory(backend, state.memory_budget):
        return None
    has_long_lists = entry_count > (workload.max_hit_count or math.inf)
    return (
        costs.count_section_rows(backend, memory) if has_long_lists or costs.needs_sections(backend, memory) else None
    )


def _count_pruned_rows(
    backend: Backend, spec: KernelSpec, base: Rows, shape: tuple[int, int], is_self: bool, options: Options
) -> int:
    """Return the rows that stay packed if a search, or its largest partition, of `shape` is to try pruning; else 0."""
    forced, row_count = options.context.strategy, shape[1] if is_self else sum(shape)
    is_tried = is_trial_affordable((*shape, base.shape[1]), is_self) if forced is None else forced == "prune"
    if not (is_tried and supports_pruning(backend, spec, base.shape[1])):
        return 0
    return count_cached_rows(backend, spec, row_count, base, options.memory) or row_count * (forced is not None)


def _choose_pruned_stripe_rows(workload: SearchWorkload, backend: Backend, spec: KernelSpec, options: Options) -> int:
    """Return the stripe length that lets partitions be pruned as the whole search would be, or 0 if there is none."""
    (queries, base), is_self = workload.inputs, workload.is_self
    if options.context.strategy is not None or not supports_pruning(backend, spec, base.shape[1]):
        return 0
    shape = len(queries), len(base), base.shape[1]
    length = find_affordable_stripe_rows(shape, is_self) if has_random_access(queries, base) else 0
    row_count = length if is_self and length == len(base) else min(length, len(queries)) + min(length, len(base))
    return length if length and count_cached_rows(backend, spec, row_count, base, options.memory) else 0


def _is_self_insertion_chosen(workload: SearchWorkload, backend: Backend, width: int) -> bool:
    """Return whether a search of the base for its own rows runs as a self search, which measures each pair once."""
    if not (workload.queries is workload.base and workload.is_top_level and workload.goal.supports_self_insertion):
        return False
    min_steps = _MIN_STEPS_PER_INSERTED_ENTRY * (workload.goal.k or DEFAULT_NEIGHBOR_COUNT)
    is_long = width > MAX_TREE_FEATURES and len(workload.inputs[1]) * width >= min_steps
    return is_long and workload.fitted.is_symmetric and backend.is_host


def _is_search_partitioned(workload: SearchWorkload, options: Options) -> bool:
    if not workload.is_top_level:
        return False
    queries = workload.inputs[0]
    if requires_partitions(queries, queries if workload.prepared else workload.base, options):
        return True
    # Lists that would crowd a GPU, or a command's budget, are made one stripe at a time.
    backend = choose_backend(options.device, workload.gpu_id)
    list_bytes = len(queries) * (workload.goal.k or 0) * LIST_ENTRY_BYTES
    if is_result_spilled(list_bytes // 8, options):
        return True
    if backend.is_host or workload.returns_to_gpu or list_bytes <= backend.block_bytes // 4:
        return False
    return list_bytes > backend.get_free_memory() // 4


def allow_spilling(plan: ExecutionPlan, workload: SearchWorkload, options: Options) -> ExecutionPlan:
    """Return a command's plan as one partition if its hits may outgrow the memory, as only partitions spill them."""
    goal, (queries, base) = workload.goal, workload.inputs
    is_unbounded = options.context.is_command and goal.supports_spilling and goal.k is None
    if not is_unbounded or plan.partitioning is not None or not plan.backend.is_host:
        return plan
    if not _is_long_or_limited(queries, queries if workload.prepared else base, options):
        return plan
    layout, memory = Layout([0, len(queries)], [0, len(base)]), options.memory or plan.backend.get_free_memory() // 2
    cluster = _open_cluster(options._replace(device=plan.device), None, is_local=True)
    return replace(plan, partitioning=Partitioning(layout, 1, memory, math.inf, None, None), cluster=cluster)


def _plan_search(workload: SearchWorkload, options: Options) -> ExecutionPlan:
    (queries, base), goal, width = workload.inputs, workload.goal, get_row_width(workload)
    spec, dtype = get_kernel_spec(workload, options.dtype)
    cluster = _open_cluster(options, workload.gpu_id) if _is_search_partitioned(workload, options) else None
    backend = choose_backend(options.device, workload.gpu_id) if cluster is None else cluster.backend
    is_self = workload.is_self or (cluster is None and _is_self_insertion_chosen(workload, backend, width))
    prepared = None if is_self or cluster is not None else find_prepared_base(workload, backend, options)
    is_screened = prepared.is_screened if prepared else is_screen_chosen(backend, spec, base, len(queries), options)
    strategies: list[Strategy] = ["screen", "scan"] if is_screened else ["scan"]

    costs = TreeCosts(spec, len(base), base.shape[1], is_screened and cluster is None, is_self)
    uses_tree = _is_tree_chosen(workload, backend, costs, options, is_partitioned=cluster is not None)
    shape, memory, partitioning, is_whole = (len(queries), len(base)), options.memory, None, True
    if cluster is not None:
        from .partition_sizes import PartitionSizer

        uses_tree = uses_tree and not cluster.has_gpus
        task_options, costs = options.for_worker(cluster.device), costs._replace(is_screened=is_screened)
        allows_sections = uses_tree and _is_tree_chosen(
            workload._replace(tree_state=TreeState()), backend, costs, task_options, is_partitioned=False
        )
        sizer = PartitionSizer(workload, options, cluster)
        may_prune = is_screened and not cluster.has_gpus
        min_rows = _choose_pruned_stripe_rows(workload, backend, spec, task_options) if may_prune else 0
        partitioning = sizer.partition_search(workload, min_rows, uses_tree=uses_tree, allows_sections=allows_sections)
        shape, memory = partitioning.layout.max_shape, task_options.memory
        is_whole = allows_sections and partitioning.layout.partition_count == 1
    section_rows = None
    if uses_tree:
        strategies.insert(0, "tree")
        section_rows = _choose_section_rows(workload, backend, costs, memory) if is_whole else None
    elif is_screened and (cluster is not None or has_random_access(queries, base)):  # A task loads its partition.
        task_options = options if cluster is None else options._replace(memory=memory)
        if pruned_rows := _count_pruned_rows(backend, spec, base, shape, is_self, task_options):
            strategies.insert(0, "prune")
    blocks = choose_block_sizes(
        backend,
        spec,
        (*shape, width),
        options.threads,
        memory,
        is_square=is_self,
        pair_bytes=workload.pair_bytes,
        y_rows=prepared and prepared.block_size,
        is_screened=is_screened,
        k=min(goal.k or 0, len(base)),
        has_radius=goal.radius < math.inf,
    )
    if strategies[0] == "prune":
        thread_count = backend.get_worker_count(options.threads)
        blocks = choose_pruned_block_sizes((*shape, width), thread_count, memory, workload.pair_bytes, pruned_rows)
    is_symmetric = is_self and workload.fitted.is_symmetric
    return ExecutionPlan(
        backend.name if cluster is None else cluster.device,
        strategies[0],
        tuple(strategies[1:]),
        (len(queries), len(base), base.shape[1]),
        blocks,
        partitioning,
        partial(goal.describe_output, len(queries), dtype),
        backend,
        cluster,
        is_symmetric if partitioning is None else partitioning.layout.is_triangular,
        section_rows,
    )


def _plan_matrix(workload: MatrixWorkload, options: Options) -> ExecutionPlan:
    (x, y), (spec, dtype) = workload.inputs, get_kernel_spec(workload, options.dtype)
    shape, memory, pair_bytes, max_pairs = (len(x), len(y)), options.memory, 0, math.inf
    is_symmetric = workload.is_self and (workload.fitted.is_symmetric or workload.form == "condensed")
    if workload.is_partitioned:
        from .partition_sizes import PartitionSizer

        cluster = _open_cluster(options, workload.gpu_id)
        backend, partitioning = cluster.backend, PartitionSizer(workload, options, cluster).partition_matrix(workload)
        shape, memory = partitioning.layout.max_shape, options.for_worker(cluster.device).memory
        if workload.form == "full" and partitioning.layout.partition_count > 1:
            is_symmetric = partitioning.layout.is_triangular
        location = locate_output(backend, spec, None, dtype, None)
    else:
        backend, cluster, partitioning = choose_backend(options.device, workload.gpu_id), None, None
        location = locate_output(backend, spec, workload.gpu_id, dtype, workload.out)
    if not location.is_direct:
        pair_bytes = _STAGED_PAIR_BYTES
    if location.is_downloaded:
        max_pairs = backend.block_bytes // _DOWNLOAD_PAIR_BYTES
    is_paired = workload.form == "paired"
    blocks = choose_block_sizes(
        backend,
        spec,
        (1, shape[0], get_row_width(workload)) if is_paired else (*shape, get_row_width(workload)),
        options.threads,
        memory,
        is_square=workload.is_self,
        pair_bytes=pair_bytes,
        max_pairs=max_pairs,
    )
    return ExecutionPlan(
        backend.name if cluster is None else cluster.device,
        "scan",
        (),
        (len(x), len(y), x.shape[1]),
        blocks._replace(x_rows=blocks.y_rows) if is_paired else blocks,
        partitioning,
        partial(workload.describe_output, dtype),
        backend,
        cluster,
        is_symmetric,
    )


def _plan_cmeans(workload: CMeansWorkload, options: Options) -> ExecutionPlan:
    rows, cluster_count = workload.rows, max(workload.cluster_counts)
    is_distributed = isinstance(rows, StoredRows) or (workload.is_fit and options.context.has_cluster)
    cluster = _open_cluster(options, workload.gpu_id, is_local=not (len(rows) and is_distributed))
    # The fit computes in float64 after all if the values or m need it, which only a pass over the rows shows.
    work = workload.get_work_dtype(options.dtype)
    sizes = choose_pass_sizes(cluster.backend, rows.shape, work, cluster_count, options, has_transform=False)
    output_bytes = len(rows) * (8 + cluster_count * (options.dtype or work).itemsize)
    return ExecutionPlan(
        cluster.device,
        "scan",
        (),
        (len(rows), cluster_count, rows.shape[1]),
        BlockSizes(sizes.x_rows, cluster_count, sizes.cached_rows * cluster.worker_count, sizes.thread_count),
        None,
        lambda: f"{len(rows):,} labels and their memberships, {format_size(output_bytes)}",
        cluster.backend,
        cluster,
    )
