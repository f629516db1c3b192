"""Notes, warnings and errors: one plain line each, on standard error."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from tiledist.formats import FileRows


def escape_control_characters(line: str) -> str:
    """Return `line` with its control characters, which may come from an input file, as escape sequences."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def print_message(level: Literal["note", "warning", "error"], text: str) -> None:
    """Print `text` as one line on standard error, prefixed with `level`."""
    line = " ".join(part.strip() for part in text.splitlines())
    print(f"{level}: {escape_control_characters(line)}", file=sys.stderr)


@contextmanager
def translate_messages(first: "FileRows | None" = None, second: "FileRows | None" = None) -> Iterator[None]:
    """Replace the names of arguments and functions in library errors and warnings with those of files and options.

    >>> from tiledist.formats import FileRows
    >>> with translate_messages(FileRows("a.csv", None)):
    ...     raise ValueError("k=9, but X has only 3 rows")
    Traceback (most recent call last):
    ValueError: k=9, but a.csv has only 3 rows
    """
    replacements = {
        "metrics()": "'tiledist metrics'",
        "min_similarity": "--min-similarity",
        "max_similarity": "--max-similarity",
    }
    replacements |= {"use Bits": "use --packed"} | {f"in {name}": f"in --{name}" for name in ("categories", "kinds")}
    if first is not None:
        replacements |= {f"{prefix} X": f"{prefix} {first.source}" for prefix in ("of", "but")}
    if second is not None:
        replacements |= {f"of {name}": f"of {second.source}" for name in ("Y", "queries", "against")}
    pattern = re.compile(rf"\b({'|'.join(map(re.escape, replacements))})(?![\w.])")

    def translate(message: object) -> str:
        return pattern.sub(lambda match: replacements[match[0]], str(message))

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_message("warning", translate(message))
        try:
            yield
        except ValueError as error:
            raise ValueError(translate(error)) from error
