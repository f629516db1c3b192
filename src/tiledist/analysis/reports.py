"""Results that print as tables and convert to pandas."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_MAX_LINES = 60


def _format_value(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    return f"{value:.7g}" if isinstance(value, float | np.floating) else str(value)


def format_table(columns: Mapping[str, Any], formats: Mapping[str, str]) -> str:
    """Return columns of equal length as aligned text. The middle rows of a long table are omitted.

    >>> print(format_table({"name": ["a", "bc"], "ratio": [0.5, 1.0]}, {"ratio": ".0%"}))
    name  ratio
    a       50%
    bc     100%
    """
    row_count = len(next(iter(columns.values())))
    shown_rows = (
        range(row_count) if row_count <= _MAX_LINES else [*range(_MAX_LINES // 2), *range(row_count - 5, row_count)]
    )
    padded = []
    for name, values in columns.items():
        texts = [format(values[i], formats[name]) if name in formats else _format_value(values[i]) for i in shown_rows]
        width, is_text = max(map(len, [name, *texts])), not row_count or isinstance(values[0], str)
        padded.append([text.ljust(width) if is_text else text.rjust(width) for text in (name, *texts)])
    lines = ["  ".join(fields).rstrip() for fields in zip(*padded, strict=True)]
    if len(shown_rows) < row_count:
        lines.insert(1 + _MAX_LINES // 2, f"... {row_count - len(shown_rows):,} more lines, which to_pandas() has")
    return "\n".join(lines)


class Report:
    """A result with a table. Its `repr` is the table, between a header and a footer."""

    def table(self) -> dict[str, Any]:
        """Return the table's columns, by name."""
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """Return the table as a `DataFrame`."""
        import pandas

        return pandas.DataFrame(self.table())

    def _get_column_formats(self) -> Mapping[str, str]:
        return {}

    def _format_header(self) -> Sequence[str]:
        return ()

    def _format_footer(self) -> Sequence[str]:
        return ()

    def __repr__(self) -> str:
        parts = (
            "\n".join(self._format_header()),
            format_table(self.table(), self._get_column_formats()),
            "\n".join(self._format_footer()),
        )
        return "\n\n".join(filter(None, parts))


def format_sample_size(sampled_count: int, row_count: int) -> str:
    """Return the phrase for a result computed from `sampled_count` of `row_count` rows.

    >>> format_sample_size(20, 20), format_sample_size(2000, 10**6)
    ('all 20 rows', 'a sample of 2,000 of the 1,000,000 rows')
    """
    return (
        f"all {row_count:,} rows"
        if sampled_count == row_count
        else f"a sample of {sampled_count:,} of the {row_count:,} rows"
    )
