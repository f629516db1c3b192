"""Matching the columns of two inputs, and array parameters to those columns, by name."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from tiledist_kernels.contract import InputType, Measure, Parameters

from ..sources.stored import is_optional_instance
from .frames import Labels, get_labels, get_row_labels

_PER_COLUMN_PARAMETERS = frozenset(("w", "V", "VI", "cov", "scale"))
_MATRIX_PARAMETERS = frozenset(("VI", "cov"))


class LabeledArray(np.ndarray):
    """A per-column parameter with the labels of its columns. Copies and pickles keep them; slices do not."""

    labels: Labels = None

    @classmethod
    def from_values(cls, values: Any, labels: Labels) -> Self:
        """Return a copy of `values` whose last axis has `labels`."""
        array = np.array(values).view(cls)
        array.labels = labels
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_values, (np.asarray(self), self.labels)

    def __deepcopy__(self, _: Any) -> Self:
        return self.copy()

    def __copy__(self) -> Self:
        return self.copy()

    def copy(self, order: Any = "C") -> Self:
        return self.from_values(super().copy(order), self.labels)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)


def attach_labels(parameters: Parameters, labels: Labels) -> dict[str, Any]:
    """Return `parameters` with `labels` on each array that has a value for each of those columns."""
    return {
        name: LabeledArray.from_values(value, labels)
        if labels and name in _PER_COLUMN_PARAMETERS and np.shape(value)[-1:] == (len(labels),)
        else value
        for name, value in parameters.items()
    }


def export_parameters(parameters: Parameters) -> dict[str, Any]:
    """Return the pickled state of a measure's `parameters`, in which a `LabeledArray` is an array and its labels."""
    labels = {name: value.labels for name, value in parameters.items() if isinstance(value, LabeledArray)}
    values = {name: np.asarray(value) if name in labels else value for name, value in parameters.items()}
    return {"values": values, "labels": {name: names and list(names) for name, names in labels.items()}}


def import_parameters(state: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters for which `export_parameters` returned `state`."""
    values, labels = state["values"], state["labels"]
    return {**values, **{name: LabeledArray.from_values(values[name], labels[name]) for name in labels}}


def _normalize_label(label: Any) -> str:
    return unicodedata.normalize("NFC", str(label)).strip().casefold()


def find_column_order(
    name: str, labels: Sequence[Any], reference_name: str, reference_labels: Sequence[Any], *, required: bool = False
) -> list[int] | None:
    """Return the index in `labels` of each of `reference_labels`. Case is ignored unless it distinguishes labels.

    Labels that partly differ raise `ValueError`. If none is shared the result is None, or that error if `required`.

    >>> find_column_order("Y", ["B", "a"], "X", ["a", "b"]), find_column_order("Y", ["c", "d"], "X", ["a", "b"])
    ([1, 0], None)
    """
    for convert in (lambda label: label, _normalize_label):
        keys, reference_keys = list(map(convert, labels)), list(map(convert, reference_labels))
        if keys == reference_keys:
            return list(range(len(keys)))
        indices = {key: index for index, key in enumerate(keys)}
        if len(indices) == len(keys) == len(reference_keys) and indices.keys() == set(reference_keys):
            return [indices[key] for key in reference_keys]
    if not required and indices.keys().isdisjoint(reference_keys):
        return None
    advice = "rename the columns, or pass arrays to match them by position"
    for owner, owner_labels, other, other_keys in (
        (reference_name, reference_labels, name, set(keys)),
        (name, labels, reference_name, set(reference_keys)),
    ):
        for label in owner_labels:
            if _normalize_label(label) not in other_keys:
                raise ValueError(f"{owner} has the column {label!r}, but {other} does not; {advice}")
    raise ValueError(f"{reference_name} and {name} repeat a column name, so their columns cannot be matched; {advice}")


def align_rows(name: str, rows: Any) -> Any:
    """Return a list of labeled rows with the values of each in the order of the first, and anything else unchanged."""
    if not isinstance(rows, list | tuple) or (labels := get_labels(rows)) is None:
        return rows
    aligned = list(rows)
    for row_index, row in enumerate(rows):
        if (row_labels := get_row_labels(row)) not in (None, labels) and (
            order := find_column_order(f"row {row_index} of {name}", row_labels or [], "row 0", labels)
        ):
            values = list(row)
            aligned[row_index] = [values[index] for index in order]
    return aligned


def _has_default_labels(labels: Sequence[Any]) -> bool:
    return list(labels) == list(range(len(labels)))


def _find_axis_order(name: str, axis_labels: list[Any], labels: list[Any]) -> list[int] | slice:
    """Return the indices that put one axis of the argument `name` in the order of the input's `labels`."""
    if set(axis_labels) != set(labels) and (_has_default_labels(axis_labels) or _has_default_labels(labels)):
        return slice(None)
    return find_column_order(name, axis_labels, "the input", labels, required=True) or []


def get_vector_labels(vector: Any) -> Labels:
    """Return the keys of a mapping or the index of a pandas Series, and None for anything else."""
    return (
        list(vector.keys()) if isinstance(vector, Mapping) or is_optional_instance(vector, "pandas", "Series") else None
    )


def align_columns(name: str, value: Any, labels: Labels) -> Any:
    """Return a labeled vector, a list of them or a table with its columns in the order of `labels`.

    A value without labels is returned unchanged.
    """
    if labels is None or len(labels) == 1:  # One column has no order, or holds whole vectors.
        return value
    if isinstance(value, list | tuple) and value and np.ndim(value[0]):
        return [align_columns(name, row, labels) for row in value]
    if (value_labels := get_vector_labels(value) or get_labels(value)) is None:
        return value
    array = np.asarray(list(value.values()) if isinstance(value, Mapping) else value)
    return array[..., _find_axis_order(name, value_labels, labels)]


def _align_parameter(name: str, value: Any, labels: list[Any]) -> Any:
    if isinstance(value, LabeledArray):
        # As for the queries of its Index, columns that share no name with these are matched by position.
        array = np.asarray(value)
        order = find_column_order(name, value.labels, "the input", labels) if value.labels and labels[1:] else None
        if order is None:
            return array
        return array[np.ix_(order, order)] if name in _MATRIX_PARAMETERS else array[..., order]
    aligned = align_columns(name, value, labels)
    if (
        name not in _MATRIX_PARAMETERS
        or aligned is value
        or isinstance(aligned, list)
        or not (column_labels := get_labels(value))
    ):
        return aligned
    # A matrix without row labels has its rows in the order of its columns.
    row_labels = list(getattr(value, "index", range(len(aligned))))
    is_unlabeled = _has_default_labels(row_labels) and set(row_labels) != set(column_labels)
    if len(row_labels) != len(column_labels):  # The measure reports the shape.
        return aligned
    return aligned[_find_axis_order(name, column_labels if is_unlabeled else row_labels, labels)]


def align_to_labels(parameters: Parameters, labels: Labels) -> dict[str, Any]:
    """Return `parameters` with its labeled arrays in the order of `labels`."""
    names = parameters.keys() & _PER_COLUMN_PARAMETERS if labels else ()
    return {**parameters, **{name: _align_parameter(name, parameters[name], labels or []) for name in names}}


def align_parameters(measure: Measure, parameters: dict[str, Any], *inputs: Any) -> dict[str, Any]:
    """Return `parameters` with its labeled arrays in the column order of the first of `inputs` that has labels."""
    # Gower's parameters stay mappings, which may leave columns out.
    if not parameters or measure.input_type is InputType.TABLE:
        return parameters
    return align_to_labels(parameters, next(filter(None, map(get_labels, inputs)), None))
