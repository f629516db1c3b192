"""Naming the file in an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tiledist.formats.rows import format_source_name


@contextmanager
def prefix_errors(path: str | Path) -> Iterator[None]:
    """Prefix the message of any `OSError` or `ValueError` with the file name, and raise it as a `ValueError`."""
    try:
        yield
    except OSError as error:
        raise ValueError(f"{format_source_name(path)}: cannot be read: {error.strerror or error}") from error
    except ValueError as error:
        raise ValueError(f"{format_source_name(path)}: {error}") from error
