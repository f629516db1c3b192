"""The labels that --block and --different read from the columns of one or two files."""

from collections.abc import Sequence

import numpy as np

from tiledist.formats import FileRows
from tiledist.formats.errors import prefix_errors


def read_key_codes(inputs: Sequence[FileRows], columns: Sequence[Sequence[str]], flag: str) -> list[np.ndarray]:
    """Return a label for each row of each input, from that input's `columns`. It is NaN if a value is missing."""
    from tiledist.formats.table.keys import encode_keys

    tables, positions = [], []
    for rows, names in zip(inputs, columns, strict=False):
        with prefix_errors(rows.source):
            tables.append(rows.require_table(flag))
            positions.append(tables[-1].names.select_positions(names, flag))
    if len(positions[0]) != len(positions[-1]):
        raise ValueError(f"{flag} and --query{flag[1:]} must name the same number of columns")
    return [np.where(codes < 0, np.nan, codes) for codes in encode_keys(tables, positions)]
