"""Errors and warnings about a partition's rows, reported with their indices in the whole inputs."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tiledist_kernels.contract import relocate_error

from ..engine.fitting import FittedMeasure
from ..engine.invalid_rows import UndefinedRows, format_undefined_warning, sort_unique
from ..runtime.checkpoints import Arrays
from ..runtime.scheduling import is_on_worker, warn_from_task

_UNDEFINED_PREFIX = "undefined in "

type RowOrigins = Mapping[str, tuple[str, int]]
"""For each name that the engine gives a partition's rows: their input's name, and the index of their first row."""


@contextmanager
def relocate_errors(origins: RowOrigins) -> Iterator[None]:
    """Make an error about a row of a partition name that row's index in the whole input."""
    try:
        yield
    except (TypeError, ValueError) as error:
        relocate_error(error, origins)
        raise


def export_undefined_rows(undefined_rows: UndefinedRows, origins: RowOrigins) -> Arrays:
    """Return the engine's undefined rows as entries of a partial result."""
    return merge_undefined_rows(
        {_UNDEFINED_PREFIX + origins[name][0]: rows + origins[name][1]}
        for name, blocks in undefined_rows.items()
        for rows in blocks.values()
    )


def merge_undefined_rows(partials: Iterable[Arrays]) -> Arrays:
    """Return the union of those entries in several partial results."""
    by_key: dict[str, list[np.ndarray]] = {}
    for arrays in partials:
        for key in arrays:
            if key.startswith(_UNDEFINED_PREFIX):
                by_key.setdefault(key, []).append(arrays[key])
    return {key: sort_unique(np.concatenate(rows)) for key, rows in by_key.items()}


def drop_undefined_rows(arrays: Arrays) -> Arrays:
    """Return a partial result without those entries."""
    return {key: values for key, values in arrays.items() if not key.startswith(_UNDEFINED_PREFIX)}


def import_undefined_rows(arrays: Arrays, names: Iterable[str]) -> UndefinedRows:
    """Return the undefined rows that a partial result lists for the inputs `names`."""
    return {name: {0: arrays[_UNDEFINED_PREFIX + name]} for name in names if _UNDEFINED_PREFIX + name in arrays}


class LazyWarning:
    """The one warning about a lazy result's undefined rows. A task creates it, so each computation has its own.

    It is issued with the last of `chunk_count` chunks or, if only some are computed, when the scheduler releases it.
    Other processes cannot share it, so there each chunk issues its own.
    """

    def __init__(
        self, fitted: FittedMeasure, names: tuple[str, str], consequence: str, chunk_count: int | None
    ) -> None:
        self._subject, self._chunk_count = (fitted, names, consequence), None if is_on_worker() else chunk_count
        self._pending: list[Arrays] = []
        self._added_count = itertools.count(1)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyWarning, (*self._subject, None)

    def add_chunk(self, arrays: Arrays) -> None:
        """Record the undefined rows of one chunk, from any thread."""
        if self._chunk_count is None:
            self._issue([arrays])
            return
        self._pending += filter(None, [merge_undefined_rows([arrays])])
        if next(self._added_count) == self._chunk_count:
            self.__del__()

    def _issue(self, partials: list[Arrays]) -> None:
        fitted, names, consequence = self._subject
        undefined_rows = import_undefined_rows(merge_undefined_rows(partials), names)
        if message := format_undefined_warning(fitted.measure, undefined_rows, consequence):
            warn_from_task(message)

    def __del__(self) -> None:
        pending, self._pending = self._pending, []
        if pending:
            self._issue(pending)
