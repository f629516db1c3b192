"""The objects in the pickles-*.pickle fixtures, and the results that were stored with them.

`python tests/stored/pickle_cases.py OUTPUT` writes such a fixture with the tiledist that it imports.
"""

import io
import os
import pickle
import sys
import tempfile
from contextlib import chdir
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import zarr
from scipy.sparse import coo_array, csr_array
from sklearn.pipeline import make_pipeline

import tiledist as td
from tiledist.sklearn import FuzzyCMeans, KNeighborsTransformer, RadiusNeighborsTransformer

DENSE = np.array([[row * row % 7, row * 5 % 11, row % 3 + row // 6 + 1] for row in range(12)], np.float64) + 1
FRAME = pd.DataFrame(DENSE, columns=["a", "b", "c"])
MEMBERS = np.arange(12 * 13).reshape(12, 13) ** 2 % 17 < 7
STRINGS = ["Wałęsa, Lech", "lech walesa", "Václav Havel", "HAVEL", "", "Havelock"]
TABLE = pd.DataFrame({"size": [1.0, np.nan, 4, 9], "color": ["red", "blue", None, "red"], "sold": [True, False] * 2})
DATED_TABLE = TABLE.assign(
    date=pd.to_datetime(["2020-01-01", "2021-06-01", None, "2020-03-04"]),
    grade=pd.Categorical(["low", "high", "low", "mid"], ["low", "mid", "high"], ordered=True),
)
LON_LAT = pd.DataFrame({"lon": DENSE[:, 0].astype(np.int64) * 9, "lat": DENSE[:, 1] * 5})
PACKED = np.packbits(MEMBERS, axis=1)
DECIMALS = [Decimal(row * 7919 % 1000) / 100 for row in range(12)]
CUSTOM = td.custom(lambda x, y: abs(x - y) / (x + y))
MAPPED_SHAPE = 33_000, 64
"""In float64, just over the size from which a memory map is pickled as a reference."""


class FakeTensor:
    """The part of a torch tensor on the CPU that tiledist uses."""

    device, is_cuda = "cpu", False

    def __init__(self, array):
        self.array, self.dtype = array, str(array.dtype)

    def numpy(self):
        return self.array

    def to(self, device="cpu"):
        assert device == "cpu"
        return self

    detach = cpu = to


FAKE_TORCH = SimpleNamespace(Tensor=FakeTensor, from_numpy=FakeTensor, bfloat16=None)

INDEX_CASES = {
    "dense": (DENSE.astype("f4"), "euclidean", {}),
    "options": (DENSE.astype("i2"), "cityblock", {"dtype": "f4", "threads": 1, "memory": "1MB"}),
    "weights": (FRAME, "minkowski", {"p": 3, "w": [1, 2, 3]}),
    "variances": (FRAME, "seuclidean", {}),
    "covariance": (DENSE, "mahalanobis", {}),
    "scaled": (DENSE, "cityblock", {"scale": "range"}),
    "missing values": (np.where(DENSE == 2, np.nan, DENSE), "nan_euclidean", {}),
    "ranks": (DENSE, "kendall", {}),
    "sets": (MEMBERS, "dice", {}),
    "bits": (td.Bits(np.packbits(MEMBERS, axis=1), 13), "tanimoto", {}),
    "sparse": (csr_array(DENSE * (DENSE > 1)), "cosine", {}),
    "strings": (STRINGS, "levenshtein", {}),
    "processed strings": (STRINGS[:4], "indel", {"process": True}),
    "table": (TABLE, "gower", {}),
    "coordinates": (DENSE[:, :2] * 5, "haversine", {"unit": "km"}),
    "boxes": (np.hstack([DENSE[:, :2], DENSE[:, :2] + 4]), "iou", {}),
    "custom": (DENSE, CUSTOM, {}),
    "dated table": (DATED_TABLE, "gower", {"w": {"date": 2}, "ranges": {"size": (0, 20)}}),
    "named coordinates": (LON_LAT, "haversine", {}),
    "memberships": (DENSE / 12, "fuzzy_hamming", {}),
    "integers": (DENSE.astype(np.int64) << 55, "hamming", {}),
}
"""The rows, the metric and the other arguments of each `Index`."""

PARTITION_CASES = {
    "plain": {},
    "selection": {"n_clusters": [2, 3]},
    "noise": {"noise": 3.0},
    "covariances": {"covariance": "cluster"},
    "cosine": {"metric": "cosine"},
    "mahalanobis": {"metric": "mahalanobis"},
}
"""The arguments of each `cmeans` of FRAME."""

ESTIMATORS = [FuzzyCMeans(2), KNeighborsTransformer(n_neighbors=2), RadiusNeighborsTransformer(radius=4.0)]


def write_sources():
    """Write the files that the indexes of `build_stored_indexes` read, in the working directory."""
    arrays = {"dense": DENSE, "packed": PACKED, "padded": PACKED | np.uint8([0, 7]), "scaled": DENSE.astype("i2")}
    for name, array in arrays.items():
        attributes = {"scale_factor": 0.5} if name == "scaled" else {}
        zarr.create_array(f"{name}.zarr", data=array, chunks=(5, 2), attributes=attributes)
    if find_spec("h5py"):
        import h5py

        with h5py.File("arrays.h5", "w") as file:
            file.update(arrays)
            file["scaled"].attrs["scale_factor"] = 0.5
    np.save("mapped.npy", np.arange(np.prod(MAPPED_SHAPE), dtype=np.int64).reshape(MAPPED_SHAPE) ** 2 % 1009 / 7)
    tables = {
        "columns": pa.table(FRAME.astype({"a": "i4"})),
        "vectors": pa.table({"vector": DENSE.tolist()}),
        "decimals": pa.table({"scalar": DECIMALS, "vector": [[value, -value] for value in DECIMALS]}),
        "coordinates": pa.table(LON_LAT),
    }
    for name, table in tables.items():
        for key, rows in enumerate((table[:7], table[7:])):
            os.makedirs(f"{name}/key={key}")
            pq.write_table(rows, f"{name}/key={key}/0.parquet", row_group_size=3)


def build_stored_indexes():
    """Return indexes over the files of `write_sources` and over Dask collections."""
    import h5py

    file, mapped = h5py.File("arrays.h5"), np.load("mapped.npy", mmap_mode="r")
    cases = {
        "zarr": (zarr.open_array("dense.zarr"), "seuclidean"),
        "zarr scaled": (zarr.open_array("scaled.zarr"), "euclidean"),
        "zarr table": (zarr.open_array("dense.zarr"), "gower"),
        "zarr bits": (td.Bits(zarr.open_array("packed.zarr"), 13), "jaccard"),
        "hdf5": (file["dense"], "euclidean"),
        "hdf5 scaled": (file["scaled"], "euclidean"),
        "hdf5 bits": (td.Bits(file["packed"], 13), "jaccard"),
        "dask": (da.from_array(DENSE, chunks=(5, 2)) * 2, "euclidean"),
        "dask coordinates": (dd.from_pandas(LON_LAT, npartitions=2), "haversine"),
        "dask sparse": (da.from_array(DENSE * (DENSE > 1), chunks=(5, 3)).map_blocks(coo_array), "cosine"),
        "dask strings": (da.from_array(np.array(STRINGS), chunks=4), "levenshtein"),
        "dask bits": (td.Bits(da.from_array(PACKED, chunks=(5, 1)), 13), "jaccard"),
        "parquet": (ds.dataset("columns"), "euclidean"),
        "parquet vectors": (ds.dataset("vectors"), "euclidean"),
        "parquet decimals": (ds.dataset("decimals"), "cityblock"),
        "parquet coordinates": (ds.dataset("coordinates"), "haversine"),
        "mapped": (mapped[1:, ::-1], "euclidean"),
        "mapped bits": (td.Bits(mapped.view(np.uint8), 4096), "jaccard"),
    }
    if find_spec("tiledist.migrate"):
        cases["parquet partitions"] = ds.dataset("columns", partitioning="hive"), "euclidean"
    else:  # Only 0.1.0 accepts set padding bits.
        cases["zarr padded bits"] = td.Bits(zarr.open_array("padded.zarr"), 13), "jaccard"
    return {name: td.Index(rows, metric, device="cpu", memory="12MB") for name, (rows, metric) in cases.items()}


def build_objects():
    objects = {("stored", name): index for name, index in build_stored_indexes().items()}
    for name, (rows, metric, arguments) in INDEX_CASES.items():
        objects["index", name] = td.Index(rows, metric, device="cpu", **arguments)
    for name, arguments in PARTITION_CASES.items():
        objects["partition", name] = td.cmeans(FRAME, **{"n_clusters": 2, "device": "cpu"} | arguments)
    for estimator in ESTIMATORS:
        objects["estimator", type(estimator).__name__] = estimator.set_params(device="cpu").fit(FRAME)
    pipeline = make_pipeline(FuzzyCMeans(3, device="cpu"), KNeighborsTransformer(metric=CUSTOM, device="cpu"))
    pipeline[0].set_output(transform="pandas")
    weights = {"metric_params": {"w": objects["index", "weights"].params["w"]}, "device": "cpu"}
    nested = {"pipelines": [pipeline.fit(FRAME)], "index": objects["index", "sparse"]}
    return objects | {
        ("estimator", "pipeline"): pipeline,
        ("estimator", "weights"): KNeighborsTransformer(**weights).fit(FRAME),
        ("estimator", "coordinates"): KNeighborsTransformer(metric="haversine", device="cpu").fit(LON_LAT / 60),
        ("unfitted", "FuzzyCMeans"): FuzzyCMeans(4, m=1.5),
        ("tensor", "index"): td.Index(FakeTensor(DENSE), device="cpu"),
        ("tensor", "bits"): td.Bits(FakeTensor(PACKED), 13),
        ("bits", "array"): td.Bits(PACKED, 13),
        ("bits", "zarr"): td.Bits(zarr.open_array("packed.zarr"), 13),
        ("measure", "custom"): CUSTOM,
        ("result", "knn"): td.knn(DENSE, k=2, device="cpu"),
        ("result", "radius"): td.radius(DENSE, DENSE[:5], r=4, device="cpu"),
        **{("nested", name): nested for name in ("pickle", "protocol 0", "joblib", "joblib compressed")},
    }


def serialize(key, instance):
    _, name = key
    if not name.startswith("joblib"):
        return pickle.dumps(instance, 0 if name == "protocol 0" else None)
    joblib.dump(instance, stream := io.BytesIO(), compress=3 * name.endswith("compressed"))
    return stream.getvalue()


def _build_queries(name, index):
    if "bits" in name:
        return np.resize(MEMBERS, (3, 4096 if "mapped" in name else 13))
    if "strings" in name or "coordinates" in name:
        return STRINGS if "strings" in name else LON_LAT
    feature_count = int(repr(index).split()[2])
    return np.resize(DENSE, (3, feature_count))


def compute_results(key, instance):
    """Return plain values that depend on all of the object's state."""
    category, name = key
    match category:
        case "index":
            return [repr(instance), *instance.knn(k=2), *instance.knn(INDEX_CASES[name][0], k=3)]
        case "stored":
            return [repr(instance), *instance.knn(_build_queries(name, instance), k=min(len(instance), 12))]
        case "partition":
            reordered = FRAME[["c", "a", "b"]]
            stored = [instance.centers, instance.labels, instance.history, instance.covariances, instance.selection]
            return [repr(instance), *stored, instance.memberships(reordered), instance.objective_of(reordered)]
        case "estimator":
            features = instance.transform(LON_LAT / 60 if name == "coordinates" else FRAME)
            names = [list(instance.feature_names_in_), list(instance.get_feature_names_out())]
            return [*names, features if isinstance(features, np.ndarray) else features.toarray()]
        case "unfitted":
            parameters = instance.get_params()
            assert not parameters.pop("possibilistic", False)  # The stored results are older than this parameter.
            return [parameters, hasattr(instance, "partition_")]
        case "tensor":
            neighbors = instance.knn(k=2) if name == "index" else td.knn(instance, k=2, metric="jaccard", device="cpu")
            return [tensor.numpy() for tensor in neighbors]
        case "bits":
            return [repr(instance), np.asarray(instance), td.pdist(instance, "jaccard", device="cpu")]
        case "measure":
            return [repr(instance), instance == CUSTOM, td.pdist(DENSE, instance, device="cpu")]
        case "result":
            return [repr(instance), getattr(instance, "shape", None), *instance]
    return [
        compute_results(("estimator", "pipeline"), instance["pipelines"][0]),
        compute_results(("index", "sparse"), instance["index"]),
    ]


def write_fixture(path):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_sources()
        entries = {key: (serialize(key, value), compute_results(key, value)) for key, value in build_objects().items()}
        absolute_path = os.getcwdb()
    # A relative path of the same length keeps the pickles' length fields valid.
    path.write_bytes(pickle.dumps(entries).replace(absolute_path, b".".ljust(len(absolute_path), b"/")))


if __name__ == "__main__":
    sys.modules["torch"] = FAKE_TORCH
    write_fixture(Path(sys.argv[1]))
