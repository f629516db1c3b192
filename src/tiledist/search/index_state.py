"""The state of an `Index`, and its pickled form. Its keys are a file format; see `tiledist_kernels.pickling`."""

from typing import Any, NamedTuple, Self

import numpy as np

from tiledist_kernels.contract import Rows
from tiledist_kernels.pickling import STATE_VERSION, validate_state_version

from ..catalog import find_measure_variants
from ..engine.fitting import FittedMeasure
from ..inputs.frames import Labels
from ..inputs.labels import export_parameters, import_parameters
from ..inputs.row_state import export_rows, import_rows
from ..inputs.types.geographic import LenientLabels
from ..runtime.options import Options
from ..sources.tensors import Origin

_OPTION_KEYS = "device", "dtype", "threads", "memory", "progress"


class IndexState(NamedTuple):
    """All that defines an index."""

    rows: Rows
    labels: Labels
    origin: Origin
    options: Options
    fitted: FittedMeasure
    is_present: np.ndarray | None
    ids: Any
    """An Arrow `ChunkedArray`, or None."""
    file_columns: dict[str, Any] | None
    """How the command line read the rows, so that it can match the columns of another file."""

    def export_description(self) -> dict[str, Any]:
        """Return the keys that a pickle shares with a saved index."""
        return {
            "column_names": None if self.labels is None else list(self.labels),
            "has_lenient_column_names": isinstance(self.labels, LenientLabels),
            "metric": self.fitted.measure.handle,
            "input_type": str(self.fitted.measure.input_type),
            "parameters": export_parameters(self.fitted.parameters),
            "feature_count": self.fitted.feature_count,
            "removed": None if self.is_present is None else np.flatnonzero(~self.is_present),
            "file_columns": self.file_columns,
        }

    @classmethod
    def from_description(cls, state: dict[str, Any], rows: Rows, origin: Origin, options: Options, ids: Any) -> Self:
        """Return the state for which `export_description` returned `state`."""
        variants = find_measure_variants(state["metric"])
        measure = next(variant for variant in variants if variant.input_type == state["input_type"])
        labels = LenientLabels(state["column_names"]) if state["has_lenient_column_names"] else state["column_names"]
        fitted = FittedMeasure(measure, import_parameters(state["parameters"]), state["feature_count"])
        is_present = None
        if state.get("removed") is not None:
            is_present = np.ones(len(rows), bool)
            is_present[state["removed"]] = False
        return cls(rows, labels, origin, options, fitted, is_present, ids, state.get("file_columns"))

    def export_pickle_state(self) -> dict[str, Any]:
        """Return the pickled state."""
        return {
            "version": STATE_VERSION,
            "rows": export_rows(self.rows),
            "origin": self.origin.export_state(),
            "options": dict(zip(_OPTION_KEYS, self.options, strict=False)),  # The run context is not stored.
            "ids": self.ids,
            **self.export_description(),
        }

    @classmethod
    def from_pickle_state(cls, state: dict[str, Any]) -> Self:
        """Return the state for which `export_pickle_state` returned `state`."""
        validate_state_version("tiledist.Index", state)
        origin, options = Origin.from_state(state["origin"]), Options(*(state["options"][key] for key in _OPTION_KEYS))
        return cls.from_description(state, import_rows(state["rows"]), origin, options, state.get("ids"))
