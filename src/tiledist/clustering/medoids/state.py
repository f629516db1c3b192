"""The medoids of a model and their measure, as plain values and in the form that users see."""

from typing import Any

import numpy as np

from tiledist_kernels.algorithms.strings import Strings
from tiledist_kernels.contract import InputType, Rows
from tiledist_kernels.measures.tables import Table

from ...catalog import find_measure_variants
from ...engine.fitting import FittedMeasure
from ...inputs.labels import export_parameters, import_parameters
from ...inputs.row_state import export_rows, import_untrusted_rows
from ...inputs.types.sparse import SparseRows
from ...sources.tensors import to_host_array


def convert_to_centers(rows: Rows) -> Any:
    """Return medoid `rows` as an array, a CSR array or `Bits`. Strings and mixed tables become arrays of objects."""
    if isinstance(rows, Strings):
        return np.asarray(rows)[:, 0]
    if isinstance(rows, SparseRows):
        return rows.tocsr()
    if isinstance(rows, Table):
        centers = np.empty(rows.shape, object)
        for column_index, column in enumerate(rows.columns):
            values, inverse = column.find_unique()
            for row_index, value_index in enumerate(inverse):
                centers[row_index, column_index] = values[value_index]
        return centers
    if rows.dtype.names:  # Integers that float64 would round, as their rounded values and the errors.
        return np.frompyfunc(lambda rounded, error: int(rounded) + int(error) if error else rounded, 2, 1)(
            rows["rounded"], rows["error"]
        )
    return rows.copy()


def export_medoid_state(fitted: FittedMeasure, rows: Rows) -> dict[str, Any]:
    """Return the state of the medoid `rows` and their measure. Its keys are a file format."""
    return {
        "rows": export_rows(to_host_array(rows)),
        "metric": fitted.measure.handle,
        "input_type": str(fitted.measure.input_type),
        "parameters": export_parameters(fitted.parameters),
    }


def import_medoid_state(state: dict[str, Any]) -> tuple[FittedMeasure, Rows]:
    """Return the arguments for which `export_medoid_state` returned `state`."""
    variants = {variant.input_type: variant for variant in find_measure_variants(state["metric"])}
    rows = import_untrusted_rows(state["rows"])
    fitted = FittedMeasure(
        variants[InputType(state["input_type"])], import_parameters(state["parameters"]), rows.shape[1]
    )
    return fitted, fitted.reader.read("X", convert_to_centers(rows) if isinstance(rows, Strings | SparseRows) else rows)
