"""A saved index as an input of a command."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiledist.formats import FileRows
from tiledist.formats.paths import INDEX_MANIFEST

if TYPE_CHECKING:
    from tiledist.search.index import Index

CUSTOM_METRIC = "custom"
"""Stands for the formula of an index in place of --metric."""
_FILE_FIELDS = "columns", "source_columns", "id_column", "transposed", "fingerprint_type"


def is_saved_index(path: Path | None) -> bool:
    """Return whether `path` is the directory of a saved index."""
    return path is not None and (path / INDEX_MANIFEST).is_file()


def read_index_metric(path: Path) -> str | None:
    """Return the --metric of a saved index, or None if it is damaged, which loading it reports."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        metric = json.loads((path / INDEX_MANIFEST).read_bytes())["metric"]
        return metric if isinstance(metric, str) else CUSTOM_METRIC
    return None


def export_file_columns(rows: FileRows, *, has_chosen_features: bool) -> dict[str, Any]:
    """Return what an index stores of the file that it was built from. The keys are a file format."""
    return {name: getattr(rows, name) for name in _FILE_FIELDS} | {"has_chosen_features": has_chosen_features}


def has_chosen_features(index: "Index") -> bool:
    """Return whether the features of an index were chosen, in Python or by options, rather than detected."""
    return index._file_columns is None or bool(index._file_columns.get("has_chosen_features"))


def describe_index_rows(path: Path, index: "Index") -> FileRows:
    """Return the rows of an index as those of a file, to which another file's columns can be matched."""
    state = index._get_state()
    if (fields := state.file_columns) is None:
        labels = tuple(state.labels or ())
        labels = labels if all(isinstance(label, str) for label in labels) else ()
        fields = {"source_columns": labels, "columns": labels if len(labels) == state.rows.shape[1] else None}
    ids = None if state.ids is None else state.ids.combine_chunks()
    return FileRows(str(path), state.rows, ids, **{name: fields[name] for name in _FILE_FIELDS if name in fields})
