"""Look up columns by the names that options give, and format lists of names for messages."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|idx|rowid|unnamed: \d+|__index_level_\d+__)|.*[a-z]I[dD]")
TOTAL_LABEL = re.compile(r"(?i)(grand[ _]?|row[ _]?)?(totals?|sum):?")
_MAX_LISTED_NAMES = 8


def normalize_name(name: str) -> str:
    """Return the form in which column names are compared, ignoring case, outer whitespace and Unicode encoding."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def is_id_name(name: str) -> bool:
    """Return whether a column name marks the column as a row id.

    >>> [is_id_name(name) for name in ("ID", "sample_id", "PassengerId", "lipid", "GRID")]
    [True, True, True, False, False]
    """
    return _ID_NAME.fullmatch(name.strip()) is not None


def format_names(names: Sequence[str]) -> str:
    """Return `names` on one line, with the middle of a long list elided."""
    labels = [name if name.isprintable() and len(name) < 60 else repr(name[:60]) for name in names]
    if len(labels) > _MAX_LISTED_NAMES:
        labels = [*labels[: _MAX_LISTED_NAMES - 2], "...", labels[-1]]
    return ", ".join(labels)


class ColumnNames:
    """A file's column names. Without a header, columns are named by their 1-based position.

    >>> ColumnNames(["id", "a", "b", "c"]).select_positions(["B:c", "2"], "--columns")
    [2, 3, 1]
    """

    def __init__(self, names: Sequence[str], named: bool = True) -> None:
        self.names = list(names)
        self.has_header = named
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self._positions.setdefault(normalize_name(name), []).append(position)

    @classmethod
    def from_column_count(cls, column_count: int) -> "ColumnNames":
        """Return the column names of a file without a header."""
        return cls([str(position + 1) for position in range(column_count)], named=False)

    def get_label(self, position: int) -> str:
        """Return the name of a column, or its 1-based number if the name is empty."""
        return self.names[position] or str(position + 1)

    def is_id(self, position: int) -> bool:
        """Return whether a column is named as an id, or is the unnamed first column that R and pandas write."""
        return is_id_name(self.names[position]) or (position == 0 and not self.names[0])

    def find_by_name(self, name: str) -> int | None:
        """Return the position of the column with this name, preferring the exact spelling."""
        matches = self._positions.get(normalize_name(name), [])
        matches = [position for position in matches if self.names[position] == name] or matches
        if len(matches) > 1:
            column_numbers = " and ".join(str(position + 1) for position in matches[:2])
            raise ValueError(f"columns {column_numbers} are both named {name!r}; rename one")
        return matches[0] if matches else None

    def find_position(self, selector: str) -> int | None:
        """Return the position of the column whose name or, failing that, 1-based number is `selector`."""
        position = self.find_by_name(selector)
        if position is None and selector.isdecimal() and 1 <= int(selector) <= len(self.names):
            return int(selector) - 1
        return position

    def resolve_range(self, selector: str) -> list[int]:
        """Return the positions of a column or of the range ``first:last``, or an empty list if there is no match."""
        if (position := self.find_position(selector)) is not None:
            return [position]
        first, colon, last = selector.partition(":")
        start = self.find_position(first) if first else 0
        stop = self.find_position(last) if last else len(self.names) - 1
        return list(range(start, stop + 1)) if colon and start is not None and stop is not None else []

    def select_positions(self, selectors: Iterable[str], flag: str | None) -> list[int]:
        """Return the distinct positions that `selectors` match. With `flag`, an unknown selector is an error.

        Each string is split at commas, unless it is a column name.
        """
        positions: list[int] = []
        for text in selectors:
            for selector in (
                [text] if self.find_by_name(text) is not None else filter(None, map(str.strip, text.split(",")))
            ):
                selected = self.resolve_range(selector)
                if not selected and flag:
                    raise self.build_unknown_error(selector, f"for {flag}")
                positions += selected
        return list(dict.fromkeys(positions))

    def build_unknown_error(self, selector: str, purpose: str) -> ValueError:
        """Return the error for a `selector` that matches no column."""
        if not self.has_header:
            advice = f"the columns have no names, so give their numbers, 1 to {len(self.names)}"
        elif close_matches := difflib.get_close_matches(selector, self.names, n=1):
            advice = f"did you mean {close_matches[0]!r}?"
        else:
            advice = f"its columns are {format_names(self.names)}"
            if self.names.count("") > 1:
                advice += " (if the header is further down, pass --skip-rows)"
        return ValueError(f"no column {selector!r} {purpose}; {advice}")
