"""Conversion of the states that tiledist 0.1.0 pickled to state version 1.

Internal objects of 0.1.0 are unpickled as inert stand-ins. The names in strings here are those of 0.1.0 and the keys of
version 1, so they do not follow later renames.
"""

import enum
import sys
from itertools import pairwise
from typing import Any, Self

import tiledist

type State = dict[str, Any]


class _TupleStandIn(tuple[Any, ...]):
    """The fields of a named tuple, or the arguments of a call."""

    def __new__(cls, *values: Any) -> Self:
        return super().__new__(cls, values)


_PUBLIC_CLASSES = {
    "bits:Bits": "Bits",
    "clustering.partition:FuzzyPartition": "FuzzyPartition",
    "indexing:Index": "Index",
    "neighbors:Neighbors": "Neighbors",
    "neighbors:RadiusNeighbors": "RadiusNeighbors",
    "sklearn:_FiniteIndex": "Index",
}
_TUPLE_NAMES = (
    "fitting:_restore",
    "inputs.mapped:_reopen",
    "inputs.sparse:_Parts",
    "inputs.sparse_chunks:_compressed",
    "measures.tables:Column",
    "options:Options",
)
_OBJECT_NAMES = (
    "clustering.clusters:Clusters",
    "clustering.space:Space",
    "formats.parquet_blocks:ParquetRows",
    "inputs.bits:StoredBits",
    "inputs.dask_arrays:DaskRows",
    "inputs.dask_arrays:DaskTexts",
    "inputs.sparse:SparseRows",
    "inputs.sparse_chunks:SparseChunks",
    "inputs.stored:ArrayRows",
    "inputs.stored:Window",
    "inputs.tensors:Origin",
    "measures.tables:Table",
    "texts:Strings",
)


class _LegacyInputType(enum.StrEnum):
    """A real enumeration, since members were pickled by name or by value, depending on the Python version."""

    DENSE = "dense"
    BITS = "bits"
    SPARSE = "sparse"
    STRINGS = "strings"
    TABLE = "table"
    PLACES = "places"
    BOXES = "boxes"
    MEMBERSHIPS = "memberships"


def _restore_custom_measure(term: Any, reduce: str, finish: Any) -> Any:
    measure = object.__new__(tiledist.CustomMeasure)
    measure.__setstate__({"version": 1, "term": term, "reduce": reduce, "finish": finish})
    return measure


_REPLACEMENTS: dict[str, Any] = {
    **{name: type(name, (_TupleStandIn,), {}) for name in _TUPLE_NAMES},
    **{name: type(name, (), {}) for name in _OBJECT_NAMES},
    "contract.rows:Kind": _LegacyInputType,
    "measures.custom:custom_measure": _restore_custom_measure,
}


def find_legacy_global(module: str, name: str) -> Any:
    """Return the replacement of a class or function of 0.1.0, or None if `module.name` needs none."""
    package, _, submodule = module.partition(".")
    if package not in ("tiledist", "tiledist_kernels"):
        return None
    key = f"{submodule}:{name}"
    return getattr(tiledist, _PUBLIC_CLASSES[key]) if key in _PUBLIC_CLASSES else _REPLACEMENTS.get(key)


def _convert_origin(origin: Any) -> State:
    return {"gpu_id": vars(origin)["gpu"], "torch_device": vars(origin)["torch_device"]}


def _convert_parquet_rows(fields: State) -> State:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def replace_decimals(dtype: Any) -> Any:
        # 0.1.0 converted decimals with Arrow's cast, as the reader does where a file's type differs from the schema's.
        if pa.types.is_decimal(dtype):
            return pa.float64()
        return pa.list_(pa.float64()) if dtype.num_fields and pa.types.is_decimal(dtype.value_type) else dtype

    row_group_sizes: list[tuple[str, list[int]]] = []
    for (path, group_index), (start, stop) in zip(fields["_groups"], pairwise(fields["_starts"]), strict=True):
        if group_index == 0:
            row_group_sizes.append((path, []))
        row_group_sizes[-1][1].append(stop - start)
    names, filesystem = fields["_fields"], fields["_filesystem"]
    schema = pq.read_schema(row_group_sizes[0][0], filesystem=filesystem)  # All files had these columns and types.
    return {
        "type": "parquet",
        "filesystem": filesystem,
        "schema": pa.schema([(name, replace_decimals(schema.field(name).type)) for name in names]),
        "files": [
            {"path": path, "row_group_sizes": sizes, "stored_columns": names, "derived_columns": {}}
            for path, sizes in row_group_sizes
        ],
        "feature_count": fields["shape"][1],
        "dtype": fields["dtype"],
    }


def _remove_last_layer(array: Any) -> Any:
    """Return the Dask array that `array` maps block by block, with the chunks and the meta of `array`."""
    from dask.highlevelgraph import HighLevelGraph

    (name,) = array.dask.dependencies[array.name]
    layers = {key: layer for key, layer in array.dask.layers.items() if key != array.name}
    graph = HighLevelGraph(layers, {key: array.dask.dependencies[key] for key in layers})
    return type(array)(graph, name, array.chunks, meta=array._meta)


def _convert_rows(rows: Any) -> State:
    fields = getattr(rows, "__dict__", {})
    match type(rows).__name__:
        case "inputs.sparse:SparseRows":
            return {"type": "csr", **dict(zip(("values", "indices", "offsets", "shape"), fields["parts"], strict=True))}
        case "texts:Strings":
            return {
                "type": "strings",
                "code_points": fields["points"],
                "offsets": fields["offsets"],
                "is_missing": fields["missing"],
            }
        case "measures.tables:Table":
            keys = "label", "value_type", "kind", "values", "levels"
            columns = [dict(zip(keys, column, strict=True)) for column in fields["columns"]]
            return {"type": "table", "columns": columns, "has_names": fields["named"]}
        case "inputs.stored:Window":
            return {"type": "columns", "rows": _convert_rows(fields["_rows"]), "columns": fields["_columns"]}
        case "inputs.bits:StoredBits":
            return {
                "type": "stored_bits",
                "packed": _convert_rows(fields["_packed"]),
                "n_bits": fields["shape"][1],
                "bitorder": "big",
                "validates_padding": False,
            }
        case "inputs.mapped:_reopen":
            return {
                "type": "memory_map",
                **dict(zip(("path", "shape", "dtype", "offset", "strides"), rows, strict=True)),
            }
        case "inputs.stored:ArrayRows" if isinstance(fields["_array"], tuple):
            return {"type": "hdf5", "path": fields["_array"][0], "dataset": fields["_array"][1], "decode": False}
        case "inputs.stored:ArrayRows":
            return {"type": "zarr", "array": fields["_array"], "decode": False}
        case "inputs.dask_arrays:DaskRows":
            return {"type": "dask", "collection": fields["array"]}
        case "inputs.dask_arrays:DaskTexts":
            return {"type": "dask_strings", "collection": fields["array"]}
        case "inputs.sparse_chunks:SparseChunks":  # Its last layer calls the stand-in of a private function.
            return {"type": "dask_sparse", "collection": _remove_last_layer(fields["array"])}
        case "formats.parquet_blocks:ParquetRows":
            return _convert_parquet_rows(fields)
        case _:
            return {"type": "array", "array": rows}


def _convert_index(fields: State) -> State:
    metric, input_type, parameters, feature_count = fields["_fitted"]
    return {
        "rows": _convert_rows(fields["_rows"]),
        "column_names": fields["_labels"],
        "has_lenient_column_names": input_type == "places" and bool(fields["_labels"]),
        "origin": _convert_origin(fields["_origin"]),
        "options": dict(zip(("device", "dtype", "threads", "memory", "progress"), fields["_options"], strict=True)),
        "metric": metric,
        "input_type": str(input_type),
        "parameters": {"values": parameters, "labels": {}},
        "feature_count": feature_count,
    }


def _convert_bits(fields: State) -> State:
    return {
        "packed": fields["packed"],
        "n_bits": fields["n_bits"],
        "bitorder": "big",
        "validates_padding": False,
        "origin": _convert_origin(fields["origin"]),
    }


def _convert_partition(fields: State) -> State:
    return {
        **{key: value for key, value in fields.items() if not key.startswith("_")},
        "selection": list(fields["selection"].items()),
        **{f"space.{key}": value for key, value in vars(fields["_space"]).items()},
        **{f"clusters.{key}": value for key, value in vars(fields["_clusters"]).items()},
        "options": fields["_options"],
    }


def _convert_estimator(fields: State) -> State:
    parameters = fields.get("metric_params")
    return {
        "attributes": {key: value for key, value in fields.items() if key not in ("_n_features_out", "metric_params")},
        "metric_params": None if parameters is None else {"values": parameters, "labels": {}},
        "column_order": None,
    }


def _is_estimator(instance: Any) -> bool:
    module = sys.modules.get("tiledist.sklearn")  # scikit-learn is optional, and an estimator's class imports it.
    names = "FuzzyCMeans", "KNeighborsTransformer", "RadiusNeighborsTransformer"
    return module is not None and isinstance(instance, tuple(getattr(module, name) for name in names))


def upgrade_state(instance: Any, state: Any) -> Any:
    """Return the pickled `state` of `instance` in version 1 if it is from 0.1.0, and otherwise unchanged."""
    if not isinstance(state, dict) or "version" in state:
        return state
    if isinstance(instance, tiledist.Index):
        return {"version": 1, **_convert_index(state)}
    if isinstance(instance, tiledist.Bits):
        return {"version": 1, **_convert_bits(state)}
    if isinstance(instance, tiledist.FuzzyPartition):
        return {"version": 1, **_convert_partition(state)}
    if isinstance(instance, tiledist.RadiusNeighbors):
        return {"version": 1, "shape": state["shape"]}
    return {"version": 1, **_convert_estimator(state)} if _is_estimator(instance) else state
