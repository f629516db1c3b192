"""Warnings, and the wording that messages share."""

import inspect
import warnings
from collections.abc import Iterable
from pathlib import Path

_PACKAGE_PREFIX = str(Path(__file__).parents[1] / "_")[:-1]


class TiledistWarning(RuntimeWarning, UserWarning):
    """A result was given, but something about it needs attention."""


def warn(message: str) -> None:
    """Warn at the line that called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_PREFIX):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TiledistWarning, stacklevel=level)


def format_suggestion(word: str, valid: Iterable[str]) -> str:
    """Return a question that offers the valid word nearest to `word`, or "" if none is near.

    >>> format_suggestion("cosin", ["cosine", "canberra"])
    "; did you mean 'cosine'?"
    """
    import difflib

    by_lower_case = {each.lower(): each for each in valid}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.5)
    return f"; did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def format_size(size: float) -> str:
    """Return a number of bytes with a decimal unit.

    >>> format_size(8e12)
    '8.0 TB'
    """
    power = min((len(str(int(size))) - 1) // 3, 5)
    return f"{size / 1000**power:,.1f} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"
