"""Validating the filter arguments of a search, and encoding its labels as integers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.reductions.filters import RowAttributes, SearchFilter
from ..inputs.frames import is_frame
from ..inputs.registry import choose_measure
from ..sources.tensors import to_host_array
from .thresholds import enable_natural_similarity


def _read_labels(name: str, labels: Any, row_count: int) -> np.ndarray:
    """Return one label for each row, in a NumPy array in which no value has been converted or rounded."""
    values = labels
    if is_frame(labels) and getattr(labels, "ndim", 1) == 1 and not hasattr(labels, "num_columns"):
        # NumPy would get floats for integers with nulls.
        has_nulls = labels.hasnans if hasattr(labels, "hasnans") else _count_nulls(labels)
        if has_nulls and hasattr(labels, "hasnans"):
            values = labels.astype(object).to_numpy(na_value=None)
        elif has_nulls:
            values = labels.to_pylist() if hasattr(labels, "to_pylist") else labels.to_list()
    elif np.ma.is_masked(labels):
        values = labels.tolist()
    # NumPy would convert a list of numbers and text to text.
    values = np.asarray(to_host_array(values), object if isinstance(values, list | tuple) else None)
    if values.shape != (row_count,):
        raise ValueError(f"{name} must have shape ({row_count},), one label for each row, not {values.shape}")
    return values


def _count_nulls(column: Any) -> int:
    count = getattr(column, "null_count", 0)
    return count() if callable(count) else count


def _is_missing(label: Any) -> bool:
    return label is None or label is np.ma.masked or type(label).__name__ == "NAType" or bool(label != label)


def _factorize(name: str, columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return the codes, from 0, of the concatenated labels, with -1 for a missing one."""
    kinds = {column.dtype.kind for column in columns if len(column)}
    if len(kinds) == 1 and kinds <= set("biufmMSU"):
        values = np.concatenate([column for column in columns if len(column)])
        if kinds <= set("iu") and values.min() >= 0 and values.max() < 4 * len(values):
            return values.astype(np.int64)
        return np.where(values != values, -1, np.unique(values, return_inverse=True)[1])
    lists = [column.astype("M8[us]" if column.dtype.kind == "M" else object).tolist() for column in columns]
    try:
        distinct = [dict.fromkeys(labels) for labels in lists]
    except TypeError:
        raise TypeError(f"{name} must hold numbers or text, one label for each row") from None
    is_text = [{isinstance(label, str) for label in labels if not _is_missing(label)} for labels in distinct]
    if is_text in ([{True}, {False}], [{False}, {True}]):
        raise TypeError(f"{name} has text for one input and numbers for the other, which never match; convert one")
    codes = {label: -1 if _is_missing(label) else code for code, label in enumerate(distinct[0] | distinct[-1])}
    return np.concatenate([np.fromiter(map(codes.__getitem__, labels), np.int64, len(labels)) for labels in lists])


def encode_labels(
    name: str, labels: Any, row_counts: Mapping[str, int], *, is_missing_distinct: bool = False
) -> list[np.ndarray]:
    """Return the int64 codes of the argument `name` for each input in `row_counts`. Equal labels have equal codes.

    A missing label has -1 or, if `is_missing_distinct`, a code of its own.

    >>> encode_labels("same", (["a", None], ["b", "a"]), {"X": 2, "queries": 2})
    [array([ 0, -1]), array([2, 0])]
    """
    if len(row_counts) == 1:
        columns = [_read_labels(name, labels, *row_counts.values())]
    elif isinstance(labels, tuple | list) and len(labels) == 2 and all(map(np.iterable, labels)):
        columns = [
            _read_labels(f"{name} for {side}", values, row_count)
            for values, (side, row_count) in zip(labels, row_counts.items(), strict=True)
        ]
    else:
        raise TypeError(f"{name} must be a pair: ({', '.join(f'labels of {side}' for side in row_counts)})")
    codes = _factorize(name, columns)
    if is_missing_distinct:
        codes = np.where(codes < 0, ~np.arange(len(codes)), codes)
    return np.split(codes, [len(columns[0])])[: len(columns)]


def _validate_mask(allow: Any, row_count: int) -> np.ndarray:
    mask = np.array(to_host_array(allow))  # A copy, as a lazy result reads it later.
    if (mask.dtype != bool and mask.size) or np.ma.is_masked(allow):
        raise TypeError(f"allow must be a boolean mask without missing values, not an array of {mask.dtype}")
    if mask.shape != (row_count,):
        raise ValueError(f"allow must have shape ({row_count},), one value for each row of X, not {mask.shape}")
    return mask.astype(bool, copy=False)


class FilterArguments(NamedTuple):
    """The filter arguments of `knn` and `radius`, as they were passed."""

    same: Any = None
    different: Any = None
    allow: Any = None
    include_self: bool = False
    min_similarity: float | None = None
    max_similarity: float | None = None

    @property
    def has_similarity(self) -> bool:
        return self.min_similarity is not None or self.max_similarity is not None

    @property
    def similarity_argument(self) -> str:
        """The argument that an error about the similarity names."""
        return "max_similarity" if self.min_similarity is None else "min_similarity"

    @property
    def is_empty(self) -> bool:
        return self.same is self.different is self.allow is None and not (self.include_self or self.has_similarity)

    def complete_parameters(self, metric: Any, params: dict[str, Any], X: Any, queries: Any) -> dict[str, Any]:
        """Return the metric's `params`, with those that a similarity threshold needs."""
        if not self.has_similarity:
            return params
        measure = choose_measure(metric, params, *((X,) if queries is None else (X, queries)))
        return enable_natural_similarity(measure, params, self.similarity_argument)

    def build_filter(
        self, row_count: int, query_count: int | None, min_distance: float, is_present: np.ndarray | None
    ) -> SearchFilter | None:
        """Return the filter, or None if it admits every pair. A self search has no `query_count`.

        `is_present` marks the rows of an index that have not been removed.
        """
        row_counts = {"X": row_count} if query_count is None else {"X": row_count, "the queries": query_count}
        keys: list[Any] = [None] if self.same is None else encode_labels("same", self.same, row_counts)
        labels: list[Any] = [None]
        if self.different is not None:
            labels = encode_labels("different", self.different, row_counts, is_missing_distinct=True)
        is_allowed = None if self.allow is None else _validate_mask(self.allow, row_count)
        if is_present is not None and query_count is None:  # A removed row is not a query either.
            keys = [np.where(is_present, 0 if keys[0] is None else keys[0], -1)]
        elif is_present is not None:
            is_allowed = is_present if is_allowed is None else is_allowed & is_present
        if keys[0] is labels[0] is is_allowed is None and min_distance == -np.inf:
            return None
        base = RowAttributes(keys[0], labels[0], is_allowed)
        return SearchFilter(base if query_count is None else RowAttributes(keys[-1], labels[-1]), base, min_distance)


NO_FILTERS = FilterArguments()
