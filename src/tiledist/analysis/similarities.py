"""Similarities, which are decreasing functions of distances."""

import os
from typing import Any

import numpy as np

from tiledist_kernels.contract import Array

from ..inputs.registry import choose_measure
from ..pairwise import cdist, pdist
from ..runtime.options import OPTION_NAMES, validate_result_dtype
from ..search.similarity import Conversion
from ..sources import tensors

_BLOCK_ELEMENTS = 1 << 16


def _split_rows(matrix: Any) -> list[slice]:
    """Return the row ranges to convert at once. Those of a chunked store are whole chunks."""
    row_count, column_count = matrix.shape
    block_rows = max(_BLOCK_ELEMENTS * (1 if isinstance(matrix, np.ndarray) else 256) // max(column_count, 1), 1)
    chunk_rows = (getattr(matrix, "chunks", None) or (1,))[0]
    block_rows = block_rows // chunk_rows * chunk_rows or block_rows
    return [slice(start, start + block_rows) for start in range(0, row_count if column_count else 0, block_rows)]


def _rescale_distances(distances: Array, low: float, high: float) -> Array:
    if not high > low:
        return np.where(np.isposinf(distances), -np.inf, 1 + np.minimum(distances, 0) * 0).astype(distances.dtype)
    return (high / 2 - distances / 2) / (high / 2 - low / 2)


def _make_minmax_conversion(matrix: Any, spans: list[slice]) -> Any:
    """Return the conversion that maps the minimum finite distance to 1, and the maximum (or infinity) to 0."""
    low, high = np.inf, -np.inf
    for span in spans:
        block = matrix[span]
        low = min(low, float(np.where(np.isfinite(block), block, np.inf).min()))
        high = max(high, float(np.where(np.isfinite(block), block, -np.inf).max()))
    return lambda distances: np.clip(_rescale_distances(distances, low, high), 0, 1)


def _convert_in_place(matrix: Any, conversion: Conversion) -> None:
    spans = _split_rows(matrix)
    convert = _make_minmax_conversion(matrix, spans) if conversion.kind == "minmax" else conversion
    for span in spans:
        matrix[span] = convert(matrix[span])


def _open_staged_array(destination: Any) -> Any:
    if destination.suffix == ".npy":
        return np.load(destination.staged_path, "r+")
    import zarr

    return zarr.open_array(destination.staged_path, mode="r+")


def similarity(X: Any, Y: Any = None, metric: str = "euclidean", *, kind: str = "natural", **params: Any) -> Any:
    """Find how similar each row of X is to each row of Y. Larger is closer.

    Parameters
    ----------
    X, Y : rows of any kind that `cdist` takes
        Without Y, the rows of X are compared with each other.
    metric, **params
        As for `cdist`, with its options.
    kind : {"natural", "inverse", "exponential", "complement", "signed", "minmax"}
        "natural" is the measure's own, such as the cosine, if it has one, and otherwise "inverse", 1 / (1 + d).
        Then come exp(-d); 1 - d; 1 - 2 d, for d in [0, 1]; and 1 to 0 from the minimum distance to the maximum.

    Returns
    -------
    array of shape (n, m)

    Examples
    --------
    >>> similarity([[1, 0]], [[3, 4], [-1, 0]], "cosine")
    array([[ 0.6, -1. ]])
    >>> similarity([[0, 0]], [[0, 0], [0, 3]])
    array([[1.  , 0.25]])
    """
    measure_params = {name: value for name, value in params.items() if name not in (*OPTION_NAMES, "out")}
    convert = Conversion.of(
        choose_measure(metric, measure_params, *((X,) if Y is None else (X, Y))), measure_params, kind
    )
    for dtype in (params.get("dtype"), getattr(params.get("out"), "dtype", None)):
        if isinstance(dtype, str | type | np.dtype) and validate_result_dtype(dtype).kind != "f":
            raise TypeError(f"similarities need a float dtype, not {np.dtype(dtype)}")

    def compute_distances(out: Any) -> Any:
        arguments = params | {"out": out}
        return pdist(X, metric, square=True, **arguments) if Y is None else cdist(X, Y, metric, **arguments)

    if isinstance(out := params.get("out"), str | os.PathLike) or hasattr(out, "staged_path"):
        from ..formats.output.destination import publish_together
        from ..outofcore.matrix_graphs import validate_stored_output

        # The file appears only when it holds similarities.
        with publish_together(destination := validate_stored_output(out, None, X, Y)):
            compute_distances(destination)
            _convert_in_place(_open_staged_array(destination), convert)
        return out
    result = compute_distances(out)
    if hasattr(result, "map_blocks"):  # A Dask array stays lazy.
        convert_block = _make_minmax_conversion(result, [slice(None)]) if kind == "minmax" else convert
        return result.map_blocks(convert_block, meta=result._meta)
    with tensors.use_array_device(result):
        _convert_in_place(tensors.as_array(result) if tensors.is_tensor(result) else result, convert)
    return result
