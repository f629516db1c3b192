"""The result of a c-means fit, which also assigns memberships to new rows."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tiledist_kernels.contract import Backend, Rows, Rule
from tiledist_kernels.pickling import STATE_VERSION, use_public_path, validate_state_version

from ..catalog import find_measure
from ..engine.fitting import FittedMeasure
from ..engine.planning.workloads import CMeansWorkload
from ..inputs.frames import Labels
from ..inputs.types import dense
from ..runtime.devices import choose_backend
from ..runtime.diagnostics import format_suggestion
from ..runtime.extras import import_extra
from ..runtime.memory import require_memory
from ..runtime.options import OPTION_NAMES, Options, validate_options
from ..runtime.progress import report_progress
from ..sources.tensors import Origin, get_origin
from .clusters import Clusters
from .executor import PassExecutor
from .fitter import choose_work_dtype
from .medoids.passes import MedoidPassRunner
from .medoids.sample import get_medoid_indices
from .model_state import MODEL_VERSION, export_model_state, import_model_state
from .passes import PassRunner
from .settings import validate_sample_weight
from .space import Space

_MIN_FLOAT32_FUZZIFIER = 1.02
"""Below this m, the exponent 1 / (m - 1) amplifies float32 rounding beyond the documented error bound."""


def choose_output_backend(backend: Backend, origin: Origin) -> Backend:
    """Return the back end that holds a per-row result: `backend` if the input is on a GPU, and otherwise the CPU."""
    return backend if origin.gpu_id is not None else choose_backend("cpu")


def validate_float_dtype(options: Options) -> Options:
    """Return `options`, or raise `TypeError` if its `dtype` is an integer type."""
    if options.dtype is not None and options.dtype.kind != "f":
        raise TypeError(f"centers and memberships cannot be {options.dtype}; use float32 or float64")
    return options


@use_public_path
@dataclass(eq=False, repr=False)
class FuzzyPartition:
    """Fuzzy clusters, as `cmeans` returns them. It does not store the input rows.

    Attributes
    ----------
    centers : array of shape (c, d)
        With medoids, those rows: strings and mixed tables as arrays of objects.
    medoids : ndarray of shape (c,), or None
        The indices of the rows that are the centers, under a measure that has no mean.
    labels : array of shape (n,)
        Each row's cluster of largest membership; -1 for an undefined row, and for noise.
    objective : float
        J, the sum of weight times membership^m times squared distance, at `centers`.
    history : ndarray of shape (n_iter,)
        The objective after each pass.
    m : float
        The fuzzifier that was used.
    n_iter : int
    converged : bool
    validity : dict
        The six validity indices, by name.
    selection : dict
        For each number of clusters that was fitted: its `objective`, whether it is `degenerate`, its indices and, if
        there were several, its `bic`.
    has_structure : bool or None
        Whether the clusters are separated better than those of unimodal noise; None if that was not tested.
    m_selection : dict
        If several m were given, the `selection` row of each one's fit, with its `n_clusters`.
    possibilistic : bool
    noise : float or None
    covariances : array of shape (c, d, d), or None
        The fuzzy covariance matrices, with ``covariance="cluster"``.
    columns : list or None
        The column names of a table; those of new rows are matched to them.

    Examples
    --------
    >>> from tiledist import cmeans
    >>> model = cmeans([[0], [1], [9], [10]], 2)
    >>> model.predict([[2], [7]])
    array([0, 1])
    >>> model.memberships([[2]]).round(3)
    array([[0.962, 0.038]])
    """

    centers: Any
    labels: Any
    objective: float
    history: np.ndarray
    converged: bool
    validity: dict[str, float]
    selection: dict[int, dict[str, float]]
    noise: float | None
    covariances: Any
    columns: Labels
    _space: Space
    _clusters: Clusters
    _options: dict[str, Any] = field(default_factory=dict)
    _medoid_measure: FittedMeasure | None = None
    has_structure: bool | None = None
    m_selection: dict[float, dict[str, float]] = field(default_factory=dict)

    @property
    def m(self) -> float:
        return self._clusters.m

    @property
    def n_iter(self) -> int:
        return len(self.history)

    @property
    def n_clusters(self) -> int:
        return len(self._clusters)

    @property
    def metric(self) -> str:
        return self._space.metric if self._medoid_measure is None else self._medoid_measure.measure.name

    @property
    def medoids(self) -> np.ndarray | None:
        return None if self._medoid_measure is None else get_medoid_indices(self._clusters)

    @property
    def possibilistic(self) -> bool:
        return self._clusters.typicality_scales is not None

    def __repr__(self) -> str:
        return (
            f"FuzzyPartition(n_clusters={self.n_clusters}, m={self.m:.6g}, metric={self.metric!r}, "
            f"objective={self.objective:.7g}, n_iter={self.n_iter}, converged={self.converged})"
        )

    def __getstate__(self) -> dict[str, Any]:
        state = export_model_state(self)
        return {"version": STATE_VERSION, "model_version": MODEL_VERSION, **state, "options": self._options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        validate_state_version("tiledist.FuzzyPartition", state)
        if (version := state.get("model_version", 1)) > MODEL_VERSION:
            raise pickle.UnpicklingError(
                f"this pickle holds a c-means model of version {version}, but this tiledist reads versions up to "
                f"{MODEL_VERSION}; upgrade tiledist"
            )
        vars(self).update(import_model_state(state, version))
        self._options = state["options"]

    def _read_rows(self, X: Any) -> Rows:
        """Return X as rows that the model can measure."""
        if (fitted := self._medoid_measure) is None:
            return dense.read_like("X", X, "the model", self._clusters.centers, self.columns)
        return fitted.reader.read_like("X", X, "the model", self._clusters.medoid_rows, self.columns)

    @contextmanager
    def _prepare_rows(
        self,
        X: Any,
        overrides: dict[str, Any],
        consequence: str,
        *,
        needs_float64: bool = False,
        sample_weight: Any = None,
    ) -> Iterator[tuple[PassRunner, Origin, np.dtype[Any]]]:
        """Validate X, and yield the object that runs passes over it, its origin, and the result dtype."""
        if unknown := overrides.keys() - Options._fields:
            raise TypeError(f"there is no option {min(unknown)!r}{format_suggestion(min(unknown), OPTION_NAMES)}")
        defaults: dict[str, Any] = dict.fromkeys(OPTION_NAMES) | {"device": "auto"}
        options, space = validate_float_dtype(validate_options(**defaults | self._options | overrides)), self._space
        rows, origin = self._read_rows(X), get_origin(X)
        workload = CMeansWorkload(rows, (self.n_clusters,), False, origin.gpu_id)
        executor = PassExecutor(workload, validate_sample_weight(sample_weight, len(rows)), options)
        # The measure only detects undefined rows. Its parameters are applied by `space`.
        parameters = {"w": space.matrix**2} if space.is_spherical and space.matrix is not None else {}
        metric = space.metric if space.normalizes_rows or space.allows_missing else "euclidean"
        fitted = self._medoid_measure or FittedMeasure(find_measure(metric), parameters, rows.shape[1])
        spec, dtype = fitted.get_kernel_spec(rows.dtype, rows.dtype, options.dtype)
        pass_runner: PassRunner
        with executor.backend.activate():
            if self._medoid_measure is not None:
                pass_runner = MedoidPassRunner(
                    executor.backend, space, fitted, rows, executor.weights, self.n_clusters, options
                )
                pass_runner.warn_of_undefined_rows(consequence)
            else:
                summary = executor.summarize_rows(fitted)
                summary.warn_of_undefined_rows(consequence)
                allows_float32 = (
                    space.allows_float32
                    and spec.variant.work == np.float32
                    and space.is_in_float32_range(summary.max_magnitude)
                )
                work_dtype = choose_work_dtype(allows_float32 and not needs_float64, self.m, self.n_clusters)
                pass_runner = executor.create_pass_runner(space, work_dtype, self.n_clusters, use_cache=False)
            with report_progress(options.progress, "rows") as pass_runner.report:
                yield pass_runner, origin, dtype

    def memberships(self, X: Any, **options: Any) -> Any:
        """Return each row's membership of each cluster.

        Parameters
        ----------
        X : array-like of shape (n, d)
        **options
            `device`, `dtype`, `threads`, `memory` and `progress`; by default those of the fit, without progress.

        Returns
        -------
        array of shape (n, c)
            Each row sums to 1, less its membership of the noise cluster. An undefined row is NaN.
        """
        return self._compute_cluster_values(Rule.MEMBERSHIPS, X, options, "their memberships are NaN")

    def typicalities(self, X: Any, **options: Any) -> Any:
        """Return how typical each row is of each cluster, from 0 to 1, whatever the other clusters are.

        A row that is far from all centers has only low typicalities. The model must be fitted with
        ``possibilistic=True``. The parameters and the shape are those of `memberships`.
        """
        if not self.possibilistic:
            raise ValueError("this model has no typicalities; fit it with possibilistic=True")
        return self._compute_cluster_values(Rule.DISTANCES, X, options, "their typicalities are NaN")

    def _compute_cluster_values(self, rule: Rule, X: Any, options: dict[str, Any], consequence: str) -> Any:
        needs_float64 = self.m < _MIN_FLOAT32_FUZZIFIER
        with self._prepare_rows(X, options, consequence, needs_float64=needs_float64) as (pass_runner, origin, dtype):
            output_backend, shape = (
                choose_output_backend(pass_runner.backend, origin),
                (len(pass_runner.rows), self.n_clusters),
            )
            advice = "ask for fewer rows at a time, or use predict"
            require_memory(output_backend, shape[0] * shape[1] * dtype.itemsize, f"a result of shape {shape}", advice)
            return origin.convert_array(
                pass_runner.fill_cluster_values(
                    rule, self._clusters, output_backend.xp.empty(shape, dtype), output_backend
                )
            )

    def predict(self, X: Any, **options: Any) -> Any:
        """Return each row's label: its cluster of largest membership, or -1 if it is undefined or noise.

        The parameters are those of `memberships`.
        """
        with self._prepare_rows(X, options, "they get the label -1") as (pass_runner, origin, _):
            output_backend = choose_output_backend(pass_runner.backend, origin)
            pass_runner.assign_labels(
                self._clusters, labels := output_backend.xp.empty(len(pass_runner.rows), np.int64), output_backend
            )
            return origin.convert_array(labels)

    def objective_of(self, X: Any, sample_weight: Any = None, **options: Any) -> float:
        """Return the objective of X under the fitted centers, for example on held-out rows."""
        with self._prepare_rows(X, options, "they are left out", sample_weight=sample_weight) as (pass_runner, _, _):
            return float(
                self._space.to_objective_units(pass_runner.run_pass(Rule.UPDATE, self._clusters).first_total)
                / pass_runner.weights.scale
            )

    def plot(self, X: Any, **options: Any) -> Any:
        """Return a matplotlib figure of the model, with up to 6,000 rows of X shaded by membership.

        It shows the clusters in two dimensions, the convergence, the criteria, and a panel of profiles for each
        cluster. Its `savefig` writes it to a file. The parameters are those of `memberships`.
        """
        return import_extra("tiledist.clustering.plots.overview", "plot", "plot").build_figure(self, X, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, as a versioned .npz archive without pickles."""
        from . import storage

        storage.save_model(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "FuzzyPartition":
        """Read a model that `save` wrote. Its arrays are NumPy arrays."""
        from . import storage

        return cls(**storage.load_model(path))
