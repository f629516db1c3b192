"""Convert a sheet of an Excel workbook to CSV, so that the rules for delimited text apply to it."""

import csv
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any

from tiledist.runtime.extras import import_extra
from tiledist.sources.limits import WORKBOOK_LIMIT
from tiledist.tables.names import ColumnNames, format_names

_CORRUPTION_ERRORS = zipfile.BadZipFile, zlib.error, KeyError, IndexError, SyntaxError, TypeError, EOFError
_ZERO_PADDED_FORMAT = re.compile("00+")
_MAX_SHEET_ROWS = 1 << 20
_CELL_BYTES = 8


def _format_cell(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int) and _ZERO_PADDED_FORMAT.fullmatch(
        cell.number_format or ""
    ):  # A postcode, shown as 01234.
        return f"{value:0{len(cell.number_format)}d}"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return "" if value is None else str(value)


def _iter_rows(sheet: Any, file_size: int) -> Iterator[tuple[Any, ...]]:
    """Yield the cells of each row. openpyxl fills in absent rows and cells, and repeats shared strings."""
    byte_count = 0
    for row_index, cells in enumerate(sheet.iter_rows()):
        if row_index >= _MAX_SHEET_ROWS:
            raise ValueError(f"has a cell below row {_MAX_SHEET_ROWS:,}, the limit of a sheet")
        byte_count += _CELL_BYTES * len(cells) + sum(len(cell.value) for cell in cells if type(cell.value) is str)
        WORKBOOK_LIMIT.enforce(byte_count, file_size)
        yield cells


def _is_in_use(sheet: Any, file_size: int) -> bool:
    return sheet.sheet_state == "visible" and any(cell.value for row in _iter_rows(sheet, file_size) for cell in row)


def _select_sheet(workbook: Any, name: str | None, file_size: int) -> Any:
    sheets = workbook.worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # Many programs write wrong dimensions, which would truncate the rows.
    if name is not None:
        if (position := ColumnNames([sheet.title for sheet in sheets]).find_position(name)) is not None:
            return sheets[position]
    else:
        sheets = [sheet for sheet in sheets if _is_in_use(sheet, file_size)]
        if len(sheets) == 1:
            return sheets[0]
    if not sheets:
        raise ValueError("is empty")
    problem = "has several sheets" if name is None else f"has no sheet {name!r}"
    raise ValueError(f"{problem}; choose one of {format_names([sheet.title for sheet in sheets])} with --sheet")


def _find_formulas(sheet: Any, coordinates: set[tuple[int, int]]) -> dict[int, str]:
    """Return the name of the first formula cell among `coordinates` in each column, by the column's index."""
    sheet.reset_dimensions()
    formulas: dict[int, str] = {}
    for cells in sheet.iter_rows():
        for cell in cells:
            if cell.data_type == "f" and (cell.row, cell.column) in coordinates:
                formulas.setdefault(cell.column - 1, cell.coordinate)
    return formulas


def convert_sheet_to_csv(path: Path, name: str | None) -> tuple[bytes, dict[int, str]]:
    """Return the named sheet, or else the only one in use, and the errors of its unreadable columns by position.

    A formula gives the value that was saved with it. A column is unreadable if a formula in it has none.
    """
    openpyxl = import_extra("openpyxl", "excel", "reading .xlsx")
    rows, column_count, formulas, file_size = [], 0, {}, path.stat().st_size
    try:
        with path.open("rb") as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles and other features that it ignores.
            with zipfile.ZipFile(stream) as archive:
                WORKBOOK_LIMIT.enforce(sum(member.file_size for member in archive.infolist()), file_size)
            sheet = _select_sheet(openpyxl.load_workbook(stream, read_only=True, data_only=True), name, file_size)
            empty_cells: set[tuple[int, int]] = set()
            for cells in _iter_rows(sheet, file_size):
                row = list(map(_format_cell, cells))
                # A formula that gives an empty string has the type "str", and a cell that is absent has no `row`.
                stored = (cell for cell in cells if cell.value is None and hasattr(cell, "row"))
                empty_cells.update((cell.row, cell.column) for cell in stored if cell.data_type == "n")
                while row and not row[-1]:
                    row.pop()
                rows.append(row)
                column_count = max(column_count, len(row))
                WORKBOOK_LIMIT.enforce(_CELL_BYTES * column_count * len(rows), file_size)
            if empty_cells:
                formulas = _find_formulas(openpyxl.load_workbook(stream, read_only=True)[sheet.title], empty_cells)
    except _CORRUPTION_ERRORS as error:
        raise ValueError(f"is truncated, corrupt, password-protected, or not .xlsx ({error})") from error
    first_column = min((next(index for index, cell in enumerate(row) if cell) for row in rows if row), default=0)
    first_column, column_count = min([first_column, *formulas]), max([column_count, *(index + 1 for index in formulas)])
    text = io.StringIO()
    while rows and not rows[-1]:
        rows.pop()
    csv.writer(text).writerows((row + [""] * (column_count - len(row)))[first_column:] for row in rows)
    errors = {
        index - first_column: f"has a formula without a saved value in {cell}; recalculate and save the workbook in a "
        "spreadsheet program, or pass the column to --exclude"
        for index, cell in formulas.items()
    }
    return text.getvalue().encode(), errors
