"""Build string rows from the text columns of a table."""

import unicodedata
from types import NoneType
from typing import Any

from tiledist.inputs.spilled_rows import build_strings
from tiledist.tables.source_table import SourceTable
from tiledist_kernels.algorithms.strings import Strings


def join_strings(table: SourceTable, positions: list[int]) -> Strings:
    """Join the columns at `positions` with spaces. An empty string is missing, as are the markers of --missing."""
    batches = (_join_batch(table, positions, batch) for batch in table.iter_values(list(dict.fromkeys(positions))))
    return build_strings(batches, table.spill.options.create_builder)


def _join_batch(table: SourceTable, positions: list[int], batch: list[list[Any]]) -> Strings:
    columns, has_only_text = {}, True
    markers = table.number_format.markers
    for position, values in zip(dict.fromkeys(positions), batch, strict=True):
        value_types = {str} if table.dialect else set(map(type, values))
        if unsupported := value_types - {str, int, NoneType}:
            value, label = next(item for item in values if type(item) in unsupported), table.names.get_label(position)
            raise ValueError(f"column {label!r} holds {value!r:.40}, not text; choose another with --columns")
        values = list(map(str.strip, values)) if table.dialect else values
        columns[position] = ["" if value in markers else value for value in values] if markers else values
        has_only_text &= value_types == {str}
    texts = columns[positions[0]]
    if len(positions) > 1 or not has_only_text:
        rows = zip(*(columns[position] for position in positions), strict=True)
        texts = [" ".join(str(value) for value in row if value not in (None, "")) for row in rows]
    if not all(map(str.isascii, texts)):
        # The encoding of an accent or a space depends on the program that saved the file.
        texts = [unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ") for text in texts]
    strings = Strings.from_texts(texts)
    strings.missing[:] = strings.lengths == 0
    return strings
