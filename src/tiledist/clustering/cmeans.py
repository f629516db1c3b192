"""The public function `cmeans`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tiledist_kernels.contract import Array

from ..engine.fitting import fit_measure
from ..engine.planning.workloads import CMeansWorkload
from ..inputs.frames import Labels, get_labels
from ..inputs.labels import align_parameters
from ..inputs.registry import choose_measure, get_reader
from ..runtime.context import RunContext
from ..runtime.options import OPTION_NAMES, Memory, Options, ProgressOption, validate_options
from ..runtime.retries import run_with_retries
from ..sources.tensors import Origin, get_origin, to_host_array
from .executor import PassExecutor
from .fitter import CMeansFitter
from .fuzzy_partition import FuzzyPartition, choose_output_backend, validate_float_dtype
from .medoids.fitter import MedoidFitter
from .medoids.state import convert_to_centers
from .selection.selector import ModelSelector
from .settings import has_means, reject_misspelled_arguments, validate_sample_weight, validate_settings
from .variants import gustafson_kessel


def _run_fit(fitter: ModelSelector, origin: Origin, columns: Labels, options: Options) -> FuzzyPartition:
    """Run the fit, and return its result in the units of the input."""
    pass_runner, output_backend = fitter.pass_runner, choose_output_backend(fitter.pass_runner.backend, origin)
    labels: Array = output_backend.xp.empty(len(pass_runner.rows), np.int64)
    selection, space = fitter.fit(labels, output_backend), pass_runner.space
    run, covariances, medoid_measure = selection.best.run, None, None
    if run.clusters.shape_matrices is not None:
        with np.errstate(over="ignore"):
            covariances = space.to_objective_units(
                gustafson_kessel.compute_covariances(run.clusters.shape_matrices, run.sums.mean_squares)
            )
            covariances = origin.convert_array(covariances.astype(fitter.dtype))
    if isinstance(fitter, MedoidFitter):
        run.clusters = replace(run.clusters, medoid_rows=to_host_array(run.clusters.medoid_rows))
        centers, medoid_measure = convert_to_centers(run.clusters.medoid_rows), fitter.fitted
    else:
        centers = space.inverse_transform(run.clusters.centers).astype(fitter.dtype)
    return FuzzyPartition(
        centers=origin.convert_array(centers)
        if isinstance(centers, np.ndarray) and centers.dtype.kind in "biuf"
        else centers,
        labels=origin.convert_array(labels),
        objective=fitter.to_user_units(run.sums.first_total),
        history=fitter.to_user_units(np.array(run.history)),
        converged=run.movement <= fitter.tol,
        validity=selection.validity,
        selection={count: selection.build_row(count, fitter.to_user_units) for count in selection.indices},
        noise=fitter.settings.noise,
        covariances=covariances,
        columns=columns,
        has_structure=selection.has_structure,
        m_selection=selection.m_selection,
        _space=space,
        _clusters=run.clusters,
        _options={name: getattr(options, name) for name in OPTION_NAMES} | {"progress": None},
        _medoid_measure=medoid_measure,
    )


def cmeans(
    X: Any,
    n_clusters: int | Iterable[int],
    *,
    m: float | str | Iterable[float] = "auto",
    metric: Any = "euclidean",
    init: Any = "k-means++",
    n_init: int | str = "auto",
    max_iter: int = 300,
    tol: float | None = None,
    accelerate: bool = True,
    sample_weight: Any = None,
    noise: float | None = None,
    covariance: str | None = None,
    possibilistic: bool = False,
    seed: int | None = 0,
    select_by: str = "bic",
    device: str = "auto",
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    memory: Memory = None,
    progress: ProgressOption = None,
    context: RunContext | None = None,
    **params: Any,
) -> FuzzyPartition:
    """Cluster the rows by fuzzy c-means.

    Parameters
    ----------
    X : array-like of shape (n, d)
        Or any rows that `metric` takes: strings, sets, sparse rows or a mixed table.
    n_clusters : int or iterable of int
        Given several, all are fitted at one m and the best by `select_by` is returned.
    m : float, iterable of float or "auto"
        The fuzzifier, above 1. "auto" starts at 2 (1.5 with medoids) and lowers it, with a warning, while the fit is
        degenerate. Given several, all are fitted and the largest whose fit is still crisp is returned.
    metric : str or measure
        Centers are means under "euclidean", "seuclidean", "mahalanobis", "cosine", "correlation" and "nan_euclidean".
        Under any other measure, and for sparse rows, they are medoids: rows of X.
    init : "k-means++" or array-like
        Centers of shape (c, d), or memberships of shape (n, c). Medoids are given by their c row indices.
    n_init : int or "auto"
        The number of initializations. The fit with the lowest objective is returned. "auto" tries up to 25 on a sample.
    max_iter : int
        The maximum number of passes of one run. With 0, the initial centers are returned.
    tol : float, optional
        Stop when no center moves by more than this fraction of its cluster's radius. By default 1e-5 in float32 and
        1e-6 in float64; 0 runs exactly `max_iter` passes.
    accelerate : bool
        Use Anderson acceleration. False gives the standard fixed-point iteration.
    sample_weight : array-like of shape (n,), optional
    noise : float, optional
        The distance, from every row, of a noise cluster to which outliers are assigned.
    covariance : {None, "cluster"}
        "cluster" fits a covariance matrix for each cluster (Gustafson-Kessel).
    possibilistic : bool
        Fit typicalities as well as memberships (possibilistic-fuzzy c-means).
    seed : int or None
        None uses a new random seed.
    select_by : str
        The criterion that chooses among several `n_clusters`: "bic", or a validity index.
    device, dtype, threads, memory, progress, context, **params
        As for `cdist`. Missing variances are fitted on X.

    Returns
    -------
    FuzzyPartition

    Examples
    --------
    >>> model = cmeans([[0, 0], [0, 1], [9, 0], [9, 1]], 2)
    >>> model.labels
    array([0, 0, 1, 1])
    >>> model.centers.round(2)
    array([[0. , 0.5],
           [9. , 0.5]])
    """
    options = validate_float_dtype(validate_options(device, dtype, threads, memory, progress, context))
    arguments = {
        "n_clusters": n_clusters,
        "m": m,
        "init": init,
        "n_init": n_init,
        "max_iter": max_iter,
        "tol": tol,
        "accelerate": accelerate,
        "noise": noise,
        "covariance": covariance,
        "possibilistic": possibilistic,
        "seed": seed,
        "select_by": select_by,
    }
    reject_misspelled_arguments(metric, params, arguments)
    measure = choose_measure(metric, params, X)
    rows, columns, origin = get_reader(measure.input_type).read("X", X), get_labels(X), get_origin(X)
    settings = validate_settings(rows, columns, measure, params, **arguments)
    create_fitter = CMeansFitter if has_means(measure) else MedoidFitter
    workload = CMeansWorkload(rows, settings.cluster_counts, True, origin.gpu_id)
    executor = PassExecutor(workload, validate_sample_weight(sample_weight, len(rows)), options)

    def run_attempt(limited_options: Options) -> FuzzyPartition:
        executor.options = limited_options
        return _run_fit(create_fitter(executor, fitted, settings), origin, columns, options)

    with executor.backend.activate():
        fitted = fit_measure(measure, align_parameters(measure, params, X), {"X": rows}, executor.backend)
        if options.context.is_dry_run:
            return executor.plan  # type: ignore[return-value]
        return run_with_retries(executor.backend, executor.options, run_attempt)
