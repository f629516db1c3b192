"""The finished partitions of a job, stored on disk. docs/scale.md describes the format."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .locks import remove_path, try_lock

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_METADATA_FIELDS = "folder", "values", "layout", "checksum"
"""The fields of a manifest that are not a part of the job's identity."""
_STAMP = "stamp"

Arrays = dict[str, np.ndarray]


def get_checkpoint_directory(output: Path) -> Path:
    """Return the directory in which the jobs that write `output` store their partitions."""
    return Path(f"{os.path.realpath(output)}.parts")


def compute_digest(*values: Any) -> str:
    """Return a short name that depends on every bit of some arrays and JSON values."""
    hasher = hashlib.sha256()
    for value in values:
        hasher.update(value.tobytes() if isinstance(value, np.ndarray) else json.dumps(value, sort_keys=True).encode())
    return hasher.hexdigest()[:24]


def list_job_directories(root: Path) -> list[Path]:
    """Return the directories of all jobs for one output, whatever their inputs and options."""
    return sorted(root.glob("job-" + "[0-9a-f]" * 24))


def _get_identity_fields(manifest: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in manifest.items() if name not in _METADATA_FIELDS}


def _is_valid_layout(layout: Any) -> bool:
    if layout == {}:  # That of c-means.
        return True
    rows, columns, is_triangular = layout
    return isinstance(is_triangular, bool) and all(
        len(bounds) > 1 and bounds[0] == 0 and {*map(type, bounds)} == {int} and bounds == sorted(bounds)
        for bounds in (rows, columns)
    )


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """Return the manifest of a job's directory, or None if it is missing or damaged.

    The directory's name is the checksum of the identity. Version 0.1.0 stored none for the other fields.
    """
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        manifest = json.loads((directory / MANIFEST).read_bytes())
        checksum = compute_digest({name: value for name, value in manifest.items() if name != "checksum"})
        if (
            directory.name == f"job-{compute_digest(_get_identity_fields(manifest))}"
            and manifest.get("checksum", checksum) == checksum
            and _is_valid_layout(manifest["layout"])
        ):
            return manifest
    return None


class PartitionStore:
    """Named sets of arrays in a directory, each written atomically. Workers get a copy of this object.

    A set is stamped with a digest of its name, its arrays' names, the directory's name and the layout in `manifest`,
    so that it is never read in another context. `role` names the temporary files.
    """

    def __init__(
        self,
        directory: Path,
        manifest: Mapping[str, Any] | None = None,
        role: str = "job",
        *,
        is_read_only: bool = False,
    ) -> None:
        self.directory, self.is_read_only, self._role = directory, is_read_only, role
        self._context_digest = compute_digest(directory.name, manifest and manifest["layout"])
        self._accepts_unstamped = manifest is not None and "checksum" not in manifest  # The job is from 0.1.0.

    def list_names(self) -> set[str]:
        return {path.stem for path in self.directory.glob("*.npz")}

    def generate_temporary_path(self) -> Path:
        """Return an unused path, which the next process in this role removes."""
        return self.directory / f"{self._role}.{os.urandom(6).hex()}.tmp"

    @contextmanager
    def open_for_writing(self, name: str, publish: Callable[[Path, Path], object] = os.replace) -> Iterator[BinaryIO]:
        """Yield a temporary file, which is synced and then published as `name`."""
        temporary_path = self.generate_temporary_path()
        try:
            with temporary_path.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            publish(temporary_path, self.directory / name)
        except OSError as error:
            raise OSError(f"{self.directory.parent}: a part cannot be written: {error.strerror or error}") from error
        finally:
            temporary_path.unlink(missing_ok=True)

    def _compute_stamp(self, name: str, arrays: Mapping[str, Any]) -> bytes:
        return compute_digest(self._context_digest, name, sorted(arrays)).encode()

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        stamped: dict[str, Any] = {**arrays, _STAMP: self._compute_stamp(name, arrays)}
        with self.open_for_writing(f"{name}.npz") as stream:
            np.savez(stream, **stamped)

    def load(self, name: str) -> Arrays | None:
        """Return a partition, or None if it is missing, unreadable, or fails its checksums or its stamp."""
        try:
            with (self.directory / f"{name}.npz").open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
                # NumPy reads as many bytes as an array's header states, so it may stop before the CRC is checked.
                if archive.zip is None or archive.zip.testzip() is not None:
                    return None
                arrays = dict(archive)
                if _STAMP in arrays:
                    return arrays if arrays.pop(_STAMP).item() == self._compute_stamp(name, arrays) else None
                return arrays if self._accepts_unstamped and _lists_all_members(stream, len(arrays)) else None
        except MemoryError:
            raise
        except Exception:  # The ZIP reader has many errors for damaged headers, such as NotImplementedError.
            return None

    def load_or_compute(self, name: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return a stored partition, or else compute and save it."""
        if (arrays := self.load(name)) is None:
            if self.is_read_only:
                raise ValueError(
                    f"{self.directory / name}.npz is damaged; run the shards again, and they will redo only that"
                )
            self.save(name, arrays := compute())
        return arrays

    def remove(self, name: str) -> None:
        remove_path(self.directory / f"{name}.npz")


def _lists_all_members(stream: BinaryIO, member_count: int) -> bool:
    """Return whether a ZIP file's last record states `member_count`. A damaged directory can hide members."""
    stream.seek(-12, os.SEEK_END)
    return int.from_bytes(stream.read(2), "little") == member_count


def _publish_first(temporary_path: Path, path: Path) -> None:
    """Publish a manifest unless there is one. Shards start together, and a link, unlike a rename, lets only one win."""
    try:
        os.link(temporary_path, path)
    except OSError:  # Another shard was first, the manifest is damaged, or the file system has no links.
        if read_manifest(path.parent) is None:
            os.replace(temporary_path, path)


class Checkpoint:
    """One job's subdirectory beside its output. Nothing is written unless the job has several partitions.

    `identity` holds all that decides the result, and names the subdirectory, so that jobs never share partitions.
    `metadata` goes into the manifest too. `report` tells the user of a resume. A merge passes the shards'
    `device_type`, as it computes nothing and need not have that device.
    """

    def __init__(
        self,
        output: Path,
        identity: dict[str, Any],
        metadata: dict[str, Any],
        report: Callable[[str], object],
        device_type: str | None = None,
    ) -> None:
        self.root, self.identity, self.metadata, self.report = (
            get_checkpoint_directory(output),
            identity,
            metadata,
            report,
        )
        self.store: PartitionStore | None = None
        self.merged_device_type = device_type
        self._lock_files = ExitStack()
        self._manifest: dict[str, Any] = {}
        self._removed_directories: list[Path] = []

    def set_method(self, method: str) -> None:
        """Add a method of `duplicates` to the identity. A job without one holds the links of method="chain"."""
        self.identity = {**self.identity, "method": method}

    def _get_identity(self, device_type: str) -> dict[str, Any]:
        return {
            "format": FORMAT_VERSION,
            **self.identity,
            "backend": self.merged_device_type or device_type.partition(":")[0],
        }

    def get_directory(self, device_type: str) -> Path:
        return self.root / f"job-{compute_digest(self._get_identity(device_type))}"

    def read_layout(self, device_type: str) -> Any:
        """Return the layout that an earlier run or another shard has stored, if any."""
        return (read_manifest(self.get_directory(device_type)) or {}).get("layout")

    def count_partitions(self, device_type: str) -> int:
        """Return the number of partitions that are stored already."""
        return sum(name.startswith("part") for name in PartitionStore(self.get_directory(device_type)).list_names())

    def open(self, device_type: str, layout: Any, role: str) -> Any:
        """Start or resume the job, as the only process in this `role`. Return the layout that applies to it."""
        directory, is_merge = self.get_directory(device_type), self.merged_device_type is not None
        if is_merge and read_manifest(directory) is None:
            raise ValueError(
                f"the shards in {self.root} ran with another formula or other options than this merge has; "
                "pass the --metric that they had, or run them again"
            )
        if not directory.exists() and list_job_directories(self.root):
            self.report(
                f"{self.root} has parts made with other inputs, options, back end or version; they are not used, "
                "and stay until their job finishes or you remove them"
            )
        self.root.mkdir(mode=0o700, exist_ok=True)  # The output may be private, and then its partitions are too.
        directory.mkdir(exist_ok=True)
        if try_lock(directory / f"{role}.lock", self._lock_files) is False:
            raise RuntimeError(f"the same job is running already, with its parts in {self.root}")
        self.store = PartitionStore(directory, role=role)
        # No other process has this role, so these are what a killed one left.
        for path in directory.glob("*.tmp" if role == "job" else f"{role}.*.tmp"):
            remove_path(path)
        unverified_names: set[str] = set()
        if (manifest := read_manifest(directory)) is None:
            unverified_names = self.store.list_names()
            manifest = {**self._get_identity(device_type), **self.metadata, "layout": layout}
            manifest["checksum"] = compute_digest(manifest)
            with self.store.open_for_writing(MANIFEST, _publish_first) as stream:
                stream.write(json.dumps(manifest).encode())
            manifest = read_manifest(directory) or manifest
        self.store = PartitionStore(directory, manifest, role, is_read_only=is_merge)
        self._manifest = manifest
        for name in unverified_names:  # Their manifest was lost, and may have had another layout.
            if self.store.load(name) is None:
                self.store.remove(name)
        return manifest["layout"]

    def close(self) -> None:
        """Release the lock. A job that has nothing to resume leaves no files."""
        with self._release_locks_afterwards():
            if self.store is not None and not self.store.list_names() and self.identity.get("shards") is None:
                self._remove_directory(self.store.directory)

    def discard(self) -> None:
        """Remove this job's partitions, and those of its unsharded runs on earlier versions of the inputs."""
        with self._release_locks_afterwards():
            if self.store is None:
                return
            self._remove_directory(self.store.directory)
            self.store = None  # Another run may create the directory again.
            for directory in list_job_directories(self.root):
                if self._supersedes(read_manifest(directory)) and try_lock(directory / "job.lock", self._lock_files):
                    self._remove_directory(directory)

    def _supersedes(self, manifest: dict[str, Any] | None) -> bool:
        """Return whether `manifest` is of an unsharded job that differs from this one only in input signatures."""
        if manifest is None or manifest.get("shards") is not None:
            return False
        own_digest, other_digest = (
            compute_digest(_get_identity_fields(fields) | {"inputs": sorted(fields.get("inputs", ()))})
            for fields in (self._manifest, manifest)
        )
        return own_digest == other_digest

    def _remove_directory(self, directory: Path) -> None:
        for path in directory.glob("*.npz"):  # Before the manifest, so that a kill here leaves a valid job.
            remove_path(path)
        shutil.rmtree(directory, ignore_errors=True)
        self._removed_directories.append(directory)

    @contextmanager
    def _release_locks_afterwards(self) -> Iterator[None]:
        with self._lock_files:
            yield
        for directory in [*self._removed_directories, self.root] if self._removed_directories else ():
            with suppress(OSError):  # On NFS, a directory is empty only once its removed lock file is closed.
                directory.rmdir()
        self._removed_directories = []
