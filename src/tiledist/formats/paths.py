"""Glob patterns, natural ordering, suffixes, and the detection of Parquet files."""

import errno
import glob
import os
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from tiledist.sources.urls import get_location, get_url, open_filesystem

INDEX_MANIFEST = "tiledist.json"
"""The file that makes a directory a saved index."""
PARQUET_SUFFIXES = ".parquet", ".parq", ".pq"
_WILDCARD = re.compile(r"[*?[]")
_PARQUET_MAGIC = b"PAR1"
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def split_suffix(path: Path) -> tuple[str, str | None]:
    """Return a path's format suffix in lower case, and Arrow's name for its compression.

    >>> split_suffix(Path("Counts.TSV.gz"))
    ('.tsv', 'gzip')
    """
    compression = _COMPRESSIONS.get(path.suffix.lower())
    return (Path(path.stem) if compression else path).suffix.lower(), compression


def is_pattern(path: Path) -> bool:
    """Return whether `path` has wildcards. An existing file with that literal name takes precedence."""
    return bool(_WILDCARD.search(str(path))) and not os.path.lexists(path)


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort paths with their digits compared as numbers: part.2 precedes part.10."""
    return sorted(paths, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), str(path)))


def get_base_directory(pattern: Path) -> Path:
    """Return the leading components of a glob pattern that have no wildcards."""
    return Path(*takewhile(lambda part: not _WILDCARD.search(part), pattern.parts))


def _join_locations(directory: Path, locations: Iterable[str]) -> list[Path]:
    """Return the URLs of `locations`, which lie below the URL `directory` in its file system."""
    root = get_location(directory)
    return [directory / location.removeprefix(root).lstrip("/") for location in locations]


def list_remote_files(directory: Path) -> list[Path]:
    """Return the URLs of the files below the URL `directory`, except those that Arrow would ignore by their prefix."""
    filesystem, location = open_filesystem(directory)
    paths = _join_locations(directory, filesystem.find(location))
    return [path for path in paths if not any(part[0] in "._" for part in path.relative_to(directory).parts)]


def is_directory(path: Path) -> bool:
    """Return whether a path or a URL is a directory. The HTTP file system would call any page one."""
    if not get_url(path):
        return path.is_dir()
    filesystem, location = open_filesystem(path)
    return not filesystem.isfile(location) and filesystem.isdir(location)


def require_existing(path: Path) -> None:
    """Raise `OSError` if a path or a URL does not exist."""
    if not get_url(path):
        path.stat()
        return
    filesystem, location = open_filesystem(path)
    try:
        filesystem.info(location)
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from None


def expand_pattern(path: Path) -> list[Path]:
    """Return the files that a glob pattern matches, or ``[path]`` if `path` is not a pattern."""
    if not is_pattern(path):
        return [path]
    if get_url(path):
        filesystem, location = open_filesystem(path)
        matches = filesystem.glob(location, detail=True)
        names = [name for name, entry in matches.items() if entry["type"] == "file"]
        return sort_naturally(_join_locations(get_base_directory(path), names))
    return sort_naturally(Path(name) for name in glob.glob(str(path), recursive=True) if os.path.isfile(name))


def is_parquet_file(path: Path) -> bool:
    """Return whether a file has a Parquet suffix, or starts and ends with Parquet's magic number."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return True
    filesystem, location = open_filesystem(path) if get_url(path) else (None, "")
    if not (path.is_file() if filesystem is None else filesystem.isfile(location)):
        return False
    with path.open("rb") if filesystem is None else filesystem.open(location) as file:
        if file.read(len(_PARQUET_MAGIC)) != _PARQUET_MAGIC:
            return False
        file.seek(-len(_PARQUET_MAGIC), os.SEEK_END)
        return file.read() == _PARQUET_MAGIC
