"""Verification of the metric axioms on a distance matrix, with a witness for each violation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tiledist_kernels.contract import get_condensed_offset

from ..inputs.arrays import as_array, as_rows
from ..inputs.labels import align_parameters
from ..inputs.registry import choose_measure, get_reader
from ..pairwise import cdist
from ..runtime.options import OPTION_NAMES
from ..sources.tensors import take_rows, to_host_array
from .candidates import fit_arguments, sample_row_indices
from .reports import Report, format_sample_size

_MAX_ROWS = 10_000
"""Checking the triangle inequality on this many rows takes most of an hour."""


class Axiom(NamedTuple):
    """The result for one axiom. It is true if the axiom holds."""

    violations: int
    witness: tuple[int, ...] | None = None
    """The rows of the worst violation. For the triangle, (i, j, k) with d(i, k) > d(i, j) + d(j, k)."""
    detail: str = ""

    @property
    def holds(self) -> bool:
        return not self.violations

    def __bool__(self) -> bool:
        return self.holds


@dataclass(frozen=True, repr=False)
class AxiomCheck(Report):
    """The result of `check_axioms`."""

    non_negativity: Axiom
    identity: Axiom
    """Each row is at 0 from itself."""
    symmetry: Axiom
    triangle_inequality: Axiom
    separation: Axiom | None
    """Different rows are not at 0. It is checked where the rows are a matrix of numbers."""
    rows: int
    sampled: int
    undefined: int
    """How many of the distances were NaN, and left out."""

    @property
    def is_metric(self) -> bool:
        """Whether every axiom that was checked holds."""
        return all(self.table()["holds"])

    def table(self) -> dict[str, Any]:
        axioms = {name: value for name, value in vars(self).items() if isinstance(value, Axiom)}
        fields = {"holds": "holds", "violations": "violations", "witness": "detail"}
        return {"axiom": [*axioms]} | {
            name: [getattr(axiom, attribute) for axiom in axioms.values()] for name, attribute in fields.items()
        }

    def _format_header(self) -> Sequence[str]:
        undefined_text = f", without {self.undefined:,} distances that are NaN" * bool(self.undefined)
        return [f"Checked on {format_sample_size(self.sampled, self.rows)}{undefined_text}."]


class _AxiomChecker:
    """Checks the distance matrix of the rows `row_indices`. Comparisons with NaN are false, so NaN is skipped."""

    def __init__(self, matrix: np.ndarray, row_indices: np.ndarray, tolerance: float) -> None:
        self.matrix, self.row_indices, self.tolerance = matrix, row_indices, tolerance

    def _format_distance(self, i: int, j: int) -> str:
        return f"d({self.row_indices[i]}, {self.row_indices[j]}) = {self.matrix[i, j]:.7g}"

    def summarize_violations(
        self, is_violated: np.ndarray, severity: np.ndarray, show_transpose: bool = False
    ) -> Axiom:
        if not is_violated.any():
            return Axiom(0)
        i, j = divmod(int(np.where(is_violated, severity, -np.inf).argmax()), len(is_violated))
        detail = self._format_distance(i, j) + f", but {self._format_distance(j, i)}" * show_transpose
        return Axiom(int(is_violated.sum()), (int(self.row_indices[i]), int(self.row_indices[j])), detail)

    def check_symmetry(self) -> Axiom:
        asymmetry, magnitude = abs(self.matrix - self.matrix.T), np.minimum(abs(self.matrix), abs(self.matrix.T))
        return self.summarize_violations(
            np.triu(asymmetry > self.tolerance * magnitude), asymmetry, show_transpose=True
        )

    def check_triangle_inequality(self, absolute_tolerance: float) -> Axiom:
        """Count the pairs (i, k) that have a shorter path through some row j."""
        matrix, shortest = self.matrix, np.full_like(self.matrix, np.inf)
        for row_start in range(0, len(matrix), 32):  # A block of rows that stays in the CPU cache.
            block = shortest[row_start : row_start + 32]
            for j, matrix_row in enumerate(matrix):
                np.fmin(block, matrix[row_start : row_start + 32, j, None] + matrix_row, out=block)
        excess = matrix - shortest
        if not (is_violated := excess > self.tolerance * abs(shortest) + absolute_tolerance).any():
            return Axiom(0)
        i, k = divmod(int(np.where(is_violated, excess, -np.inf).argmax()), len(matrix))
        j = int(np.nanargmin(matrix[i] + matrix[:, k]))
        detail = f"{self._format_distance(i, k)}, but {self._format_distance(i, j)} and {self._format_distance(j, k)}"
        return Axiom(int(is_violated.sum()), tuple(self.row_indices[[i, j, k]].tolist()), detail)


def _sample_rows(row_count: int, sample: int | None, seed: int) -> np.ndarray:
    row_indices = sample_row_indices(row_count, sample, np.random.default_rng(seed))
    if not 0 < len(row_indices) <= _MAX_ROWS:
        raise ValueError(f"the axioms are checked on 1 to {_MAX_ROWS:,} rows, not {len(row_indices):,}; see sample=")
    return row_indices


def _sample_precomputed(X: Any, sample: int | None, seed: int) -> tuple[np.ndarray, np.ndarray, int]:
    distances = to_host_array(as_array("X", X))
    row_count = (1 + math.isqrt(1 + 8 * distances.size)) // 2 if distances.ndim == 1 else len(as_rows("X", distances))
    if distances.shape not in ((row_count, row_count), (row_count * (row_count - 1) // 2,)) or not distances.size:
        raise ValueError(f"X has shape {distances.shape}, so it is not a distance matrix; for rows, name a metric")
    row_indices = _sample_rows(row_count, sample, seed)
    if distances.ndim == 2:
        return distances[np.ix_(row_indices, row_indices)], row_indices, row_count
    i, j = np.triu_indices(len(row_indices), 1)
    matrix = np.zeros((len(row_indices), len(row_indices)), distances.dtype)
    matrix[i, j] = matrix[j, i] = distances[get_condensed_offset(row_indices[i], row_indices[j], row_count)]  # type: ignore[arg-type]
    return matrix, row_indices, row_count


def check_axioms(
    X: Any,
    metric: Any = None,
    *,
    sample: int | None = 1000,
    tolerance: float | None = None,
    seed: int = 0,
    **params: Any,
) -> AxiomCheck:
    """Test non-negativity, identity, symmetry and the triangle inequality on all pairs and triples of rows.

    Parameters
    ----------
    X : rows of any kind, or a square or condensed matrix of distances
    metric : str, optional
        The measure between the rows. Without one, or with "precomputed", X is the matrix.
    sample, seed : int
        More rows than `sample` are sampled; None takes them all. Time grows with the cube of their number.
    tolerance : float, optional
        The relative excess that is attributed to rounding: by default 3e-12, or 3e-5 in float32.
    **params
        As for `cdist`. What is missing is fitted on the sample.

    Returns
    -------
    AxiomCheck
        An `Axiom` for each, with `holds`, `violations` and the worst `witness`; and `is_metric`.

    Examples
    --------
    >>> check_axioms([[0], [1], [2]], "sqeuclidean").triangle_inequality
    Axiom(violations=2, witness=(0, 1, 2), detail='d(0, 2) = 4, but d(0, 1) = 1 and d(1, 2) = 1')
    """
    dense_rows = None
    if metric is None or metric == "precomputed":
        if params:
            raise TypeError(f"a precomputed matrix takes no {next(iter(params))!r}; for rows, name a metric")
        matrix, row_indices, row_count = _sample_precomputed(X, sample, seed)
    else:
        options = {name: params.pop(name) for name in OPTION_NAMES if name in params}
        measure = choose_measure(metric, params, X)
        params = align_parameters(measure, params, X)
        rows = get_reader(measure.input_type).read("X", X)
        row_indices, row_count = _sample_rows(len(rows), sample, seed), len(rows)
        rows = to_host_array(rows[:row_count] if len(row_indices) == row_count else take_rows(rows, row_indices))
        # Not pdist, which would mirror the triangle of a measure that claims to be symmetric.
        matrix = to_host_array(cdist(rows, rows, **fit_arguments(metric, params, rows, options)))
        dense_rows = rows if measure.input_type.is_matrix else None
    if tolerance is None:
        tolerance = {"float16": 3e-3, "float32": 3e-5}.get(matrix.dtype.name, 3e-12)
    if not 0 <= tolerance < 1:
        raise ValueError(f"tolerance must be from 0 to under 1, not {tolerance}")
    matrix = matrix.astype(np.float64)
    finite, is_diagonal = abs(matrix[np.isfinite(matrix)]), np.eye(len(matrix), dtype=bool)
    if not finite.size:
        raise ValueError("no distance is finite, so there is nothing to check")
    # The median, so that one outlier does not mask violations among the other rows.
    checker, absolute_tolerance = _AxiomChecker(matrix, row_indices, tolerance), tolerance * float(np.median(finite))
    separation = None
    if dense_rows is not None:
        groups = np.unique(np.where(dense_rows == dense_rows, dense_rows, np.inf), axis=0, return_inverse=True)[
            1
        ].ravel()
        separation = checker.summarize_violations((matrix == 0) & (groups[:, None] != groups), matrix)
    with np.errstate(invalid="ignore", over="ignore"):
        pair_results = (
            checker.summarize_violations(matrix < -absolute_tolerance, -matrix),
            checker.summarize_violations(is_diagonal & (abs(matrix) > absolute_tolerance), abs(matrix)),
        )
        results = (
            *pair_results,
            checker.check_symmetry(),
            checker.check_triangle_inequality(absolute_tolerance),
            separation,
        )
    return AxiomCheck(*results, row_count, len(row_indices), int(np.isnan(matrix).sum()))
