"""Which files of a directory or a pattern are read, in which order, and with which partition columns."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tiledist.formats.paths import (
    PARQUET_SUFFIXES,
    expand_pattern,
    get_base_directory,
    is_directory,
    is_parquet_file,
    is_pattern,
    list_remote_files,
    sort_naturally,
)
from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.sources.urls import get_location, get_url, resolve_file_url
from tiledist.tables.field_patterns import CANONICAL_INTEGER
from tiledist.tables.names import format_names
from tiledist.tables.transaction_logs import reject_table_formats

if TYPE_CHECKING:
    import pyarrow as pa

_DOCUMENTATION = re.compile(
    r"(?i)(readme|licen[cs]e|notice|changelog)\b.*|.*\.(md|rst|txt|json|ya?ml|toml|log|crc|html|pdf|png|py|ipynb)"
)
_MAX_INTEGER_LENGTH = 18


@dataclass(frozen=True)
class FileSet:
    """The files of one input, in reading order. `partitions` has each file's Hive partition values, by its path."""

    base_directory: Path
    paths: list[Path]
    is_order_ambiguous: bool = False
    partitions: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def label_rows(self, rows: FileRows, row_counts: Sequence[int]) -> FileRows:
        """Add the notes. If the file order is ambiguous, name the rows FILE:ROW unless they have ids."""
        rows = replace(rows, notes=(*self.notes, *rows.notes), is_order_ambiguous=self.is_order_ambiguous)
        if not self.is_order_ambiguous or rows.ids is not None:
            return rows
        note = "tools order these files differently, so rows are named FILE:ROW (--file-order numbers them)"
        return replace(rows, ids=self._build_ids(row_counts), has_generated_ids=True, notes=(*rows.notes, note))

    def _build_ids(self, row_counts: Sequence[int]) -> pa.Array:
        import pyarrow as pa
        import pyarrow.compute as pc

        from tiledist.tables.arrow_arrays import numpy_to_arrow, strings_to_arrow

        row_indices = numpy_to_arrow(np.arange(max(row_counts))).cast(pa.large_string())
        names = strings_to_arrow([os.path.relpath(path, self.base_directory) for path in self.paths])
        separator = strings_to_arrow([":"])[0]
        pairs = zip(names, row_counts, strict=True)
        return pa.concat_arrays(
            [pc.binary_join_element_wise(name, row_indices[:row_count], separator) for name, row_count in pairs]
        )


def find_files(path: Path, options: ReadOptions) -> FileSet:
    """Return the files of a directory of Parquet files, or of a pattern. Any other path is a single file."""
    path = resolve_file_url(path)
    if is_pattern(path):
        base_directory = get_base_directory(path)
        if not (paths := expand_pattern(path)):
            raise ValueError("matches no file")
        is_parquet = any(map(is_parquet_file, paths))
    elif is_directory(path):
        base_directory, paths, is_parquet = path, (list_remote_files if get_url(path) else _list_dataset)(path), True
    else:
        return FileSet(path.parent, [path])

    skipped = [file_path for file_path in paths if _is_metadata(file_path, base_directory, is_parquet)]
    paths = list(set(paths).difference(skipped))
    if not any(map(is_parquet_file, paths)) and not is_pattern(path):
        raise ValueError("is a directory without .parquet files; name a file in it")
    if not paths:
        raise ValueError(f"matches only metadata files ({format_names([file_path.name for file_path in skipped])})")
    natural, lexical = sort_naturally(paths), sorted(paths, key=str)
    if is_parquet:
        reject_table_formats(paths)
    _require_one_format(natural)
    return FileSet(
        base_directory,
        lexical if options.file_order == "lexical" else natural,
        options.file_order is None and natural != lexical,
        _read_partitions(base_directory, natural) if is_parquet else {},
        (f"skipped as metadata: {format_names([file_path.name for file_path in skipped])}",) if skipped else (),
    )


def _list_dataset(directory: Path) -> list[Path]:
    import pyarrow as pa
    import pyarrow.dataset as ds

    # With a schema given, Arrow lists the files without opening one.
    root = os.path.abspath(directory)
    return [directory / os.path.relpath(name, root) for name in ds.dataset(root, pa.schema([]), "parquet").files]


def _is_metadata(path: Path, base_directory: Path, is_parquet: bool) -> bool:
    """Return whether a file is a writer's marker or, among Parquet files, documentation or hidden from Arrow."""
    if not is_parquet:
        return path.name.startswith("_") and not path.suffix
    if any(part[0] in "._" and part != ".." for part in path.relative_to(base_directory).parts):
        return True
    return bool(_DOCUMENTATION.fullmatch(path.name)) and not is_parquet_file(path)


def _require_one_format(paths: Sequence[Path]) -> None:
    examples = {PARQUET_SUFFIXES[0] if is_parquet_file(path) else path.suffix.lower(): path for path in paths}
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise ValueError(
            f"includes {first} and {second}, but only files of one format can be read together; "
            "select them with a quoted pattern, such as 'data/*.parquet'"
        )


def _read_partitions(base_directory: Path, paths: Sequence[Path]) -> dict[str, dict[str, Any]]:
    """Return the Hive partition values of each file. A column is of integers only if that changes no value."""
    directories = [path.relative_to(base_directory).parent for path in paths]
    keys = dict.fromkeys(part.partition("=")[0] for directory in directories for part in directory.parts if "=" in part)
    if not keys:
        return {}
    import pyarrow as pa
    import pyarrow.dataset as ds

    partitioning = ds.partitioning(pa.schema([(key, pa.string()) for key in keys]), flavor="hive")
    parsed = [ds.get_partition_keys(partitioning.parse(f"{directory.as_posix()}/")) for directory in directories]
    columns: dict[str, list[Any]] = {key: [values.get(key) for values in parsed] for key in keys}
    for key, texts in columns.items():
        if all(
            text is None or (re.fullmatch(CANONICAL_INTEGER, text) and len(text) <= _MAX_INTEGER_LENGTH)
            for text in texts
        ):
            columns[key] = [text and int(text) for text in texts]
    return {get_location(path): {key: columns[key][index] for key in keys} for index, path in enumerate(paths)}
