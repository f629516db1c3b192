"""The destination of a result: validated before the computation, and replaced atomically."""

import io
import os
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from tiledist.formats.output.array_files import open_npy_output, open_zarr_output
from tiledist.formats.output.publishing import replace_outputs
from tiledist.formats.output.results import Result
from tiledist.formats.output.temporary_files import remove_leftovers, reserve_temporary_path
from tiledist.formats.paths import expand_pattern, split_suffix
from tiledist.formats.registry import FORMATS, ResultKind, find_format, import_format
from tiledist.formats.rows import STANDARD_STREAM
from tiledist.runtime.diagnostics import format_size
from tiledist.runtime.extras import import_extra
from tiledist.runtime.locks import remove_path

if TYPE_CHECKING:
    import pyarrow as pa

    from tiledist.runtime.checkpoints import Checkpoint

_EXTRAS_BY_SUFFIX = {".zarr": ("zarr", "zarr", "writing .zarr")} | dict.fromkeys(
    (".h5", ".hdf5"), ("h5py", "hdf5", "writing HDF5")
)


class Destination:
    """An output file, or CSV on standard output.

    Parameters
    ----------
    path : str, Path or None
        None and ``-`` are standard output.
    inputs : iterable of Path
        The files that the job reads, which may not be overwritten.
    result_kinds : collection of {"table", "arrays", "array"}
        The forms in which the result is available. They determine which suffixes are accepted.
    removes_leftovers : bool
        Whether to remove the temporary files that killed runs have left beside `path`.

    Raises
    ------
    ValueError
        If the result cannot be written to `path`.

    Examples
    --------
    >>> from tiledist.formats import build_table_result
    >>> path = getfixture("tmp_path") / "labels.csv"
    >>> _ = Destination(path).write(build_table_result({"label": np.array([1, 0])}))
    >>> path.read_text().split()
    ['label', '1', '0']
    """

    checkpoint: "Checkpoint | None" = None
    """The checkpoint of a batch job. Temporary files go to its directory, so that a killed run leaves no others."""
    before_publish: Callable[[], None] | None = None
    """Called just before the output is replaced."""
    is_deferred = False
    """Whether `publish_together` replaces the output, rather than the end of the write."""
    staged_path: Path | None = None
    """The path of the finished result until it is published."""
    _staging_cleanup: ExitStack | None = None
    """Releases what the staged result holds, once it is published or abandoned."""

    def __init__(
        self,
        path: str | Path | None,
        inputs: Iterable[Path] = (),
        result_kinds: Collection[ResultKind] = ("table", "arrays"),
        *,
        removes_leftovers: bool = True,
    ) -> None:
        self.path = None if path is None or Path(path) == STANDARD_STREAM else Path(path)
        self.inputs = list(inputs)
        name = self.path or Path("out.csv")
        self.suffix, self._compression = split_suffix(name)
        output_format = find_format(name)
        if (
            name.is_dir()
            and self.path
            and not (output_format.result_kind == "store" and import_format("binary.stores").is_zarr_array(name))
        ):
            raise ValueError(f"{name} is a directory; give the output a file name, such as {name / 'out.csv'}")
        if output_format.writer is None or output_format.result_kind not in result_kinds:
            suffixes = ", ".join(
                suffix for suffix, entry in FORMATS.items() if entry.writer and entry.result_kind in result_kinds
            )
            raise ValueError(f"{name}: this result cannot be written with that suffix; use one of {suffixes}")
        self._writer = output_format.writer
        if self.suffix in _EXTRAS_BY_SUFFIX:
            import_extra(*_EXTRAS_BY_SUFFIX[self.suffix])
        if self.path is not None:
            # A symbolic link is preserved: its target is replaced.
            self._target = Path(os.path.realpath(self.path))
            self._validate_paths(self.inputs, removes_leftovers)

    def _validate_paths(self, inputs: Iterable[Path], removes_leftovers: bool) -> None:
        self.inputs = inputs = [path for source in inputs for path in expand_pattern(source)]
        if not self._target.parent.is_dir():
            raise ValueError(f"{self.path}: its directory does not exist; create it first")
        if removes_leftovers:
            remove_leftovers(self._target)
        if self._target.exists():
            if not (self._target.is_dir() if self.suffix == ".zarr" else self._target.is_file()) or not os.access(
                self._target, os.W_OK
            ):
                raise ValueError(f"{self.path}: exists and is not a writable file; choose another output")
            for source in inputs:
                with suppress(OSError):  # A missing input is reported when it is read.
                    status = os.fstat(0) if source == STANDARD_STREAM else source.stat()
                    if os.path.samestat(status, self._target.stat()):
                        raise ValueError(f"{self.path} is also an input, and would be lost; choose another output")
        for source in map(Path, map(os.path.realpath, inputs)):
            if self._target in source.parents or (os.path.isdir(source) and source in self._target.parents):
                raise ValueError(f"{self.path} and the input {source} lie one within the other; choose another output")
        with self._create_temporary_file():
            pass

    @contextmanager
    def _create_temporary_file(self) -> Iterator[Path]:
        """Yield an empty file on the file system of the target, so that renaming it is atomic."""
        with ExitStack() as cleanup:
            if store := self.checkpoint and self.checkpoint.store:
                cleanup.callback(remove_path, temporary_path := store.generate_temporary_path())
            else:
                temporary_path = cleanup.enter_context(reserve_temporary_path(self._target))
            try:
                temporary_path.touch(exist_ok=False)
                yield temporary_path
            except OSError as error:
                raise ValueError(f"{self.path}: cannot be written: {error.strerror or error}") from error
            if temporary_path == self.staged_path:
                self._staging_cleanup = cleanup.pop_all()

    @contextmanager
    def _replace_atomically(self) -> Iterator[Path]:
        """Yield a temporary file that replaces the output if the block succeeds, and is removed otherwise."""
        with self._create_temporary_file() as temporary_path:
            if self._target.exists():
                shutil.copymode(self._target, temporary_path)
            yield temporary_path
            self._publish(temporary_path)

    def _publish(self, finished_path: Path) -> None:
        if finished_path.is_file():
            with finished_path.open("rb+") as written:
                os.fsync(written.fileno())
        if self.before_publish is not None:
            self.before_publish()
        if self._target.exists():
            shutil.copymode(self._target, finished_path)
        if self.is_deferred:
            self.staged_path = finished_path
        else:
            replace_outputs([(finished_path, self._target)])

    def require_writable(self, schema: "pa.Schema") -> None:
        """Raise an error if the output format cannot store the columns of `schema`."""
        if check_schema := getattr(import_format(self._writer), "check_schema", None):
            check_schema(schema)
        for field in {field.type: field for field in schema}.values():
            self._write_trial_row(field)

    def require_matrix_labels(self, ids: "pa.Array") -> None:
        """Raise an error if the output format cannot name the columns of a matrix by `ids`."""
        if FORMATS[self.suffix].writer == "arrow.parquet_output":
            import pyarrow as pa

            names = ["query", *("" if name is None else str(name) for name in ids.to_pylist())]
            self.require_writable(pa.schema([(name, pa.float64()) for name in names]))

    def _write_trial_row(self, field: "pa.Field") -> None:
        """Select and write one null value of `field` in memory. Arrow supports each step for only some types."""
        import pyarrow as pa

        from tiledist.tables.arrow_arrays import is_text, numpy_to_arrow

        if pa.types.is_integer(field.type) or field.type in (pa.float32(), pa.float64()) or is_text(field.type):
            return
        try:
            column = pa.nulls(1, field.type).take(numpy_to_arrow(np.zeros(1, np.int64)))
            batch = pa.RecordBatch.from_arrays([column], names=["column"])
            import_format(self._writer).write(io.BytesIO(), Result(lambda _: iter([batch]), {}), self.suffix)
        except pa.ArrowException as error:
            raise ValueError(
                f"column {field.name!r} holds {field.type}, which cannot be copied to {self.suffix}; "
                f"convert it, or choose another format ({error})"
            ) from error

    def require_disk_space(self, byte_count: int) -> None:
        """Raise an error if the output's file system has less than `byte_count` bytes free."""
        if byte_count > (free_bytes := shutil.disk_usage(self._target.parent).free):
            raise ValueError(
                f"{self.path}: the result takes {format_size(byte_count)} and the disk has "
                f"{format_size(free_bytes)} free; use knn or radius, which keep only the near pairs"
            )

    @contextmanager
    def open_array(self, shape: tuple[int, ...], dtype: np.dtype, persistent_path: Path | None = None) -> Iterator[Any]:
        """Yield a writable array on disk, which becomes the .npy or .zarr output if the block succeeds.

        With `persistent_path`, the array is stored there until then: it survives a failure, and is reopened on resume.
        The caller must then verify the values that it finds.
        """
        with self._create_temporary_file() as temporary_path:
            is_zarr, path = self.suffix == ".zarr", persistent_path or temporary_path
            if is_zarr and persistent_path is None:
                temporary_path.unlink()
                temporary_path.mkdir()
            if self._target.exists() and persistent_path is None:  # A checkpoint's directory is private.
                shutil.copymode(self._target, temporary_path)
            array = (open_zarr_output if is_zarr else open_npy_output)(path, shape, dtype)
            yield array
            if not is_zarr:
                array.flush()
            self._publish(path)

    def write(self, result: Result) -> list[str]:
        """Write a result, and return notes for the user."""
        write = import_format(self._writer).write
        if self.path is None:
            notes = write(sys.stdout.buffer, result, self.suffix)
            sys.stdout.buffer.flush()
            return notes
        with self._replace_atomically() as temporary_path, self._open_stream(temporary_path) as stream:
            return write(stream, result, self.suffix)

    def _open_stream(self, path: Path) -> BinaryIO:
        if self._compression is None:
            return path.open("w+b")  # HDF5 reads back what it has written.
        import pyarrow as pa

        return pa.CompressedOutputStream(pa.OSFile(bytes(path), "wb"), self._compression)


@contextmanager
def publish_together(*destinations: Destination | None) -> Iterator[None]:
    """Replace the outputs that the block writes only if it succeeds, and then all of them or none."""
    outputs = [output for output in destinations if output is not None and output.path is not None]

    def publish_staged() -> None:
        try:
            replace_outputs([(output.staged_path, output._target) for output in outputs if output.staged_path])
        except OSError as error:
            raise ValueError(f"{error.filename2 or error.filename}: cannot be written: {error.strerror}") from error

    for output in outputs:
        output.is_deferred = True
    try:
        yield
        publish_staged()
    except BrokenPipeError:  # The reader of standard output, such as head, has closed the pipe early.
        if all(output.staged_path for output in outputs):
            publish_staged()
        raise
    finally:
        for output in outputs:
            if output._staging_cleanup is not None:
                output._staging_cleanup.close()
            output.is_deferred, output.staged_path, output._staging_cleanup = False, None, None
