"""The reader of each input type, and the choice of the input type for a call."""

import functools
from collections.abc import Sequence
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from tiledist_kernels.contract import Backend, InputType, KernelSpec, Measure, Parameters, Rows

from ..catalog import find_measure_variants
from .arrays import is_sparse
from .frames import Labels


class Reader(Protocol):
    """A module of `inputs.types` that reads one `InputType`. Importing it must not import a large library."""

    def matches_inputs(self, inputs: Sequence[Any]) -> bool:
        """Return whether `inputs`, raw or read, select this input type. Float arrays never do."""

    def read(self, name: str, data: Any) -> Rows:
        """Return `data` as rows of this input type, or raise. Rows that were already read are returned unchanged."""

    def read_like(self, name: str, data: Any, other_name: str, other: Rows, labels: Labels) -> Rows:
        """Read `data` as rows to compare with `other`, whose columns have `labels`."""

    def estimate_row_width(self, rows: Rows) -> int:
        """Return the cost of an average row, in memory or time, as a count of dense elements. It sets block sizes."""

    def convert_block(self, backend: Backend, spec: KernelSpec, name: str, rows: Rows, row_start: int) -> Any:
        """Convert a block of rows at `row_start` to the form that the formula's producer packs."""


_READER_MODULES = {InputType.BITS: "sets", InputType.PLACES: "geographic"}
"""The modules whose names differ from their input type's."""


@functools.cache
def get_reader(input_type: InputType) -> Reader:
    """Return the reader of `input_type`."""
    return import_module(f"{__package__}.types.{_READER_MODULES.get(input_type, input_type)}")


def choose_measure(metric: object, parameters: Parameters, *inputs: Any) -> Measure:
    """Return the variant of `metric` that takes `parameters` and whose reader matches `inputs`, or else the first."""
    measures = find_measure_variants(metric, parameters)
    for data in inputs:
        if type(data) is not np.ndarray or data.dtype.kind != "f":
            break
    else:
        return measures[0]
    for measure in measures[1:]:
        if get_reader(measure.input_type).matches_inputs(inputs):
            return measure
    if any(map(is_sparse, inputs)):
        argument_names = " and ".join(name for name, value in parameters.items() if value is not None)
        name = f"{measures[0].name} with {argument_names}" if argument_names else measures[0].name
        raise TypeError(f"{name} takes no sparse rows; metrics() shows which do, or pass dense ones: X.toarray()")
    return measures[0]


def read_pair(measure: Measure, X: Any, Y: Any, labels: Labels) -> tuple[Rows, Rows]:
    """Return X and Y as rows that `measure` can compare. `labels` are those of X."""
    reader = get_reader(measure.input_type)
    x = reader.read("X", X)
    return x, reader.read_like("Y", Y, "X", x, labels)
