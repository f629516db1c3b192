"""Every public function, with its inputs on the fake GPUs of `strict_cupy`."""

import functools
import pickle
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import tiledist as td
from tests.cuda import strict_cupy as cupy
from tests.cuda.availability import require_toolkit
from tiledist.engine.duplicates.exact_duplicates import find_first_copies
from tiledist.inputs.arrays import convert_rows
from tiledist.runtime.devices import choose_backend
from tiledist.sources.tensors import to_host_array

require_toolkit()

from tests.cuda.fakes import FakeTensor, install_fake_gpus, install_fake_torch  # noqa: E402

_random = np.random.default_rng(0)
X = _random.random((60, 4))
X_FLOAT32 = X.astype(np.float32)
X_WITH_NAN = np.where(np.arange(60)[:, None] == 7, np.nan, X_FLOAT32)
CLUSTERED = np.concatenate([_random.random((1500, 4)), np.tile(X[:2], (200, 1)), _random.random((2200, 4)) / 999])
BYTES = _random.integers(256, size=(2100, 3), dtype=np.uint8) & np.uint8([255, 255, 248])  # 21 bits.
SUBNORMAL = np.array([[1, 0], [1, 1e-40], [1, -3e-39]], np.float32)


def _run_cmeans(convert, m=2, **options):
    model = td.cmeans(convert(X_WITH_NAN), 3, m=m, max_iter=3, tol=0, sample_weight=convert(X_FLOAT32[:, 0]), **options)
    return model.centers, model.labels, model.memberships(convert(X_WITH_NAN)), model.predict(convert(X_WITH_NAN))


def _search_index(convert, **options):
    index = pickle.loads(pickle.dumps(td.Index(convert(X_FLOAT32), "seuclidean", **options)))
    return index.knn(convert(X[:5]), k=3), index.radius(r=1, k=2)


def _run_filtered_searches(convert, **options):
    rows, labels = convert(X_WITH_NAN), np.arange(60)
    options |= {"different": convert(labels % 3), "allow": convert(labels % 5 > 0), "max_similarity": 0.99}
    return [
        (
            td.knn(rows, k=2, metric="cosine", same=same, **options),
            td.radius(rows, r=0.2, metric="cosine", same=same, **options),
        )
        for same in (None, convert(labels % 2))
    ]


def _update_index(convert, **options):
    index = td.Index(convert(X[:50]), **options)
    index.add(convert(X[50:]))
    index.remove(convert(np.arange(3)))
    return index.knn(convert(X[:5]), k=2), index.knn(k=2), td.duplicates(convert(X), against=index, r=0.1, **options)


def _call_with_out(convert, out, function, *inputs, **options):
    out = convert(out)
    assert function(*map(convert, inputs), out=out, **options) is out
    return out


def _run_on_bits(convert, **options):
    bits = td.Bits(convert(BYTES), 21)
    neighbors = td.Index(bits[::2], "jaccard", **options).knn(bits[[5, 3]], k=2)
    return (
        neighbors,
        td.duplicates(bits, r=0.3, metric="jaccard", **options),
        td.pdist(convert(X > 0.5), "jaccard", **options),
    )


def _run_screened_search(convert, **options):
    rows = np.tile(X_FLOAT32, 8)
    with mock.patch.object(type(choose_backend("cpu")), "is_screen_profitable", lambda *_: True):
        return td.knn(convert(rows), k=2, **options), td.Index(convert(rows), **options).knn(convert(rows[:3]), k=2)


def _run_on_dask_array(convert, **options):
    """Run the calls on a Dask array. Dask's threads use GPU 0, so its chunks must be there."""
    rows = da.from_array(X_FLOAT32, 25).map_blocks(
        np.array if convert is np.array else cupy.asarray, meta=X_FLOAT32[:0]
    )
    lazy = td.cdist(rows, convert(X), **options), *td.knn(rows, k=2, **options)
    centers = td.cmeans(rows, 2, m=2, max_iter=9, tol=0, **options).centers
    return dask.compute(*lazy), td.duplicates(rows, r=0.2, **options), centers


# These return their results on the inputs' device.
DEVICE_RESULT_CALLS = {
    "cdist": lambda convert, **o: td.cdist(convert(X_WITH_NAN), convert(X.T).T[::2], w=convert(X[0]), **o),
    "pdist": lambda convert, **o: [
        td.pdist(convert((X * 99).astype(dtype)), "cityblock", dtype="i4", **o) for dtype in "ql"
    ],
    "paired": lambda convert, **o: td.paired(convert(X.astype("f2")), convert(X_FLOAT32[::-1]), **o),
    "empty": lambda convert, **o: td.cdist(convert(X[:0]), convert(X), **o),
    "subnormal": lambda convert, **o: [
        td.pdist(convert(SUBNORMAL), "cityblock", dtype=dtype, **o) for dtype in ("f4", "f8")
    ],
    "out": lambda convert, **o: _call_with_out(
        convert, np.zeros((60, 60), order="F"), td.cdist, X, X, memory=9000, **o
    ),
    "condensed out": lambda convert, **o: _call_with_out(
        convert, np.zeros(1770, "f2"), td.pdist, X_FLOAT32, memory=9000, **o
    ),
    "fitted": lambda convert, **o: [
        td.pdist(convert(X_WITH_NAN), metric, **o) for metric in ("seuclidean", "mahalanobis")
    ],
    "scaled": lambda convert, **o: [
        td.pdist(convert(X_WITH_NAN), "cosine", scale=scale, **o) for scale in ("range", "standard")
    ],
    "transformed": lambda convert, **o: [
        td.pdist(convert(X), metric, **o) for metric in ("spearman", "fuzzy_euclidean", "gower")
    ],
    "haversine": lambda convert, **o: td.pdist(convert(X[:, :2]), "haversine", **o),
    "boxes": lambda convert, **o: td.pdist(convert(np.sort(X)), "iou", **o),
    "with sparse": lambda convert, **o: td.cdist(convert(X), sparse.csr_array(X), **o),
    "bits": _run_on_bits,
    "knn": lambda convert, **o: td.knn(convert(X_WITH_NAN), k=3, **o),
    "large k": lambda convert, **o: td.knn(convert(CLUSTERED[:1900]), k=48, **o),
    "screened": _run_screened_search,
    "radius": lambda convert, **o: [td.radius(convert(X_WITH_NAN), convert(X), r=0.4, k=k, **o) for k in (None, 2, 60)],
    "duplicates": lambda convert, **o: td.duplicates(convert(CLUSTERED), r=0.01, **o),
    "index": _search_index,
    "updated index": _update_index,
    "filters": _run_filtered_searches,
    "against": lambda convert, **o: [
        td.duplicates(convert(X[9:]), against=convert(X[:9]), r=0.3, same=same, **o)
        for same in (None, (np.arange(51) % 2, np.arange(9) % 2))
    ],
    "cmeans": _run_cmeans,
    "cosine cmeans": lambda convert, **o: _run_cmeans(
        convert, metric="cosine", init=convert(X[:3]), noise=0.5, w=convert(X[0]), **o
    ),
    "cluster covariance cmeans": lambda convert, **o: _run_cmeans(convert, covariance="cluster", **o),
    "whitened cmeans": lambda convert, **o: _run_cmeans(convert, metric="mahalanobis", **o),
    "sampled cmeans": lambda convert, **o: td.cmeans(convert(CLUSTERED), 2, m=2, **o).labels,
    "correlation cmeans": lambda convert, **o: _run_cmeans(convert, 1.3, metric="correlation", possibilistic=True, **o),
    "partial cmeans": lambda convert, **o: _run_cmeans(
        convert, 1.3, metric="nan_euclidean", init=convert(X[:, :3] ** 4), **o
    ),
    "medoid cmeans": lambda convert, **o: _run_cmeans(convert, 1.3, metric="cityblock", possibilistic=True, **o),
    "sampled medoid cmeans": lambda convert, **o: td.cmeans(convert(CLUSTERED), 2, metric="cityblock", **o).labels,
    "similarity": lambda convert, **o: [
        td.similarity(convert(X_WITH_NAN), kind=k, **o) for k in ("complement", "minmax", "inverse")
    ],
    "mahalanobis_to": lambda convert, **o: td.mahalanobis_to(convert(X), convert(X_WITH_NAN), **o),
    "fuzzy sets": lambda convert, **o: (td.fuzzy.entropy(convert(X)), td.fuzzy.nearest_crisp(convert(X))),
    "with dask": lambda convert, **o: td.radius(da.from_array(X, 25), convert(X), r=0.4, **o),
}


# These return their results on the host.
HOST_RESULT_CALLS = {
    "dask": _run_on_dask_array,
    "to_sparse": lambda convert, **o: td.radius(convert(X), r=0.4, **o).to_sparse().toarray(),
    "compare": lambda convert, **o: (
        td.compare(convert(X), ["euclidean"], labels=convert(X[:, 0] > 0.5), sample=50, **o).survival
    ),
    "check_axioms": lambda convert, **o: td.check_axioms(convert(X), "euclidean", sample=20, **o).is_metric,
    "precomputed axioms": lambda convert, **o: td.check_axioms(convert(X[:4])).symmetry.violations,
    "sensitivity": lambda convert, **o: (
        td.sensitivity(convert(X[0]), convert(X[1]), {"a": convert(X[2])}, "euclidean", **o).deviation
    ),
    "association": lambda convert, **o: (
        td.association(convert(X), **o).p_value,
        td.concordance(convert(X)).coefficient,
    ),
}

CALLS = DEVICE_RESULT_CALLS | HOST_RESULT_CALLS

PLACEMENTS = {
    "from the host": (None, "cuda"),
    "on their GPU": (1, "auto"),
    "on another GPU": (1, "cuda:0"),
    "on the CPU": (1, "cpu"),
    "from torch": (FakeTensor, "auto"),
}


@pytest.fixture(autouse=True)
def _fake_gpus(monkeypatch):
    """GPU 0 is the current one, and GPU 1 has a stream that other threads do not wait for."""
    install_fake_gpus(monkeypatch)
    install_fake_torch(monkeypatch)
    with cupy.cuda.Device(1):
        stream = cupy.cuda.Stream().__enter__()
    yield
    with cupy.cuda.Device(1):
        stream.__exit__()


def _to_second_gpu(values):
    with cupy.cuda.Device(1):
        return cupy.asarray(values)


def _flatten_result(result):
    return [leaf for part in result for leaf in _flatten_result(part)] if isinstance(result, tuple | list) else [result]


@functools.cache
def _compute_expected(name):
    return _flatten_result(CALLS[name](np.array, device="cpu"))


@pytest.mark.filterwarnings("ignore:.*(undefined|left out)")
@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("name", CALLS)
def test_result_matches_the_cpu_for_every_placement(name, placement):
    location, device = PLACEMENTS[placement]
    convert = {None: np.array, 1: _to_second_gpu, FakeTensor: lambda values: FakeTensor(_to_second_gpu(values))}[
        location
    ]
    for actual, expected in zip(
        _flatten_result(CALLS[name](convert, device=device, threads=2)), _compute_expected(name), strict=True
    ):
        if location is not None and name in DEVICE_RESULT_CALLS:
            assert isinstance(actual, FakeTensor if location is FakeTensor else cupy.ndarray)
            actual = actual.array if location is FakeTensor else actual
            assert actual.device.id == 1
            actual = to_host_array(actual)
        np.testing.assert_allclose(actual, expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_out_that_overlaps_an_input_raises(is_chunked):
    buffer, other = FakeTensor(_to_second_gpu(np.ones((9, 4)))), da.from_array(X[:4]) if is_chunked else X[:4]
    with pytest.raises(ValueError, match="out shares memory"):
        td.cdist(buffer[:4], other, out=buffer[3:7])
    td.cdist(buffer[:4], other, out=buffer[4:8])
    np.testing.assert_array_equal(to_host_array(buffer[4:8]), td.cdist(np.ones((4, 4)), X[:4], device="cpu"))


def test_array_with_only_the_cuda_array_interface_is_read(monkeypatch):
    rows, convert = _to_second_gpu(X), cupy.asarray
    foreign_rows = type("ForeignArray", (), {"__cuda_array_interface__": {"shape": X.shape}})()
    monkeypatch.setattr(cupy, "asarray", lambda a, **options: rows if a is foreign_rows else convert(a, **options))
    distances = td.cdist(foreign_rows, foreign_rows)
    assert distances.device.id == 1
    np.testing.assert_array_equal(to_host_array(distances), td.cdist(X, X, device="cpu"))


def test_conversions_preserve_subnormal_numbers():
    values = np.array([[1e-45, -1e-45, 0, -0.0, -3e-39], [2.0**-126 - 2.0**-160, -1e-60, -1.5, np.inf, np.nan]]).T
    as_float32 = convert_rows("X", cupy.asarray(values), 0, np.dtype(np.float32), cupy)
    assert as_float32.flags.c_contiguous
    assert as_float32.get().tobytes() == values.astype(np.float32).tobytes()
    np.testing.assert_array_equal(convert_rows("X", as_float32, 0, values.dtype, cupy).get(), values.astype(np.float32))


def test_rows_that_differ_in_a_subnormal_number_are_not_duplicates():
    assert find_first_copies(choose_backend("cuda"), SUBNORMAL[[0, 1, 0]]).tolist() == [0, 1, 0]
