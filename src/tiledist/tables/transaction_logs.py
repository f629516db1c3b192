"""Detect Parquet files that belong to a table format with a transaction log, such as Delta Lake."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tiledist.sources.urls import get_url, open_filesystem

_LOG_PATTERNS = {
    "Delta Lake": "_delta_log",
    "Apache Hudi": ".hoodie",
    "Apache Iceberg": "metadata/*.metadata.json",
    "Apache Paimon": "snapshot/snapshot-*",
    "Spark Structured Streaming": "_spark_metadata",
}


def _has_match(directory: Path, pattern: str) -> bool:
    if not get_url(directory):
        return any(directory.glob(pattern))
    filesystem, location = open_filesystem(directory / pattern)
    with suppress(OSError):  # A parent of the data set need not be readable.
        return bool(filesystem.glob(location))
    return False


def reject_table_formats(paths: Iterable[Path]) -> None:
    """Raise an error if the files belong to a table whose transaction log says which of them are current."""
    directories: set[Path] = set()
    for path in paths:
        directories.update(filter(get_url, path.parents) if get_url(path) else Path(os.path.abspath(path)).parents)
    for directory in sorted(directories):
        for name, pattern in _LOG_PATTERNS.items():
            if _has_match(directory, pattern):
                raise ValueError(
                    f"is part of the {name} table {get_url(directory) or directory}, whose log says which of its "
                    f"files are current; export its current version to plain Parquet with a {name} reader"
                )
