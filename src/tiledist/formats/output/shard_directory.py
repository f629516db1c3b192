"""An output directory with a copy of some rows of each input file, under the file's own relative path."""

import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tiledist.formats.output import parquet_copy
from tiledist.formats.output.copying import prepare_copy
from tiledist.formats.output.destination import Destination
from tiledist.formats.output.output_file import OutputFile
from tiledist.formats.output.temporary_files import remove_leftovers
from tiledist.formats.paths import expand_pattern, is_parquet_file
from tiledist.formats.roles.files import FileSet
from tiledist.formats.rows import FileRows
from tiledist.runtime.checkpoints import PartitionStore, compute_digest
from tiledist.runtime.locks import remove_path, try_lock
from tiledist.tables.parquet_table import open_parquet_file
from tiledist.tables.source_table import ConcatenatedTable

type _ShardWriter = Callable[[np.ndarray, Path], object]
"""Writes the rows of one input file that a mask selects to a path, atomically."""


def _write_parquet_shard(source: Path, mask: np.ndarray, path: Path) -> None:
    with OutputFile(path, removes_leftovers=False).open_stream() as stream:
        parquet_copy.copy_rows(os.path.abspath(source), mask, stream)


def _write_table_shard(rows: FileRows, mask: np.ndarray, path: Path) -> None:
    destination = Destination(path, result_kinds=["table", "copy"], removes_leftovers=False)
    destination.write(prepare_copy(rows, destination)(mask))


def _compute_file_checksum(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return np.array(hashlib.file_digest(file, "sha256").hexdigest())


def _is_intact(path: Path, record: dict[str, np.ndarray] | None) -> bool:
    with suppress(OSError):
        return record is not None and bool(record["checksum"] == _compute_file_checksum(path))
    return False


class ShardDirectory(Destination):
    """A `Destination` that is built in a hidden directory beside it, where a later run finds the finished shards."""

    def __init__(self, path: str | Path, files: FileSet, inputs: Iterable[Path]) -> None:
        self.path, self._target, self._files = Path(path), Path(os.path.realpath(path)), files
        self._staging_root = self._target.with_name(f".{self._target.name}.parts")
        self._names = [Path(os.path.relpath(source, files.base_directory)) for source in files.paths]
        self._shards: list[tuple[int, _ShardWriter]] = []
        self._job_directory: Path | None = None
        if not all(
            source.is_file() and ".." not in name.parts for source, name in zip(files.paths, self._names, strict=True)
        ):
            raise ValueError(f"{self.path}: a directory needs input files to name its own after; give --kept a file")
        if not self._target.parent.is_dir():
            raise ValueError(f"{self.path}: its directory does not exist; create it first")
        for source in (Path(os.path.realpath(item)) for pattern in inputs for item in expand_pattern(pattern)):
            if source.is_relative_to(self._target) or self._target.is_relative_to(source):
                raise ValueError(f"{self.path} and the input {source} lie one within the other; choose another output")
        remove_leftovers(self._target)
        self._require_replaceable()
        with self._create_temporary_file():
            pass

    def _require_replaceable(self) -> None:
        """Raise an error if replacing the directory would remove a file without writing one of the same name."""
        if self._target.exists() and not self._target.is_dir():
            raise ValueError(f"{self.path} exists and is not a directory; choose another output")
        if Path.cwd().is_relative_to(self._target):
            raise ValueError(f"{self.path} holds the working directory; choose another output")
        names = set(self._names)
        for path in self._target.rglob("*"):
            if (path.is_symlink() or not path.is_dir()) and path.relative_to(self._target) not in names:
                raise ValueError(
                    f"{self.path} holds {path.relative_to(self._target)}, which is not one of the input's files and "
                    "would be lost; choose another directory"
                )

    def prepare(self, rows: FileRows) -> None:
        """Check that every file of `rows` can be copied in its own format."""
        table, paths = rows.require_table("--kept"), self._files.paths
        if is_parquet_file(paths[0]):
            for path in paths:
                parquet_copy.require_readable(os.path.abspath(path), [table.names.names[i] for i in rows.positions])
            row_counts = [open_parquet_file(os.path.abspath(path)).metadata.num_rows for path in paths]
            self._shards = [
                (count, partial(_write_parquet_shard, path)) for count, path in zip(row_counts, paths, strict=True)
            ]
        else:
            parts = table.parts if isinstance(table, ConcatenatedTable) else [table]
            self._shards = [(part.row_count, partial(_write_table_shard, replace(rows, table=part))) for part in parts]
            for path, part in zip(paths, parts, strict=False):
                probe_path = self._target.with_name(f".tiledist-{path.name}")
                probe = Destination(probe_path, result_kinds=["table", "copy"], removes_leftovers=False)
                prepare_copy(replace(rows, table=part), probe)
        if len(self._shards) != len(paths) or sum(count for count, _ in self._shards) != len(rows.values):
            raise ValueError("changed while it was read; run the command again")

    def write_shards(self, mask: np.ndarray, identity: object) -> int:
        """Write the rows that `mask` selects, and return how many shards an earlier run of `identity` had written."""
        job_directory = self._staging_root / f"kept-{compute_digest(np.packbits(mask), identity)}"
        self._staging_root.mkdir(mode=0o700, exist_ok=True)
        with ExitStack() as cleanup:
            if try_lock(job_directory.with_suffix(".lock"), cleanup) is False:
                raise RuntimeError(f"the same job is running already, with its parts in {self._staging_root}")
            self._job_directory = job_directory
            directory, checksums = job_directory / "files", PartitionStore(job_directory)
            expected_paths = {directory / name for name in self._names}
            for path in [path for path in directory.rglob("*") if not path.is_dir() and path not in expected_paths]:
                remove_path(path)  # A killed run has left it.
            row_start = resumed_count = 0
            for index, (name, (row_count, write_shard)) in enumerate(zip(self._names, self._shards, strict=True)):
                (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
                record_name = f"checksum-{compute_digest(index, str(name))}"
                if _is_intact(path, checksums.load(record_name)):
                    resumed_count += 1
                else:
                    write_shard(mask[row_start : row_start + row_count], path)
                    checksums.save(record_name, {"checksum": _compute_file_checksum(path)})
                row_start += row_count
            self._require_replaceable()
            self._publish(directory)
            if self.is_deferred:
                self._staging_cleanup = cleanup.pop_all()
        return resumed_count

    def discard_staging(self) -> None:
        """Remove the shards of this run and of killed ones, once the output is published."""
        for path in list(self._staging_root.glob("kept-" + "[0-9a-f]" * 24)):
            with ExitStack() as cleanup:
                is_locked = try_lock(lock_path := path.with_suffix(".lock"), cleanup)
                # Without locks, only this run's directory is known to be unused.
                if is_locked or (is_locked is None and path == self._job_directory):
                    remove_path(path)
                    remove_path(lock_path)
        with suppress(OSError):
            self._staging_root.rmdir()
