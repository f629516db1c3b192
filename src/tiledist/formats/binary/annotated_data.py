"""AnnData's .h5ad files: `X`, a layer or an entry of `obsm`, with the names of the observations and variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from scipy import sparse

from tiledist.formats.binary.npy import build_array_rows
from tiledist.formats.binary.sparse import convert_to_csr, wrap_csr
from tiledist.formats.binary.stores import enforce_store_limits, open_array_values
from tiledist.formats.roles.selection import select_columns
from tiledist.formats.rows import FileRows, NoRowsError, ReadOptions
from tiledist.runtime.extras import import_extra
from tiledist.sources.limits import LimitError
from tiledist.sources.stored import is_store
from tiledist.tables.arrow_arrays import strings_to_arrow
from tiledist.tables.names import ColumnNames, format_names

_SPARSE_CLASSES = {"csr_matrix": sparse.csr_array, "csc_matrix": sparse.csc_array}


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except LimitError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise ValueError(f"is corrupt, or is not an .h5ad file of AnnData 0.7 or later ({error})") from error


def _choose_matrix(file: Any, requested: str | None) -> str:
    """Return the path of the matrix `requested`, which may omit "layers/" or "obsm/". The default is X."""
    paths = ["X", "raw/X", *(f"{group}/{name}" for group in ("layers", "obsm") for name in file.get(group, ()))]
    nodes = {path: node for path in paths if (node := file.get(path)) is not None}
    paths = [
        path for path, node in nodes.items() if is_store(node) or node.attrs.get("encoding-type") in _SPARSE_CLASSES
    ]
    name = (requested or "X").strip("/")
    matches = [name] if name in paths else [path for path in paths if path in (f"layers/{name}", f"obsm/{name}")]
    if len(matches) != 1:
        advice = f"; choose one of {format_names(matches or paths)} with --array" if paths else ""
        raise ValueError(f"has {'several matrices named' if matches else 'no matrix'} {name!r}{advice}")
    return matches[0]


def _read_texts(node: Any, path: Path) -> list[str]:
    """Return a column of `obs` or `var` as text. A missing value is an empty string."""
    if is_store(node):
        enforce_store_limits(node, path)
        return node.asstr("utf-8")[:].tolist() if node.dtype.kind in "OS" else list(map(str, node[:].tolist()))
    if "codes" in node:
        categories = [*_read_texts(node["categories"], path), ""]  # The code of a missing value is -1.
        return [categories[code] for code in enforce_store_limits(node["codes"], path)[:].tolist()]
    texts, mask = _read_texts(node["values"], path), enforce_store_limits(node["mask"], path)[:].tolist()
    return ["" if is_missing else text for text, is_missing in zip(texts, mask, strict=True)]


def _read_ids(frame: Any, path: Path, options: ReadOptions) -> tuple[str, list[str]]:
    """Return the name and the values of the column of `frame` that --id names, or else of its index."""
    with _translate_errors():
        name, names = frame.attrs["_index"], ColumnNames(list(frame))
    if options.id is not None:
        if (position := names.find_by_name(options.id)) is not None:
            name = names.names[position]
        elif not (options.is_shared or options.reference):
            raise names.build_unknown_error(options.id, f"in {frame.name.strip('/')} for --id")
    with _translate_errors():
        return name, _read_texts(frame[name], path)


def _read_matrix(node: Any, path: Path, options: ReadOptions) -> Any:
    """Return a CSR matrix or dense rows, transposed under --transpose."""
    if is_store(node):
        values = open_array_values(node, path)
        return build_array_rows(path, values, ReadOptions(transpose=options.transpose), []).values
    with _translate_errors():
        parts = tuple(enforce_store_limits(node[part], path)[:] for part in ("data", "indices", "indptr"))
        matrix = _SPARSE_CLASSES[node.attrs["encoding-type"]](parts, tuple(node.attrs["shape"]))
        return convert_to_csr(matrix, path.stat().st_size, options)


def _select_features(names: ColumnNames, options: ReadOptions) -> list[int]:
    reference = options.reference
    if reference is not None and reference.source_columns == tuple(names.names):  # Gene symbols may repeat.
        return list(range(len(names.names)))
    selection = select_columns(names, replace(options, id=None, transpose=False, key_columns=(), coordinates=None))
    return selection.features or [
        position for position in range(len(names.names)) if position not in selection.excluded
    ]


def read(path: Path, options: ReadOptions) -> FileRows:
    """Read a row for each observation. A dense matrix stays on disk."""
    file = import_extra("h5py", "hdf5", "reading .h5ad").File(path.resolve(), "r")
    name = _choose_matrix(file, options.array_name)
    has_variables = not name.startswith("obsm/")
    if options.transpose and not has_variables:
        raise ValueError(f"--transpose compares the variables, which {name} does not have")
    with _translate_errors():
        frames = [file["obs"], file["raw/var" if name == "raw/X" else "var"]][:: -1 if options.transpose else 1]
        labels = _read_texts(frames[1][frames[1].attrs["_index"]], path) if has_variables else None
    id_column, ids = _read_ids(frames[0], path, options)
    if not ids:
        raise NoRowsError("has no rows")
    values = _read_matrix(file[name], path, options)
    row_count, feature_count = values.shape
    if row_count != len(ids) or (labels is not None and feature_count != len(labels)):
        raise ValueError(f"is corrupt: {name} has the shape {values.shape}, which does not match obs and var")
    names = ColumnNames.from_column_count(feature_count) if labels is None else ColumnNames(labels)
    if (features := _select_features(names, options)) != list(range(feature_count)):
        values = values[:, features]
    columns = None if labels is None else tuple(labels[position] for position in features)
    return FileRows(
        str(path),
        wrap_csr(values, options) if sparse.issparse(values) else values,
        strings_to_arrow(ids),
        None if id_column == "_index" else id_column,
        columns,
        source_columns=columns or (),
        notes=(f"{row_count:,} rows, {len(features):,} features, of {name}",),
    )
