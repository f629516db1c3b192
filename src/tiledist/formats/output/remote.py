"""An output at an fsspec URL. The result is written to a private local directory, and uploaded when it is complete."""

import os
import shutil
import weakref
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tiledist.formats.output.destination import Destination
from tiledist.formats.paths import expand_pattern, is_directory
from tiledist.formats.registry import ResultKind, import_format
from tiledist.sources.urls import get_url, open_filesystem, resolve_file_url

_ZARR_METADATA = "zarr.json", ".zarray"


def _get_canonical_path(path: Path) -> Path:
    filesystem, location = open_filesystem(path)
    return Path(filesystem.unstrip_protocol(location))


def _list_store_files(directory: Path) -> list[str]:
    """Return the files of a Zarr array with its metadata last, so that a partial copy does not open."""
    names = [path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()]
    return sorted(names, key=_ZARR_METADATA.__contains__)


def _upload_file(filesystem: Any, path: Path, location: str) -> None:
    filesystem.makedirs(location.rpartition("/")[0], exist_ok=True)
    filesystem.put_file(os.fspath(path), location)


class RemoteDestination(Destination):
    """A `Destination` whose `path` is a URL. `publish_together` does not defer the upload."""

    def __init__(self, path: Path, inputs: Iterable[Path], result_kinds: Collection[ResultKind]) -> None:
        import tempfile

        directory, url = tempfile.mkdtemp(prefix="tiledist-"), get_url(path)
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        try:
            super().__init__(Path(directory, path.name), (), result_kinds)
        except ValueError as error:
            raise ValueError(str(error).replace(str(Path(directory, path.name)), str(url))) from None
        self.path, self.inputs = path, [source for pattern in inputs for source in expand_pattern(pattern)]
        self._filesystem, self._location = open_filesystem(path)
        target = _get_canonical_path(path)
        for source in filter(get_url, self.inputs):
            if target.is_relative_to(canonical := _get_canonical_path(source)) or canonical.is_relative_to(target):
                raise ValueError(f"{url} and the input {get_url(source)} overlap; choose another output")
        is_store = self.suffix == ".zarr"
        if self._filesystem.exists(self._location) and not (
            import_format("binary.stores").is_zarr_array(path) if is_store else not is_directory(path)
        ):
            raise ValueError(f"{url} exists and is not a {'Zarr array' if is_store else 'file'}; choose another output")

    def _upload_store(self, directory: Path) -> None:
        """Upload a Zarr array. An earlier one is removed only after the new one is complete beside it."""
        filesystem, location, names = self._filesystem, self._location, _list_store_files(directory)
        is_replaced = filesystem.exists(location)
        staging = f"{location}.{os.urandom(6).hex()}.part" if is_replaced else location
        try:
            for name in names:
                _upload_file(filesystem, directory / name, f"{staging}/{name}")
        except BaseException:
            with suppress(OSError):
                filesystem.rm(staging, recursive=True)
            raise
        if is_replaced:
            filesystem.rm(location, recursive=True)
            for name in names:
                filesystem.makedirs(f"{location}/{name}".rpartition("/")[0], exist_ok=True)
                filesystem.cp_file(f"{staging}/{name}", f"{location}/{name}")
            filesystem.rm(staging, recursive=True)

    def _publish(self, finished_path: Path) -> None:
        if finished_path.is_dir():
            self._upload_store(finished_path)
        else:
            _upload_file(self._filesystem, finished_path, self._location)
        super()._publish(finished_path)  # A heat map is drawn from the local copy.


def create_destination(path: Path | None, inputs: Iterable[Path], result_kinds: Collection[ResultKind]) -> Destination:
    """Return the validated destination for a local path or a URL."""
    path, inputs = path and resolve_file_url(path), list(map(resolve_file_url, inputs))
    if path is not None and get_url(path):
        return RemoteDestination(path, inputs, result_kinds)
    return Destination(path, inputs, result_kinds)
