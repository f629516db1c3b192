"""Batch execution of a command: on a cluster, with checkpoints, as one shard of many, or as a dry run."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from click.exceptions import Exit

from tiledist import __version__
from tiledist.catalog import get_scalar_parameter_help
from tiledist.cli import stored_names
from tiledist.cli.options import SharedOptions
from tiledist.formats import Destination
from tiledist.formats.rows import STANDARD_STREAM
from tiledist.runtime.checkpoints import Checkpoint, compute_digest
from tiledist.runtime.context import RunContext
from tiledist.sources.urls import get_url

type NotePrinter = Callable[[Iterable[str]], None]

_EXCLUDED_FROM_IDENTITY = {"output", "device", "threads", "memory", "quiet", "scheduler", "gpus", "shard", "dry_run"}
"""Options that do not affect a result. The backend does, and the checkpoint records it itself."""
_RECORDED_ONLY_IF_SET = {"packed", "quotes", "total_row", "missing", "file_order", "priority"} | {
    "different",
    "query_different",
    "allow",
    "include_self",
    "max_similarity",
}
"""Options that checkpoints of version 0.1.0 do not have in their identity."""
_CMEANS_RECORDED_ONLY_IF_SET = {
    *("possibilistic", "init_memberships", "mask", "membership_images", "carry", "normalize", "process", "strings"),
    *("unit", "degrees", "kinds", "categories", "ranges", *get_scalar_parameter_help()),
}
"""The same, for the options that only ``cmeans`` lacked."""
_MAX_SHARD_COUNT = 100_000


def _parse_shard(text: str | None) -> tuple[int, int | None]:
    """Return the shard index and the shard count of --shard.

    >>> _parse_shard("2/8"), _parse_shard(None)
    ((2, 8), (1, None))
    """
    if text is None:
        return 1, None
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= _MAX_SHARD_COUNT:
        raise ValueError(f"--shard takes I/N, with I from 1 to N and N at most {_MAX_SHARD_COUNT:,}; not {text!r}")
    return int(match[1]), int(match[2])


def _compute_signature(path: Path) -> Any:
    """Return a value that changes whenever a file or a directory does. Unlike mtime, ctime cannot be set back."""
    if path.is_dir():
        files = sorted(Path(parent, name) for parent, _, names in os.walk(path, followlinks=True) for name in names)
        return compute_digest(
            [(str(file.relative_to(path)), _compute_signature(file)) for file in files if file.is_file()]
        )
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def compute_input_signatures(inputs: list[Path]) -> dict[str, Any] | None:
    """Return each input's signature by real path, or None if an input is a pipe, which cannot be read again."""
    existing_paths = [path for path in inputs if os.path.exists(path)]
    if any(map(get_url, inputs)):  # A file system need not report when an object has changed.
        return None
    if STANDARD_STREAM in inputs or not all(path.is_file() or path.is_dir() for path in existing_paths):
        return None
    return {os.path.realpath(path): _compute_signature(path) for path in existing_paths}


def _create_checkpoint(
    options: SharedOptions,
    destination: Destination,
    shard_count: int | None,
    formula: str | None,
    print_notes: NotePrinter,
) -> Checkpoint | None:
    """Attach a checkpoint to `destination` and return it, or return None if the run cannot be resumed."""
    signatures, record = compute_input_signatures(destination.inputs), options.record
    if destination.path is None or get_url(destination.path) or signatures is None or record is None:
        if shard_count is not None:
            raise ValueError("--shard needs -o, the same in every shard, and inputs that are files, not pipes or URLs")
        return None
    recorded_options = {
        name: os.path.realpath(value) if isinstance(value, Path) or (value and name == "kept_rows") else value
        for name, value in record.values.items()
        if name not in _EXCLUDED_FROM_IDENTITY and (value is not None or name not in _RECORDED_ONLY_IF_SET)
    }
    if record.command == stored_names.DEDUPE:
        recorded_options = {
            name: value for name, value in recorded_options.items() if value or name not in ("block", "against")
        }
        # The search records the method itself, and --carry affects no partition.
        recorded_options = {name: value for name, value in recorded_options.items() if name not in ("method", "carry")}
    if record.command == stored_names.CMEANS:
        recorded_options = {
            name: value for name, value in recorded_options.items() if value or name not in _CMEANS_RECORDED_ONLY_IF_SET
        }
    recorded_options["formula"] = formula
    identity = {
        "version": __version__,
        "command": record.command,
        "options": recorded_options,
        "inputs": signatures,
        "shards": shard_count,
    }
    values = {name: {"path": str(value)} if isinstance(value, Path) else value for name, value in record.values.items()}
    metadata = {"folder": os.getcwd(), "values": values}
    checkpoint = Checkpoint(
        destination.path, identity, metadata, lambda line: print_notes([line]), record.merge_backend
    )

    def check_inputs_unchanged() -> None:
        if checkpoint.store is not None and compute_input_signatures(destination.inputs) != signatures:
            checkpoint.discard()
            raise ValueError("an input changed while the job ran, so nothing is written; run it again")

    destination.checkpoint, destination.before_publish = checkpoint, check_inputs_unchanged
    return checkpoint


class BatchRun(NamedTuple):
    """The context of a command's main library call."""

    context: RunContext
    print_notes: NotePrinter

    def require_result[Result](self, result: Result) -> Result:
        """Return the `result` of that call. A dry run prints its plan and exits, and a shard exits with a note."""
        if self.context.is_dry_run:
            print(result)
            raise Exit
        if self.context.is_shard:
            shard = f"{self.context.shard_index}/{self.context.shard_count}"
            self.print_notes([f"shard {shard} is done; when all are, run 'tiledist merge'"])
            raise Exit
        return result


@contextmanager
def open_batch_run(
    options: SharedOptions, destination: Destination, formula: str | None, print_notes: NotePrinter
) -> Iterator[BatchRun]:
    """Set up the checkpoint and the cluster that `options` select, and discard the checkpoint on success.

    `formula` is the definition of a custom measure, which can change while its name stays the same.
    """
    (shard_index, shard_count), uses_cluster = _parse_shard(options.shard), bool(options.scheduler or options.gpus)
    with ExitStack() as cleanup:
        if checkpoint := _create_checkpoint(options, destination, shard_count, formula, print_notes):
            cleanup.callback(checkpoint.close)
        if uses_cluster:
            from tiledist.cli.clusters import connect_to_cluster

            cleanup.enter_context(connect_to_cluster(options.scheduler, options.gpus, options.device))
        is_merge = bool(options.record and options.record.merge_backend)
        context = RunContext(
            checkpoint, shard_index, shard_count, is_merge, options.dry_run, uses_cluster, is_command=True
        )
        spill_directory = destination.path and destination.path.resolve().parent
        yield BatchRun(context._replace(spill_directory=spill_directory), print_notes)
        if checkpoint is not None:
            checkpoint.discard()
