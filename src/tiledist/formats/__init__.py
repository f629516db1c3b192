"""File input and output: readers return `FileRows`, and writers take a `Result`."""

from tiledist.formats.output.destination import Destination
from tiledist.formats.output.results import Result, build_matrix_result, build_neighbor_result, build_table_result
from tiledist.formats.reading import read_file_pair, read_rows
from tiledist.formats.rows import FileRows, ReadOptions

__all__ = [
    "Destination",
    "FileRows",
    "ReadOptions",
    "Result",
    "build_matrix_result",
    "build_neighbor_result",
    "build_table_result",
    "read_file_pair",
    "read_rows",
]
