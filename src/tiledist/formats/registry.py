"""The file formats, by suffix.

A format is a module of this package with ``read(path, options) -> FileRows``, ``write(stream, result, suffix)``, or
both. It is imported on first use, so that a command imports only the formats that it uses.
"""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal

from tiledist.formats.paths import (
    PARQUET_SUFFIXES,
    expand_pattern,
    is_directory,
    is_parquet_file,
    is_pattern,
    split_suffix,
)
from tiledist.formats.rows import STANDARD_STREAM

# What a format stores of a result: one array, several named arrays, a table, a chunked array in a directory, the
# ground truth of a k-NN benchmark, or only a copy of rows that were read from the same format.
ResultKind = Literal["array", "arrays", "table", "store", "ground_truth", "copy"]


@dataclass(frozen=True)
class Format:
    """The modules that read and write files with one suffix."""

    reader: str | None = None
    writer: str | None = None
    result_kind: ResultKind = "table"
    compressible: bool = False


_TEXT = Format("text.delimited", "text.delimited_output", compressible=True)

FORMATS = {
    ".csv": _TEXT,
    ".tsv": _TEXT,
    **dict.fromkeys(PARQUET_SUFFIXES, Format("arrow.parquet", "arrow.parquet_output")),
    ".npy": Format("binary.npy", "binary.npy", result_kind="array"),
    ".npz": Format("binary.npz", "binary.npy", result_kind="arrays"),
    ".fps": Format("text.fps", compressible=True),
    ".zarr": Format("binary.stores", "binary.stores", result_kind="store"),
    **dict.fromkeys((".h5", ".hdf5"), Format("binary.stores", "binary.stores", result_kind="ground_truth")),
    ".h5ad": Format("binary.annotated_data"),
    ".safetensors": Format("binary.safetensors"),
    ".mat": Format("binary.matlab"),
    ".mtx": Format("text.matrix_market", compressible=True),
    ".vec": Format("text.delimited", compressible=True),
    ".biom": Format("binary.biom"),
    ".xlsx": Format("text.delimited"),
    **dict.fromkeys(
        (".arrow", ".arrows", ".feather", ".ipc"), Format("arrow.records", "arrow.ipc", result_kind="copy")
    ),
    **dict.fromkeys((".jsonl", ".ndjson"), Format("arrow.records", "text.delimited_output", "copy", compressible=True)),
    **dict.fromkeys((".fvecs", ".bvecs", ".fbin", ".f16bin", ".u8bin", ".i8bin"), Format("binary.vectors")),
    **dict.fromkeys((".ivecs", ".ibin"), Format("binary.vectors", "binary.vectors", result_kind="ground_truth")),
    ".bin": Format(None, "binary.vectors", result_kind="ground_truth"),
    **dict.fromkeys((".txt", ".tab", ".dat", ".data"), Format("text.delimited", "text.delimited_output", "copy", True)),
    # Standard input, and the pipes that a shell creates for <(...).
    "": Format("text.delimited", compressible=True),
}


def find_format(path: Path) -> Format:
    """Return the format of a path: one with neither reader nor writer if its suffix is unknown."""
    suffix, compression = split_suffix(path)
    file_format = FORMATS.get(suffix, Format())
    return Format() if compression and not file_format.compressible else file_format


def find_reader_name(path: Path) -> str | None:
    """Return the name of the module that reads `path`. A directory is a Parquet data set, unless it is a Zarr store."""
    if path != STANDARD_STREAM and path.suffix.lower() != ".zarr" and is_directory(path):
        return "arrow.parquet"
    if is_pattern(path):
        return "arrow.parquet" if any(map(is_parquet_file, expand_pattern(path))) else "multiple_files"
    file_format = find_format(path)
    # Hive and Spark write names such as 000000_0 and part-0.parquet.gzip.
    return (
        "arrow.parquet"
        if file_format.writer is None and path != STANDARD_STREAM and is_parquet_file(path)
        else file_format.reader
    )


def import_format(module_name: str) -> ModuleType:
    """Import a format's reader or writer."""
    return import_module(f"{__package__}.{module_name}")
