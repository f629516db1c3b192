"""The forms in which rows reach a back end."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

type Array = Any
"""A NumPy or CuPy array."""

type Rows = Any
"""Validated rows of some `InputType`: an `Array`, or an object with an array's `len`, row slices, `copy`, `shape`
and `dtype`. `shape[1]` is a measure's feature count, and only a `dtype` of float32 or float16 makes results float32.
"""


class InputType(enum.StrEnum):
    """The type of a measure's rows."""

    DENSE = "dense"
    BITS = "bits"
    SPARSE = "sparse"
    STRINGS = "strings"
    TABLE = "table"
    PLACES = "places"
    BOXES = "boxes"
    MEMBERSHIPS = "memberships"
    INTEGERS = "integers"

    @property
    def is_matrix(self) -> bool:
        """Whether the rows are a plain matrix of numbers."""
        return self in (InputType.DENSE, InputType.PLACES, InputType.BOXES, InputType.MEMBERSHIPS)


class PackedSets(NamedTuple):
    """Sets, as a back end packs them."""

    words: Array
    """uint64, C-contiguous, an even number to a row. Past a row's length they are 0."""
    bit_count: int
    status: np.ndarray | None
    """As in `PackedBlock`."""


class CsrRows(NamedTuple):
    """Sparse rows for a back end, which may modify them: sorted by column, with no zero and no repeated column."""

    offsets: Array
    """int64: where each row starts, and where the last ends."""
    columns: Array
    """int32, with one element of padding at the end, as `values` has."""
    values: Array
    """float64."""
    feature_count: int


class RowLocation(NamedTuple):
    """A row of an input."""

    name: str
    row: int


def make_row_error(template: str, *values: Any, kind: type[Exception] = ValueError) -> Any:
    """Return an error whose message has `RowLocation`s among its `values`, which `relocate_error` can change."""
    values = tuple(value if isinstance(value, RowLocation) else str(value) for value in values)
    error = kind(template.format(*values))
    vars(error)["message_parts"] = template, values
    return error


def relocate_error(error: Exception, origins: Mapping[str, tuple[str, int]]) -> None:
    """Reword an error from `make_row_error`, given the whole input and the first row of each partition in it."""

    def relocate(location: RowLocation) -> RowLocation:
        name, row_start = origins.get(location.name, (location.name, 0))
        return RowLocation(name, row_start + location.row)

    if "message_parts" in vars(error):
        template, values = vars(error).pop("message_parts")
        error.args = (
            template.format(*(relocate(value) if isinstance(value, RowLocation) else value for value in values)),
        )


class RowError(ValueError):
    """A row outside a measure's domain, by its index in its block, with the words before and after its location."""

    def __init__(self, subject: str, row: int, predicate: str) -> None:
        super().__init__(subject, row, predicate)

    def locate(self, name: str, row_start: int) -> ValueError:
        """Return the error for the user, if the block starts at `row_start` of the input `name`."""
        subject, row, predicate = self.args
        return make_row_error(
            "{1} in row {0.row} of {0.name} {2}", RowLocation(name, row_start + row), subject, predicate
        )
