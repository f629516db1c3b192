"""fsspec URLs, held in `Path` objects. `Path` collapses the slashes after a protocol, and `get_url` restores them."""

import os
import re
from pathlib import Path
from typing import Any

# A protocol has at least two letters, unlike a Windows drive. fsspec chains protocols with "::".
_PROTOCOL = re.compile(r"([a-z][a-z0-9+]+::)*[a-z][a-z0-9+]+:(?=/)")
_LOCAL_PROTOCOLS = "file:", "local:"


def _match_protocol(path: Path) -> str | None:
    """Return the protocol of a URL, with its colon. An existing directory of that name takes precedence."""
    match = _PROTOCOL.match(path.as_posix())
    return match[0] if match and not os.path.lexists(match[0]) else None


def resolve_file_url(path: Path) -> Path:
    """Return a ``file://`` URL as a local path, and any other path unchanged."""
    protocol = _match_protocol(path)
    return Path(path.as_posix().removeprefix(protocol)) if protocol in _LOCAL_PROTOCOLS else path


def get_url(path: Path) -> str | None:
    """Return the URL that `path` was constructed from, or None for a local path.

    >>> get_url(Path("s3://bucket/rows.zarr")), get_url(Path("rows.zarr"))
    ('s3://bucket/rows.zarr', None)
    """
    protocol = _match_protocol(path)
    return None if protocol is None else path.as_posix().replace(protocol, f"{protocol}/", 1)


def open_filesystem(path: Path) -> tuple[Any, str]:
    """Return the fsspec file system of a URL or a local path, and the location of `path` within it."""
    from fsspec.core import url_to_fs

    try:
        return url_to_fs(get_url(path) or os.path.abspath(path))
    except ImportError as error:  # fsspec names the package that implements the protocol.
        raise ValueError(str(error)) from error


def get_location(path: Path) -> str:
    """Return the absolute location of `path` within its file system."""
    return open_filesystem(path)[1] if get_url(path) else os.path.abspath(path)
