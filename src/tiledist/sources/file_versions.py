"""Detecting that an input file which is opened again, as by a worker, is no longer the one that was first read."""

import os

type FileVersion = tuple[int, int] | None
"""A file's size and modification time, on which all nodes agree, unlike its inode number. None if it is missing."""


def get_file_version(file: str | os.PathLike[str] | int) -> FileVersion:
    """Return the version of the file with this path or descriptor."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def require_file_version(path: str | os.PathLike[str], version: FileVersion) -> None:
    """Raise `ValueError` unless the file at `path` has `version`."""
    if (current_version := get_file_version(path)) is None:
        raise ValueError(f"{path} is missing; keep it until the call ends, and give every worker access to it")
    if current_version != version:
        raise build_replacement_error(path)


def build_replacement_error(path: str | os.PathLike[str]) -> ValueError:
    """Return the error for an input file that has changed."""
    return ValueError(
        f"{path} was replaced or changed after it was opened; open it again and repeat the call "
        "(a worker's copy must have the modification time of the original)"
    )
