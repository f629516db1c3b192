"""A directory that stores nested plain values without pickles: a JSON manifest, and a file for each array.

Array files are immutable, and their names start with their checksum. Replacing the manifest is the one step that
changes the state, so a writer that is killed leaves the earlier one. docs/stored-objects.md has the format.
"""

import datetime
import json
import math
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np

from tiledist.formats.checksums import compute_file_checksum
from tiledist.formats.paths import INDEX_MANIFEST
from tiledist.sources.memory_maps import get_mapped_file
from tiledist.sources.stored import StoredRows, is_optional_instance
from tiledist.sources.tensors import to_host_array

_LOCK_FILE = "tiledist.lock"
_DATA_FILE = re.compile(r"data-[0-9a-f]{24}\.(npy|arrow|json)")
_MAX_READ_ATTEMPTS = 5
# NumPy parses an array's header as Python source, and Arrow raises `OSError` for an invalid footer.
_CORRUPTION_ERRORS = (
    *(ValueError, LookupError, TypeError, EOFError, ArithmeticError, OSError),
    *(SyntaxError, TokenError, RecursionError, NotImplementedError),
)

_TEXT_TYPES: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, lambda text: Fraction(*map(int, text.split("/")))),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda value: str(value // datetime.timedelta(microseconds=1)),
        lambda text: datetime.timedelta(microseconds=int(text)),
    ),
}
"""The tag of each type that is stored as text, with its conversions."""


def _sync_directory(directory: Path) -> None:
    with suppress(OSError):  # Windows cannot open a directory.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class _Encoder:
    """Converts values to JSON, and writes their arrays into `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.reused_names: set[str] = set()
        self.new_names: set[str] = set()

    def write_file(self, suffix: str, write: Callable[[BinaryIO], object]) -> str:
        self.new_names.add(name := f"data-{os.urandom(12).hex()}.{suffix}")
        with (self._directory / name).open("xb") as stream:
            write(stream)
            stream.flush()
            os.fsync(stream.fileno())
        final_name = f"data-{compute_file_checksum(self._directory / name)}{os.urandom(4).hex()}.{suffix}"
        self.new_names.add(final_name)
        os.replace(self._directory / name, self._directory / final_name)
        return final_name

    def _store_array(self, array: np.ndarray) -> str:
        path = get_mapped_file(array)
        if path and _DATA_FILE.fullmatch(path.name) and path.exists() and path.parent.samefile(self._directory):
            stored = np.load(path, "r")
            if (stored.shape, stored.strides, stored.dtype) == (array.shape, array.strides, array.dtype):
                self.reused_names.add(path.name)
                return path.name
        return self.write_file("npy", lambda stream: np.save(stream, np.asarray(array, order="C"), allow_pickle=False))

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and not isinstance(value, str | bytes):
            return {"scalar": [value.dtype.str, value.tobytes().hex()]}
        if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, list):
            return list(map(self.encode, value))
        if isinstance(value, tuple):
            return {"tuple": list(map(self.encode, value))}
        if isinstance(value, Mapping):
            return {"dict": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            return {"objects": [value.shape, self.encode(value.ravel().tolist())]}
        if isinstance(value, np.ndarray):
            return {"array": self._store_array(value)}
        if isinstance(value, StoredRows):
            return {"array": self.write_file("npy", lambda stream: _write_stored_rows(stream, value))}
        if is_optional_instance(value, "pyarrow", "ChunkedArray"):
            return {"column": self.write_file("arrow", lambda stream: _write_column(stream, value))}
        if is_optional_instance(value, "pandas", "Series"):
            return self.encode(value.to_dict() if value.index.inferred_type == "string" else value.to_numpy())
        if hasattr(value, "__array__") or isinstance(value, range):
            return self.encode(np.asarray(value))
        for tag, (value_type, format_value, _) in _TEXT_TYPES.items():
            if isinstance(value, value_type):
                return {tag: format_value(value)}
        raise TypeError(f"a value of type {type(value).__name__} cannot be saved; convert it to a number or text")


def _write_stored_rows(stream: BinaryIO, rows: StoredRows) -> None:
    header = {"descr": np.lib.format.dtype_to_descr(rows.dtype), "fortran_order": False, "shape": rows.shape}
    np.lib.format.write_array_header_1_0(stream, header)
    for start, stop in pairwise(rows.get_slab_offsets().tolist()):
        stream.write(np.ascontiguousarray(to_host_array(rows[start:stop]), rows.dtype).data)


def _write_column(stream: BinaryIO, column: Any) -> None:
    import pyarrow as pa

    table = pa.Table.from_arrays([column], names=["values"])
    with pa.ipc.new_file(stream, table.schema) as writer:
        writer.write_table(table)


def _decode(value: Any, directory: Path) -> Any:
    if isinstance(value, list):
        return [_decode(item, directory) for item in value]
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    if tag in ("array", "column"):
        if not _DATA_FILE.fullmatch(content):
            raise ValueError(f"{content!r} is not the name of a data file")
        if not content.startswith(f"data-{compute_file_checksum(directory / content)}"):
            raise ValueError(f"{content} does not match its checksum")
    match tag:
        case "scalar":
            return np.frombuffer(bytes.fromhex(content[1]), content[0])[0]
        case "tuple":
            return tuple(_decode(content, directory))
        case "dict":
            return dict(_decode(content, directory))
        case "objects":
            return np.fromiter(_decode(content[1], directory), object).reshape(content[0])
        case "array":
            return np.asarray(np.load(directory / content, "r", allow_pickle=False))
        case "column":
            import pyarrow as pa

            column = pa.ipc.open_file(pa.memory_map(os.fspath(directory / content))).read_all().column(0)
            column.validate(full=True)
            return column
    return _TEXT_TYPES[tag][2](content)


def validate_target(directory: Path) -> None:
    """Raise `ValueError` unless writing a state to `directory` would lose nothing but an earlier state."""
    if not directory.parent.is_dir():
        raise ValueError(f"{directory}: its directory does not exist; create it first")
    if directory.exists() and not (directory / INDEX_MANIFEST).is_file():
        names = [path.name for path in directory.iterdir()] if directory.is_dir() else [""]
        if not all(name == _LOCK_FILE or _DATA_FILE.fullmatch(name) for name in names):
            raise ValueError(f"{directory} exists and is not a saved index; choose another path")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if needed, and wait until no other writer holds it."""
    validate_target(directory)
    directory.mkdir(exist_ok=True)
    with (directory / _LOCK_FILE).open("ab") as lock_file:
        with suppress(ImportError, OSError):  # Windows and some cluster file systems have no such locks.
            import fcntl

            fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def _compute_manifest_checksum(manifest: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest).encode())


def write_state(directory: Path, format_name: str, version: int, state: Mapping[str, Any]) -> None:
    """Replace the state in a locked `directory`. An array that maps one of its files is not written again."""
    encoder = _Encoder(directory)
    manifest_name = None
    try:
        manifest = {"format": format_name, "version": version, **{key: encoder.encode(state[key]) for key in state}}
        manifest["checksum"] = _compute_manifest_checksum(manifest)
        manifest_name = encoder.write_file("json", lambda stream: stream.write(json.dumps(manifest).encode()))
        _sync_directory(directory)
        os.replace(directory / manifest_name, directory / INDEX_MANIFEST)
    except BaseException:
        # An interrupt can arrive just after the manifest was replaced.
        if manifest_name is None or (directory / manifest_name).exists():
            for name in encoder.new_names:
                (directory / name).unlink(missing_ok=True)
        raise
    _sync_directory(directory)
    for path in directory.iterdir():
        if _DATA_FILE.fullmatch(path.name) and path.name not in encoder.new_names | encoder.reused_names:
            with suppress(OSError):  # On Windows a mapped file stays until a later write.
                path.unlink()


def read_state(directory: Path, format_name: str, max_version: int) -> dict[str, Any]:
    """Return the state in `directory`, with its arrays memory-mapped and read-only."""
    if not (directory / INDEX_MANIFEST).is_file():
        directory.stat()
        raise ValueError(f"{directory} is not a saved index: it has no {INDEX_MANIFEST}")
    for _ in range(_MAX_READ_ATTEMPTS):
        text = (directory / INDEX_MANIFEST).read_bytes()
        try:
            manifest = json.loads(text)
            if manifest["format"] != format_name:
                raise ValueError(f"its format is {manifest['format']!r}")
            if (version := manifest["version"]) <= max_version:
                if manifest.pop("checksum") != _compute_manifest_checksum(manifest):
                    raise ValueError(f"{INDEX_MANIFEST} does not match its checksum")
                return {key: _decode(value, directory) for key, value in manifest.items()}
        except _CORRUPTION_ERRORS as error:
            if (directory / INDEX_MANIFEST).read_bytes() != text:  # A writer has removed the files of that manifest.
                continue
            raise ValueError(f"{directory} is damaged or incomplete ({error})") from error
        raise ValueError(
            f"{directory} has format version {version}, but this tiledist reads up to {max_version}; upgrade it"
        )
    raise RuntimeError(f"{directory} was replaced {_MAX_READ_ATTEMPTS} times while it was read; try again")
