"""`tiledist.read`: the command line's reader as a function."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tiledist.catalog import find_measure
from tiledist.formats.measure_options import get_measure_read_options
from tiledist.formats.reading import read_rows
from tiledist.formats.rows import FileRows, ReadOptions
from tiledist.inputs.frames import Labels
from tiledist.inputs.labeled_rows import label_rows
from tiledist.runtime.diagnostics import warn
from tiledist.runtime.options import Memory, parse_memory, validate_integer
from tiledist.sources.stored import StoredRows
from tiledist_kernels.contract import InputType

_BOOLEAN_FLAGS = "header", "quotes", "total_row", "transpose", "packed", "strings"


def _translate_flags(message: str) -> str:
    """Return a reader's message with keyword arguments in place of the command line's flags.

    >>> _translate_flags("pass --no-header, or --skip-rows 1")
    'pass header=False, or skip_rows=1'
    """

    def translate(match: re.Match[str]) -> str:
        name = match[2].replace("-", "_").replace("sheet", "array")
        return f"{name}={not match[1]}{match[3] or ''}" if name in _BOOLEAN_FLAGS else f"{name}={(match[3] or '')[1:]}"

    return re.sub(r"(?<![\w'/-])--(no-)?([a-z][a-z-]+)( \d)?", translate, message)


def _list_names(name: str, value: str | Sequence[str] | None) -> tuple[str, ...]:
    names = () if value is None else tuple(value) if np.iterable(value) and not isinstance(value, str) else (value,)
    if not all(isinstance(item, str) for item in names):
        raise TypeError(f"{name} must be a string or a list of strings, not {value!r}")
    return names


def get_column_labels(rows: FileRows, options: ReadOptions) -> Labels:
    """Return the names by which the features of `rows` are matched to another table's, if they have such names."""
    if options.strings or not isinstance(rows.values, np.ndarray | StoredRows) or rows.columns is None:
        return None
    labels = list(rows.source_columns or rows.columns)
    if options.coordinates is not None and options.columns and not options.coordinates.find_columns(labels):
        return labels if len(labels) == 1 else None  # `columns` has given the order.
    return labels


def read(
    path: str | os.PathLike[str],
    *,
    id: str | None = None,
    columns: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    metric: Any = "euclidean",
    strings: bool = False,
    packed: bool | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    quotes: bool | None = None,
    total_row: bool | None = None,
    missing: str | Sequence[str] | None = None,
    encoding: str | None = None,
    file_order: Literal["natural", "lexical"] | None = None,
    array: str | None = None,
    transpose: bool | None = None,
    memory: Memory = None,
) -> Any:
    """Read a file, a directory of Parquet files or a glob pattern, as the command line does.

    Parameters
    ----------
    path : str or path-like
    id : str, optional
        The column of row ids.
    columns, exclude : str or list of str, optional
        The columns that are features, and those that are not. By default the numeric ones are.
    metric : str
        The measure that the rows are for. It decides whether they are numbers, bits, strings or a mixed table.
    strings, packed, header, skip_rows, delimiter, decimal, quotes, total_row, missing, encoding, file_order, array, \
transpose, memory
        As the command line's options of the same names.

    Returns
    -------
    rows
        A NumPy array; or rows that stay on disk, for a large file or a data set; or rows of the metric's input type.
        Every call takes them. `rows.ids` is a NumPy array, or None without an id column.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "points.csv"
    >>> _ = path.write_text("name,x,y\\na,0,0\\nb,3,4\\n")
    >>> rows = read(path, id="name")
    >>> rows.shape, rows.ids.tolist()
    ((2, 2), ['a', 'b'])
    """
    measure, memory_budget = find_measure(metric), None if memory is None else parse_memory(memory)
    if not (id is None or isinstance(id, str)):
        raise TypeError(f"id must be a column's name, not {id!r}")
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one ASCII character, not {delimiter!r}")
    for name, value, choices in ("decimal", decimal, (".", ",")), ("file_order", file_order, ("natural", "lexical")):
        if value not in (None, *choices):
            raise ValueError(f"{name} must be {choices[0]!r} or {choices[1]!r}, not {value!r}")
    options = ReadOptions(
        id=id,
        columns=_list_names("columns", columns),
        exclude=_list_names("exclude", exclude),
        strings=strings or measure.input_type is InputType.STRINGS,
        packed=packed,
        header=header,
        skip_rows=validate_integer("skip_rows", skip_rows, 0),
        delimiter=delimiter,
        decimal=decimal,
        quotes=quotes,
        total_row=total_row,
        missing=None if missing is None else tuple(filter(None, _list_names("missing", missing))),
        encoding=encoding,
        file_order=file_order,
        array=array,
        transpose=transpose,
        max_loaded_bytes=min((memory_budget or 1 << 40) // 4, ReadOptions.max_loaded_bytes),
        memory_budget=memory_budget,
        **get_measure_read_options(measure),
    )
    if packed and options.comparison == "numbers":
        raise ValueError(f"packed=True needs metric='hamming' or a measure of sets, not {measure.name}")
    try:
        rows = read_rows(Path(path), options)
    except ValueError as error:
        raise ValueError(_translate_flags(str(error))) from None
    for message in rows.warnings:
        warn(f"{rows.source}: {_translate_flags(message)}")
    ids = None if rows.ids is None else rows.ids.to_numpy(zero_copy_only=False)
    return label_rows(rows.values, ids, get_column_labels(rows, options))
