"""Saved models: a .npz archive of plain arrays, with everything else as JSON in its member `header`."""

import json
import os
from typing import Any, BinaryIO

import numpy as np

from ..formats.binary.archives import ARCHIVE_ERRORS, read_member_shapes
from ..formats.output.output_file import OutputFile
from ..sources import tensors
from .clusters import Clusters
from .medoids.encoding import decode_value, encode_value
from .model_state import MODEL_VERSION, export_model_state, import_model_state
from .space import METRICS, Space

FORMAT = "tiledist.cmeans"


def write_model(model: Any, stream: BinaryIO) -> None:
    """Write a `FuzzyPartition` to `stream`."""
    values = export_model_state(model)
    arrays: dict[str, Any] = {
        name: tensors.to_host_array(value)
        for name, value in values.items()
        if isinstance(value, np.ndarray) or tensors.is_tensor(value)
    }
    if (medoids := values["medoids"]) is not None:
        if not isinstance(medoids["metric"], str):
            raise TypeError("a model file cannot hold a measure of your own, which is code; pickle the model")
        values["medoids"] = encode_value(medoids, arrays)
    header = {"format": FORMAT, "version": MODEL_VERSION} | {
        name: values[name] for name in values if name not in arrays
    }
    np.savez(stream, header=np.array(json.dumps(header, default=str)), **arrays)


def save_model(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a `FuzzyPartition` to `path`, replacing an existing file atomically."""
    with OutputFile(os.fspath(path)).open_stream() as stream:
        write_model(model, stream)


def _validate_model(space: Space, clusters: Clusters, centers: Any) -> None:
    """Raise `ValueError` for inconsistent shapes or values, since kernels do not check bounds."""
    cluster_count, feature_count = clusters.centers.shape
    has_medoids = clusters.medoid_rows is not None
    arrays = [
        (clusters.centers, (centers.shape[0], 1) if has_medoids else centers.shape),
        (space.origin, (feature_count,)),
    ]
    if clusters.typicality_scales is not None:
        arrays.append((clusters.typicality_scales, (cluster_count,)))
    if clusters.shape_matrices is not None:
        arrays.append((clusters.shape_matrices, (cluster_count, feature_count, feature_count)))
    if space.matrix is not None:
        arrays.append((space.matrix, (feature_count,) * (2 if space.column_order is None else 1)))
    if not (
        all(array.shape == shape and array.dtype == np.float64 and np.isfinite(array).all() for array, shape in arrays)
        and (space.column_order is None or np.array_equal(np.sort(space.column_order), np.arange(feature_count)))
        and (space.metric == "medoids" if has_medoids else space.metric in METRICS)
        and space.measured_count in range(feature_count + 1)
        and min(cluster_count, feature_count, clusters.m - 1, clusters.squared_noise_distance, space.scale) > 0
    ):
        raise ValueError("its arrays and header values are inconsistent")


class _VersionError(Exception):
    """A model's format version is not supported."""


def _read_model(stream: BinaryIO) -> dict[str, Any]:
    with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        assert archive.zip is not None
        read_member_shapes(archive.zip, os.fstat(stream.fileno()).st_size)
        values = json.loads(str(archive["header"]))
        if values["format"] != FORMAT:
            raise ValueError(f"its format is {values['format']!r}")
        if values["version"] not in range(1, MODEL_VERSION + 1):
            raise _VersionError(values["version"])
        values |= {name: archive[name] for name in archive.files}
    if values.get("medoids") is not None:
        values["medoids"] = decode_value(values["medoids"], values)
    attributes = import_model_state(values, values["version"])
    _validate_model(attributes["_space"], attributes["_clusters"], attributes["centers"])
    return attributes


def load_model(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the attributes of a saved `FuzzyPartition`."""
    with open(path, "rb") as stream:
        try:
            return _read_model(stream)
        except _VersionError as error:
            raise ValueError(
                f"{path} is a model of format version {error}, but this tiledist reads versions up to "
                f"{MODEL_VERSION}; upgrade it"
            ) from None
        except (*ARCHIVE_ERRORS, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, OSError) as error:
            raise ValueError(f"{path} is damaged, or is not a saved c-means model ({error})") from error
