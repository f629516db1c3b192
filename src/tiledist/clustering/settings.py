"""Validation of the arguments of `cmeans`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from tiledist_kernels.contract import InputType, Measure, Rows

from ..catalog import ParameterError, find_measure
from ..inputs.arrays import as_array, read_matching_rows
from ..inputs.frames import Labels
from ..runtime.diagnostics import format_suggestion
from ..runtime.options import OPTION_NAMES, validate_integer
from ..sources import tensors
from .passes import UNWEIGHTED, RowWeights
from .space import METRICS
from .validity import HIGHER_IS_BETTER

_MAX_FUZZIFIER = 40
"""Weights are about c^-m, which must stay within float64."""
_MAX_CLUSTERS = 1 << 20
"""Kernels represent labels as floats."""

type InitType = Literal["centers", "memberships", "rows"]


@dataclass(frozen=True)
class FitSettings:
    """The validated arguments of `cmeans`. `init` is None for k-means++."""

    cluster_counts: tuple[int, ...]
    fuzzifiers: tuple[float, ...]
    """The values of m in descending order; none for "auto"."""
    init: np.ndarray | None
    init_type: InitType | None
    n_init: int
    searches_minima: bool
    """Whether `n_init` is "auto": the one initialization is then the best of many trials on the sample."""
    max_iter: int
    tol: float | None
    accelerate: bool
    noise: float | None
    fits_covariances: bool
    is_possibilistic: bool
    seed: int | None
    select_by: str


def _validate_real(name: str, value: Any, expected: str) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise (ValueError if isinstance(value, str) else TypeError)(f"{name} must be {expected}, not {value!r}")
    return float(value)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "shape", None) != ()


def _validate_cluster_counts(n_clusters: Any, row_count: int) -> tuple[int, ...]:
    is_iterable = _is_sequence(n_clusters)
    cluster_counts = set()
    for count in n_clusters if is_iterable else [n_clusters]:
        cluster_counts.add(count := validate_integer("n_clusters", count, 2 if is_iterable else 1))
        if count > _MAX_CLUSTERS:
            raise ValueError(f"n_clusters must be at most {_MAX_CLUSTERS:,}, not {count:,}; X has {row_count:,} rows")
    if not cluster_counts:
        raise ValueError(f"n_clusters={n_clusters!r} is empty; give a number, or several to choose from")
    return tuple(sorted(cluster_counts))


def _validate_fuzzifiers(m: Any) -> tuple[float, ...]:
    if isinstance(m, str) and m == "auto":
        return ()
    expected = "'auto' or a number above 1, or several"
    fuzzifiers = {_validate_real("m", value, expected) for value in (m if _is_sequence(m) else [m])}
    if not fuzzifiers:
        raise ValueError(f"m={m!r} is empty; give {expected}")
    for value in fuzzifiers:
        if not 1 < value <= _MAX_FUZZIFIER:
            raise ValueError(
                f"m must be above 1 and at most {_MAX_FUZZIFIER}, not {value:g}; near 1, c-means becomes k-means"
            )
    return tuple(sorted(fuzzifiers, reverse=True))


def _validate_memberships(init: Any) -> np.ndarray:
    """Return `init` with rows that sum to 1. A row with a NaN, as an undefined row has, becomes zeros."""
    memberships = np.array(init, np.float64)
    memberships[np.isnan(memberships).any(axis=1)] = 0
    if (is_invalid := (memberships < 0) | (memberships > 1 + 1e-6)).any():
        row_index, column_index = np.argwhere(is_invalid)[0]
        value = memberships[row_index, column_index]
        raise ValueError(f"init[{row_index}, {column_index}] is {value:g}, but memberships lie between 0 and 1")
    if not (is_used := memberships.any(axis=0)).all():
        raise ValueError(f"column {int(np.argmin(is_used))} of init is zero, so that cluster has no rows")
    totals = memberships.sum(axis=1, keepdims=True)
    return memberships / np.where(totals > 0, totals, 1)


def _validate_medoid_indices(init: Any, cluster_counts: tuple[int, ...], row_count: int) -> np.ndarray:
    indices = np.asarray(init)
    if indices.dtype.kind not in "iu" or indices.shape != cluster_counts or len(cluster_counts) > 1:
        raise ValueError(
            "under this metric the centers are medoids, so init must be the index of a row for each cluster, or "
            f"memberships of shape ({row_count}, n_clusters); it is {indices.dtype} of shape {indices.shape}"
        )
    if (is_invalid := (indices < 0) | (indices >= row_count)).any():
        raise ValueError(f"init names row {indices[is_invalid][0]}, but X has the rows 0 to {row_count - 1}")
    return indices.astype(np.int64)


def _validate_init(
    init: Any, cluster_counts: tuple[int, ...], rows: Rows, column_labels: Labels, has_means: bool
) -> tuple[np.ndarray | None, InitType | None]:
    if isinstance(init, str):
        if init != "k-means++":
            raise ValueError(f"init must be 'k-means++', or an array of centers or of memberships, not {init!r}")
        return None, None
    init = tensors.to_host_array(init)
    shape = getattr(init, "shape", None)
    if shape is None and isinstance(init, list | tuple) and len(init) == len(rows):
        shape = np.asarray(init, object).shape
    if shape == (len(rows), *cluster_counts) and not (has_means and shape == (*cluster_counts, rows.shape[1])):
        return _validate_memberships(init), "memberships"
    if not has_means:
        return _validate_medoid_indices(init, cluster_counts, len(rows)), "rows"
    if shape == (*cluster_counts, len(rows)) and len(rows) != rows.shape[1]:
        raise ValueError(
            f"init has the shape {tuple(shape)}; memberships have a row for each row of X, so transpose it"
        )
    centers = np.array(tensors.to_host_array(read_matching_rows("init", init, "X", rows, column_labels)), np.float64)
    if cluster_counts != (len(centers),):
        raise ValueError(f"init has {len(centers)} centers, but n_clusters is {', '.join(map(str, cluster_counts))}")
    if not (is_finite := np.isfinite(centers).all(axis=1)).all():
        raise ValueError(f"center {int(np.argmin(is_finite))} of init has a NaN or infinite value")
    return centers, "centers"


def has_means(measure: Measure) -> bool:
    """Return whether the centers under `measure` are means. Otherwise they are medoids."""
    return measure.input_type is InputType.DENSE and measure.handle in METRICS


def reject_misspelled_arguments(metric: Any, params: dict[str, Any], names: Iterable[str]) -> None:
    """Raise if the measure rejects `params` and one of them resembles an argument of `cmeans` in `names`."""
    try:
        find_measure(metric, params)
    except ParameterError:
        for unknown in sorted(params.keys() - {"w", "V", "VI", "cov", "p", "scale"}):
            if hint := format_suggestion(unknown, [*names, "sample_weight", *OPTION_NAMES]):
                raise ParameterError(f"cmeans has no parameter {unknown!r}{hint}") from None
        raise


def validate_settings(
    rows: Rows, column_labels: Labels, measure: Measure, params: dict[str, Any], **arguments: Any
) -> FitSettings:
    """Return the settings for `arguments`, the keyword arguments of `cmeans` that control the fit, or raise."""
    name = measure.name
    cluster_counts = _validate_cluster_counts(arguments["n_clusters"], len(rows))
    tol = arguments["tol"]
    noise = arguments["noise"]
    if tol is not None and not 0 <= (tol := _validate_real("tol", tol, "a number")) < math.inf:
        raise ValueError(f"tol must be 0 or a positive number, not {tol}")
    if noise is not None and not 0 < (noise := _validate_real("noise", noise, "a distance")) < math.inf:
        raise ValueError(f"noise must be a positive distance, not {noise}")
    covariance = arguments["covariance"]
    if covariance is not None and not (isinstance(covariance, str) and covariance == "cluster"):
        raise ValueError("covariance must be None or 'cluster'; a fixed matrix is cov=, with metric='mahalanobis'")
    if covariance and (name != "euclidean" or not has_means(measure) or params.get("w") is not None):
        raise ValueError("covariance='cluster' fits a distance for each cluster, so omit metric and its parameters")
    if (select_by := arguments["select_by"]) not in HIGHER_IS_BETTER:
        hint = format_suggestion(str(select_by), HIGHER_IS_BETTER)
        raise ValueError(f"select_by must be one of {', '.join(HIGHER_IS_BETTER)}, not {select_by!r}{hint}")
    for flag in ("accelerate", "possibilistic"):
        if not isinstance(arguments[flag], bool | np.bool_):
            raise TypeError(f"{flag} must be True or False, not {arguments[flag]!r}")
    if covariance and arguments["possibilistic"]:
        raise ValueError("possibilistic=True and covariance='cluster' cannot be combined; omit one")
    init, init_type = _validate_init(arguments["init"], cluster_counts, rows, column_labels, has_means(measure))
    if isinstance(n_init := arguments["n_init"], str) and n_init != "auto":
        raise ValueError(f"n_init must be 'auto' or a whole number, not {n_init!r}")
    max_iter = validate_integer("max_iter", arguments["max_iter"], 0)
    run_count = 1 if isinstance(n_init, str) else validate_integer("n_init", n_init)
    return FitSettings(
        cluster_counts,
        _validate_fuzzifiers(arguments["m"]),
        init,
        init_type,
        run_count if init is None else 1,
        isinstance(n_init, str) and init is None and max_iter > 0 and tol != 0,
        max_iter,
        tol,
        bool(arguments["accelerate"]),
        noise,
        covariance is not None,
        bool(arguments["possibilistic"]),
        None if arguments["seed"] is None else validate_integer("seed", arguments["seed"], 0),
        select_by,
    )


def validate_sample_weight(sample_weight: Any, row_count: int) -> RowWeights:
    """Return the row weights. Raise unless there are `row_count`, all finite and non-negative, and not all 0."""
    if sample_weight is None:
        return UNWEIGHTED
    values = as_array("sample_weight", tensors.to_host_array(sample_weight))
    if values.dtype.kind not in "fiub":
        raise TypeError(f"sample_weight must hold real numbers, not {values.dtype}")
    if values.shape != (row_count,):
        raise ValueError(
            f"sample_weight has shape {values.shape}, but X has {row_count} rows; give one weight for each"
        )
    if row_count and not (float(values.min()) >= 0 and float(values.max()) < math.inf):
        row_index = int(((values >= 0) & (values < math.inf)).argmin())
        raise ValueError(
            f"sample_weight[{row_index}] is {values[row_index]}, but weights must be finite and not negative"
        )
    if not values.any():
        raise ValueError("every weight in sample_weight is zero; at least one must be positive")
    return RowWeights(values, 2.0 ** min(-math.frexp(float(values.max()))[1], 1000))
