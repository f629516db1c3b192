"""Distance matrices."""

from typing import Any

from numpy.typing import DTypeLike

from tiledist_kernels.contract import Measure, Parameters, Rows

from .engine.fitting import fit_measure
from .engine.invalid_rows import warn_of_undefined
from .engine.matrices import NAN_DISTANCES, compute_matrix, compute_small_matrix
from .engine.outputs import validate_output
from .engine.planning.device_costs import select_device
from .engine.planning.planner import choose_fitting_backend, is_result_spilled, plan_execution, requires_partitions
from .engine.planning.workloads import MatrixForm, MatrixWorkload
from .inputs.dask_arrays import convert_to_public_array
from .inputs.frames import get_labels
from .inputs.labels import align_parameters
from .inputs.registry import choose_measure, get_reader, read_pair
from .runtime.context import RunContext
from .runtime.devices import choose_backend
from .runtime.options import Memory, Options, ProgressOption, validate_options
from .sources.tensors import Origin, get_origin


def _run_matrix(
    form: MatrixForm,
    x: Rows,
    y: Rows | None,
    origin: Origin,
    measure: Measure,
    params: Parameters,
    options: Options,
    out: Any,
) -> Any:
    """Plan and compute a matrix, in memory or in partitions. Without `y`, x is measured against itself."""
    inputs, output = {"X": x} if y is None else {"X": x, "Y": y}, None
    is_partitioned = requires_partitions(x, x if y is None else y, options, out)
    is_partitioned = is_partitioned or is_result_spilled(len(x) * len(x if y is None else y), options)
    if is_partitioned:
        from .outofcore import matrix_graphs

        output = matrix_graphs.validate_stored_output(out, options.dtype, *inputs.values())
    elif out is not None:
        output = validate_output(out, options.dtype, *inputs.values())
    if (output_dtype := getattr(output, "dtype", None)) is not None:
        options = options._replace(dtype=output_dtype)
    backend = choose_fitting_backend(options, origin.gpu_id, is_partitioned=is_partitioned, out=out)
    with backend.activate():
        fitted = fit_measure(measure, params, inputs, backend)
    workload = MatrixWorkload(form, fitted, x, y, origin.gpu_id, output, is_partitioned)
    if (selected := select_device(workload, options)) is not options:
        options, backend = selected, choose_backend(selected.device)
    can_skip_plan = not (is_partitioned or options.context.is_dry_run)
    if can_skip_plan and (matrix := compute_small_matrix(workload, backend, options)) is not None:
        return origin.convert_array(matrix)

    plan = plan_execution(workload, options)
    if options.context.is_dry_run:
        return plan
    if is_partitioned and workload.is_lazy:
        return convert_to_public_array(matrix_graphs.PartitionedMatrix(workload, options, plan).build_lazy_matrix())
    with plan.backend.activate():
        if is_partitioned:
            matrix, undefined_rows = matrix_graphs.PartitionedMatrix(workload, options, plan).compute_matrix()
        else:
            matrix, undefined_rows = compute_matrix(workload, options, plan)
        if options.context.is_shard:
            return None
        warn_of_undefined(measure, undefined_rows, NAN_DISTANCES)
        return origin.convert_array(matrix) if out is None else out


def cdist(
    X: Any = None,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    out: Any = None,
    device: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    memory: Memory = None,
    progress: ProgressOption = None,
    context: RunContext | None = None,
    **params: Any,
) -> Any:
    """Measure each row of X against each row of Y.

    Parameters
    ----------
    X, Y : array-like of shapes (n, d) and (m, d)
        NumPy or CuPy arrays, torch tensors, lists, or pandas, Polars or Arrow tables. Memory maps, Dask, Zarr and HDF5
        arrays and Parquet data sets are read a block at a time.
        SciPy's keywords `XA` and `XB` name them too.
    metric : str
        A name or alias from `metrics`.
    out : array of shape (n, m) or path, optional
        Where to write the result. One larger than the memory streams to a memory map, a Zarr or HDF5 array, or a path
        that ends in .npy or .zarr.
    device : {"auto", "cpu", "cuda", "cuda:N"}
        "auto" takes the GPU that holds the inputs, or else the device that is expected to be faster.
    dtype : dtype, optional
        The result's type: by default float32 for float32 and float16 inputs, and otherwise float64.
    threads : int, optional
        CPU threads; by default, one for each usable core.
    memory : int or str, optional
        The working memory beside the inputs and the result, in bytes or as in "2GB".
    progress : bool or callable, optional
        Show progress on standard error, or pass it to `progress(done, total)`.
    context : RunContext, optional
        For the command line and `explain`. It is not a stable interface.
    **params
        The measure's own parameters, such as `p` and `w`. Missing variances are fitted on X and Y together.

    Returns
    -------
    array of shape (n, m)
        Of the same kind as the inputs: lazy for Dask arrays. A row on which the measure is undefined gives NaN, and a
        warning.

    Examples
    --------
    >>> cdist([[0, 0], [1, 1]], [[3, 4]], "cityblock")
    array([[7.],
           [5.]])
    """
    X, Y = params.pop("XA", None) if X is None else X, params.pop("XB", None) if Y is None else Y
    if X is None or Y is None:
        raise TypeError("cdist needs both X and Y; pdist measures the rows of one against each other")
    measure = choose_measure(metric, params, X, Y)
    params = align_parameters(measure, params, X, Y)
    x, y = read_pair(measure, X, Y, get_labels(X))
    options = validate_options(device, dtype, threads, memory, progress, context)
    return _run_matrix("full", x, y, get_origin(X, Y), measure, params, options, out)


def pdist(
    X: Any,
    metric: str = "euclidean",
    *,
    square: bool = False,
    out: Any = None,
    device: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    memory: Memory = None,
    progress: ProgressOption = None,
    context: RunContext | None = None,
    **params: Any,
) -> Any:
    """Measure the rows of X against each other, each pair once if the measure is symmetric.

    Parameters
    ----------
    X : array-like of shape (n, d)
    square : bool
        Return the whole matrix instead of the condensed one.
    metric, out, device, dtype, threads, memory, progress, context, **params
        As for `cdist`.

    Returns
    -------
    array of shape (n (n - 1) / 2,) or (n, n)
        The condensed form holds d(X[i], X[j]) for i < j, row after row, as SciPy's does.

    Examples
    --------
    >>> pdist([[0, 0], [3, 4], [6, 8]])
    array([ 5., 10.,  5.])
    """
    options = validate_options(device, dtype, threads, memory, progress, context)
    measure = choose_measure(metric, params, X)
    params = align_parameters(measure, params, X)
    rows = get_reader(measure.input_type).read("X", X)
    return _run_matrix("full" if square else "condensed", rows, None, get_origin(X), measure, params, options, out)


def paired(
    X: Any,
    Y: Any,
    metric: str = "euclidean",
    *,
    out: Any = None,
    device: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    memory: Memory = None,
    progress: ProgressOption = None,
    context: RunContext | None = None,
    **params: Any,
) -> Any:
    """Measure row i of X against row i of Y.

    Parameters
    ----------
    X, Y : array-like of shape (n, d)
    metric, out, device, dtype, threads, memory, progress, context, **params
        As for `cdist`.

    Returns
    -------
    array of shape (n,)
        The diagonal of `cdist(X, Y)`, to the bit.

    Examples
    --------
    >>> paired([[0, 0], [1, 1]], [[3, 4], [1, 1]])
    array([5., 0.])
    """
    measure = choose_measure(metric, params, X, Y)
    params = align_parameters(measure, params, X, Y)
    x, y = read_pair(measure, X, Y, get_labels(X))
    if len(x) != len(y):
        raise ValueError(f"paired needs as many rows in X as in Y, but they have {len(x)} and {len(y)}")
    options = validate_options(device, dtype, threads, memory, progress, context)
    return _run_matrix("paired", x, y, get_origin(X, Y), measure, params, options, out)
