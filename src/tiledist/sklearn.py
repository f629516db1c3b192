"""scikit-learn estimators. No other module imports scikit-learn."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import assert_all_finite, check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from tiledist_kernels.contract import Domain, InputType, Measure
from tiledist_kernels.pickling import STATE_VERSION, reject_legacy_names, validate_state_version

from .catalog import find_measure, find_measure_variants
from .clustering.cmeans import cmeans
from .clustering.space import METRICS
from .engine.invalid_rows import UndefinedRows
from .inputs.arrays import as_rows
from .inputs.frames import get_labels, is_frame
from .inputs.labels import align_parameters, export_parameters, import_parameters
from .inputs.registry import choose_measure, get_reader
from .runtime.options import validate_integer
from .search.index import Index
from .search.results import RadiusNeighbors

_FLOAT_DTYPES = [np.float64, np.float32]
_NATIVE_DTYPES = [*_FLOAT_DTYPES, *map(np.dtype, ("f2", "i1", "i2", "i4", "i8", "u1", "u2", "u4"))]
"""The dtypes that tiledist reads without a conversion."""
_SCIKIT_LEARN_DEFAULTS: dict[str, dict[str, Any]] = {"haversine": {"degrees": False, "unit": "rad"}}
"""The parameters that give a measure the meaning that its name has in scikit-learn."""

reject_legacy_names(__name__, "_FiniteIndex")


def _validate_rows(estimator: BaseEstimator, X: Any, *, reset: bool, **options: Any) -> Any:
    """Return `validate_data` of X, but preserve masks and raise for values that float64 would round."""
    rows = validate_data(estimator, X, reset=reset, **options)
    if is_frame(X) or isinstance(X, list | tuple | np.ma.MaskedArray) or getattr(X, "dtype", None) == np.dtype(object):
        with suppress(TypeError):  # scikit-learn also converts numeric text and categories.
            return check_array(as_rows("X", X), input_name="X", estimator=estimator, **options)
    return rows


def _add_input_tags(tags: Any, metric: Any, metric_params: dict[str, Any] | None) -> Any:
    """Record in `tags` whether the measure takes sparse rows and missing values, and return them."""
    with suppress(TypeError, ValueError):  # An invalid metric is reported by fit.
        measures = find_measure_variants(metric, metric_params)
        tags.input_tags.sparse = any(measure.input_type is InputType.SPARSE for measure in measures)
        tags.input_tags.allow_nan = measures[0].name == "nan_euclidean"
    return tags


class _VersionedEstimator(BaseEstimator):
    """An estimator with a versioned pickled state, in which public and scikit-learn's attributes keep their names."""

    metric_params: dict[str, Any] | None
    _column_order: list[int] | None = None
    """The index of each coordinate among the fitted columns. Later inputs have their columns in the fitted order."""

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(super().__getstate__())
        parameters = attributes.pop("metric_params", None)
        return {
            "version": STATE_VERSION,
            "column_order": attributes.pop("_column_order", None),
            "metric_params": None if parameters is None else export_parameters(parameters),
            "attributes": attributes,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        validate_state_version(f"{type(self).__module__}.{type(self).__name__}", state)
        super().__setstate__(state["attributes"])
        self.metric_params = None if state["metric_params"] is None else import_parameters(state["metric_params"])
        if state["column_order"] is not None:
            self._column_order = state["column_order"]


class FuzzyCMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, _VersionedEstimator):
    """Fuzzy c-means as a scikit-learn estimator. As is usual there, a NaN or infinite value is an error,
    unless the measure takes missing values.

    Parameters
    ----------
    n_clusters : int or iterable of int
    m, metric, init, n_init, max_iter, tol, accelerate, noise, covariance, possibilistic, select_by
        As for `tiledist.cmeans`.
    device, threads, memory
        As for `tiledist.cdist`.
    metric_params : dict, optional
        The measure's own parameters, such as `V`.
    random_state : int, RandomState or None
        An integer is the `seed` of `tiledist.cmeans`.

    Attributes
    ----------
    partition_ : FuzzyPartition
    cluster_centers_, labels_, objective_, m_, n_iter_, n_clusters_, validity_, has_structure_, medoid_indices_
        Those of `partition_`.

    Examples
    --------
    >>> FuzzyCMeans(2).fit([[0], [1], [9], [10]]).predict_proba([[2]]).round(3)
    array([[0.962, 0.038]])
    """

    possibilistic = False
    """The value in an estimator that was pickled before this parameter existed."""

    def __init__(
        self,
        n_clusters: Any = 3,
        *,
        m: Any = "auto",
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float | None = None,
        accelerate: bool = True,
        noise: float | None = None,
        covariance: str | None = None,
        possibilistic: bool = False,
        select_by: str = "bic",
        random_state: Any = 0,
        device: str = "auto",
        threads: int | None = None,
        memory: Any = None,
    ) -> None:
        self.n_clusters, self.m, self.metric, self.metric_params = n_clusters, m, metric, metric_params
        self.init, self.n_init, self.max_iter, self.tol, self.accelerate = init, n_init, max_iter, tol, accelerate
        self.noise, self.covariance, self.select_by, self.random_state = noise, covariance, select_by, random_state
        self.device, self.threads, self.memory = device, threads, memory
        self.possibilistic = possibilistic

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. `y` is ignored."""
        settings = self.get_params()
        seed, params = settings.pop("random_state"), settings.pop("metric_params") or {}
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        measure = choose_measure(self.metric, params, X)
        rows, params = self._validate_input(X, measure, reset=True), align_parameters(measure, params, X)
        self.partition_ = partition = cmeans(rows, sample_weight=sample_weight, seed=int(seed), **settings, **params)
        self.cluster_centers_, self.labels_, self.objective_ = partition.centers, partition.labels, partition.objective
        self.m_, self.n_iter_, self.validity_ = partition.m, partition.n_iter, partition.validity
        self.n_clusters_, self.has_structure_ = partition.n_clusters, partition.has_structure
        self.medoid_indices_ = partition.medoids
        return self

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_

    def _validate_input(self, X: Any, measure: Measure, *, reset: bool) -> Any:
        """Validate numeric vectors as scikit-learn does. Other input types are validated by `cmeans`."""
        if measure.input_type not in (InputType.DENSE, InputType.SPARSE):
            return X
        finiteness = "allow-nan" if measure.domain is Domain.REAL_OR_MISSING else True
        # Sparse rows would get medoids where the same rows, dense, get means.
        sparse_format = measure.input_type is InputType.SPARSE and measure.name not in METRICS and "csr"
        return _validate_rows(
            self, X, dtype=_FLOAT_DTYPES, reset=reset, ensure_all_finite=finiteness, accept_sparse=sparse_format
        )

    def _read_rows(self, X: Any) -> Any:
        check_is_fitted(self)
        fitted = self.partition_._medoid_measure
        return self._validate_input(X, fitted.measure if fitted else find_measure(self.partition_.metric), reset=False)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's cluster of largest membership, or -1 for noise."""
        rows = self._read_rows(X)
        return self.partition_.predict(rows)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's membership of each cluster."""
        rows = self._read_rows(X)
        return self.partition_.memberships(rows)

    def typicalities(self, X: Any) -> np.ndarray:
        """Return how typical each row is of each cluster. The estimator must have ``possibilistic=True``."""
        rows = self._read_rows(X)
        return self.partition_.typicalities(rows)

    def transform(self, X: Any) -> np.ndarray:
        """Return the memberships, as features."""
        return self.predict_proba(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negated objective of X under the fitted centers."""
        rows = self._read_rows(X)
        return -self.partition_.objective_of(rows, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        _add_input_tags(tags, self.metric, self.metric_params)
        tags.input_tags.sparse = tags.input_tags.sparse and find_measure(self.metric).name not in METRICS
        return tags


class _ValidatingIndex(Index):
    """An index that raises for NaN and infinity as scikit-learn does. It scans for them only if a row is undefined."""

    def _report(self, undefined_rows: UndefinedRows, consequence: str, rows: Any) -> None:
        measure = self._fitted.measure
        if any(undefined_rows.values()) and measure.input_type.is_matrix:
            assert_all_finite(rows, allow_nan=measure.domain is Domain.REAL_OR_MISSING, input_name="X")
        super()._report(undefined_rows, consequence, rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Index,), self.__getstate__()  # Pickles name only public classes.


class _GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _VersionedEstimator):
    """A transformer of rows into the sparse graph of their neighbors among the fitted rows."""

    mode: str
    metric: Any
    device: str
    threads: int | None
    memory: Any

    def _read_rows(self, X: Any, reset: bool) -> Any:
        """Validate numeric input as scikit-learn does. Strings, bits and mixed tables are validated by `Index`."""
        input_type = choose_measure(self.metric, self.metric_params or {}, X).input_type
        if not (input_type.is_matrix or input_type is InputType.SPARSE):
            return X
        requires_finite = input_type is InputType.SPARSE
        rows = _validate_rows(
            self, X, accept_sparse="csr", dtype=_NATIVE_DTYPES, reset=reset, ensure_all_finite=requires_finite
        )
        if reset:
            coordinates = getattr(get_reader(input_type), "COORDINATES", None)
            self._column_order = None if coordinates is None else coordinates.find_order("X", get_labels(X))
        return rows if self._column_order is None else rows[:, self._column_order]

    def _find_neighbors(self, queries: Any) -> RadiusNeighbors:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X. `y` is ignored."""
        if self.mode not in ("distance", "connectivity"):
            raise ValueError(f"mode must be 'distance' or 'connectivity', not {self.mode!r}")
        options: dict[str, Any] = {"device": self.device, "threads": self.threads, "memory": self.memory}
        rows, measure = self._read_rows(X, reset=True), find_measure(self.metric)
        params = _SCIKIT_LEARN_DEFAULTS.get(measure.name, {}) | align_parameters(measure, self.metric_params or {}, X)
        self.index_ = _ValidatingIndex(rows, self.metric, **options, **params)
        self.n_samples_fit_ = len(self.index_)
        return self

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "index_"):
            self.index_.__class__ = _ValidatingIndex  # It is pickled as a plain Index.

    def transform(self, X: Any) -> Any:
        """Return a CSR matrix with a column for each fitted row. Entries, including zeros, are stored nearest first."""
        check_is_fitted(self)
        return self._build_graph(self._read_rows(X, reset=False))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit on X and transform it. Under a symmetric measure, each pair is computed once."""
        return self.fit(X)._build_graph(self.index_._rows)

    def _build_graph(self, queries: Any) -> Any:
        graph = self._find_neighbors(queries).to_sparse()
        if self.mode == "connectivity":
            graph.data[:] = 1
        # scikit-learn's older estimators take only 32-bit indices, which this constructor picks where they suffice.
        graph = csr_matrix((graph.data, graph.indices, graph.indptr), graph.shape)
        return csr_array(graph) if get_config().get("sparse_interface") == "sparray" else graph

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return _add_input_tags(tags, self.metric, self.metric_params)


class KNeighborsTransformer(_GraphTransformer):
    """The exact graph of nearest neighbors, for estimators that take ``metric="precomputed"``.

    Parameters
    ----------
    n_neighbors : int
        As in scikit-learn, a row counts as its own neighbor, and mode "distance" stores one more to compensate.
    mode : {"distance", "connectivity"}
        Store the distances, or ones.
    metric, device, threads, memory
        As for `tiledist.Index`.
    metric_params : dict, optional
        The measure's own parameters, such as `p`. As in scikit-learn, "haversine" takes and returns radians, unless
        `degrees` and `unit` say otherwise.

    Attributes
    ----------
    index_ : Index
    n_samples_fit_ : int

    Examples
    --------
    >>> KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [1], [5]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        mode: str = "distance",
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        device: str = "auto",
        threads: int | None = None,
        memory: Any = None,
    ) -> None:
        self.n_neighbors, self.mode, self.metric, self.metric_params = n_neighbors, mode, metric, metric_params
        self.device, self.threads, self.memory = device, threads, memory

    def _find_neighbors(self, queries: Any) -> RadiusNeighbors:
        k = validate_integer("n_neighbors", self.n_neighbors) + (self.mode == "distance")
        if k > self.n_samples_fit_:
            raise ValueError(f"n_neighbors={self.n_neighbors} needs {k} fitted rows, but there are {len(self.index_)}")
        distances, indices = self.index_.knn(queries, k=k)
        offsets = np.arange(0, indices.size + 1, k)
        if indices[:, -1].min(initial=0) < 0:
            is_valid = indices >= 0
            offsets, indices, distances = (
                np.append(0, is_valid.sum(axis=1).cumsum()),
                indices[is_valid],
                distances[is_valid],
            )
        return RadiusNeighbors.from_arrays(offsets, indices.ravel(), distances.ravel(), self.n_samples_fit_)


class RadiusNeighborsTransformer(_GraphTransformer):
    """The exact graph of the rows within a distance, for estimators that take ``metric="precomputed"``.

    Parameters
    ----------
    radius : float
        The maximum distance, inclusive.
    mode, metric, metric_params, device, threads, memory
        As for `KNeighborsTransformer`.

    Examples
    --------
    >>> RadiusNeighborsTransformer(radius=1, mode="connectivity").fit_transform([[0], [1], [5]]).toarray()
    array([[1., 1., 0.],
           [1., 1., 0.],
           [0., 0., 1.]])
    """

    def __init__(
        self,
        *,
        radius: float = 1.0,
        mode: str = "distance",
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        device: str = "auto",
        threads: int | None = None,
        memory: Any = None,
    ) -> None:
        self.radius, self.mode, self.metric, self.metric_params = radius, mode, metric, metric_params
        self.device, self.threads, self.memory = device, threads, memory

    def _find_neighbors(self, queries: Any) -> RadiusNeighbors:
        return self.index_.radius(queries, r=self.radius)
