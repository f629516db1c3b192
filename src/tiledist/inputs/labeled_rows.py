"""Rows that carry the ids and the column names of the file that they were read from."""

import copy
from typing import Any

import numpy as np

from tiledist_kernels.contract import Rows

from .frames import Labels


class LabeledMatrix(np.ndarray):
    """A matrix with `ids` and `column_labels`. Arrays that are derived from it have neither, nor do its pickles."""

    ids: np.ndarray | None = None
    column_labels: Labels = None

    def __getitem__(self, key: Any) -> Any:
        return np.asarray(self)[key]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def label_rows(rows: Rows, ids: np.ndarray | None, column_labels: Labels) -> Rows:
    """Return rows of any input type with the attributes `ids` and `column_labels`. The values are not copied."""
    rows = rows.view(LabeledMatrix) if isinstance(rows, np.ndarray) else copy.copy(rows)
    rows.__dict__.update(ids=ids, column_labels=column_labels)
    return rows


def get_row_ids(data: Any) -> np.ndarray | None:
    """Return the ids that `label_rows` gave to `data`, if any."""
    return getattr(data, "__dict__", {}).get("ids")
