"""Read one file, or two whose rows will be compared."""

from dataclasses import replace
from pathlib import Path

from tiledist.formats.binary.fingerprints import require_same_fingerprint_type, resolve_packed_bits
from tiledist.formats.errors import prefix_errors
from tiledist.formats.paths import INDEX_MANIFEST, is_pattern, require_existing
from tiledist.formats.registry import FORMATS, find_reader_name, import_format
from tiledist.formats.rows import STANDARD_STREAM, FileRows, NoRowsError, ReadOptions, format_source_name
from tiledist.formats.table.transposed import align_features
from tiledist.sources.urls import get_url, resolve_file_url

_DEFAULTS = ReadOptions()
_TABLE_READERS = "text.delimited", "arrow.parquet", "arrow.records", "multiple_files"


def read_rows(path: str | Path, options: ReadOptions = _DEFAULTS) -> FileRows:
    """Read the numeric rows of a file, in the format that its suffix names.

    Parameters
    ----------
    path : str or Path
        The file, or ``-`` for delimited text on standard input.
    options : ReadOptions

    Returns
    -------
    FileRows

    Raises
    ------
    ValueError
        If the file is corrupt or ambiguous. The message starts with the file's name.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "points.csv"
    >>> _ = path.write_text("name;x;y\\n007;1,5;\\n")
    >>> rows = read_rows(path, ReadOptions(id="name", columns=("x", "y")))
    >>> rows.values, rows.ids.to_pylist()
    (array([[1.5, nan]]), ['007'])
    """
    path = resolve_file_url(Path(path))
    with prefix_errors(path):
        try:
            rows = _dispatch_reader(path, options)
        except NoRowsError as error:
            if not options.allows_no_rows:
                raise
            from tiledist.formats.table.empty import build_empty_rows

            return build_empty_rows(format_source_name(path), error.column_names, options)
        if url := get_url(path):
            rows = replace(rows, source=url)
        if options.comparison != "numbers" and not options.strings:
            rows = resolve_packed_bits(rows, options)
    reference = options.reference
    if reference is not None:
        require_same_fingerprint_type(reference, rows)
    if reference is not None and rows.transposed:
        rows = align_features(rows, reference)
    if reference is not None and rows.values.shape[1] != reference.values.shape[1]:
        raise ValueError(
            f"{reference.source} has {reference.values.shape[1]} features and {rows.source} has "
            f"{rows.values.shape[1]}; they must have the same (--columns chooses them)"
        )
    return rows


def _dispatch_reader(path: Path, options: ReadOptions) -> FileRows:
    if path != STANDARD_STREAM and not is_pattern(path):
        require_existing(path)
    if (path / INDEX_MANIFEST).is_file():
        raise ValueError("is a saved index, which serves only as the FILE of knn and radius, or as --against")
    reader = find_reader_name(path)
    if get_url(path) and reader != "arrow.parquet" and path.suffix.lower() != ".zarr":
        raise ValueError("only Parquet and Zarr are read from a URL; download the file first")
    if options.strings and reader not in (*_TABLE_READERS, "binary.npy"):
        raise ValueError("strings are read from .txt (one a line), from tables such as .csv and .parquet, and .npy")
    if options.transpose and (options.mixed_types or options.strings or reader == "text.fps"):
        raise ValueError("--transpose is for tables of numbers")
    is_paired = options.is_shared or options.reference is not None
    if options.missing and reader not in _TABLE_READERS and not (options.strings or is_paired):
        raise ValueError("--missing is for tables; in an array, a missing value is NaN")
    if reader is None:
        known = ", ".join(suffix for suffix, entry in FORMATS.items() if suffix and entry.reader)
        raise ValueError(f"this file format cannot be read; use one of {known} (text may end in .gz, .bz2 or .zst)")
    if reader == "multiple_files":
        from tiledist.formats.multiple_files import read_files

        return read_files(path, options, read_rows)
    return import_format(reader).read(path, options)


def read_file_pair(
    first: str | Path | FileRows,
    second: str | Path,
    options: ReadOptions = _DEFAULTS,
    *,
    second_id: str | None = None,
    second_columns: tuple[str, ...] = (),
    second_keys: tuple[str, ...] = (),
) -> tuple[FileRows, FileRows]:
    """Read two files with the same features in the same order.

    The features are those of the first file. They are found in the second by name, or by position if either file has
    no column names. `second_id`, `second_columns` and `second_keys` are for a second file that names them otherwise.

    Examples
    --------
    >>> directory = getfixture("tmp_path")
    >>> _ = (directory / "a.csv").write_text("x,y\\n1,2\\n"), (directory / "b.csv").write_text("Y,X\\n4,3\\n")
    >>> read_file_pair(directory / "a.csv", directory / "b.csv")[1].values
    array([[3., 4.]])
    """
    if not isinstance(first, FileRows) and Path(first) == Path(second) == STANDARD_STREAM:
        raise ValueError("standard input can be only one of the two inputs")
    left = first if isinstance(first, FileRows) else read_rows(first, replace(options, is_shared=True))
    if second_columns:
        options = replace(options, columns=second_columns, exclude=())
    options = replace(options, key_columns=second_keys or options.key_columns, allows_no_rows=True)
    reference = replace(left, source_columns=(), columns=None) if second_columns else left
    # Column options that did not apply to the first file must apply to the second.
    right = read_rows(
        second,
        replace(options, id=second_id or options.id, reference=reference, is_shared=bool(reference.source_columns)),
    )
    for rows, id_column in ((left, options.id), (right, second_id)) if second_id else ():
        if id_column is not None and not rows.has_id_column:
            raise ValueError(f"{rows.source} has no id column {id_column!r}")
    if options.id is not None and not (left.has_id_column or right.has_id_column):
        raise ValueError(f"neither {left.source} nor {right.source} has the --id column {options.id!r}")
    return left, right
