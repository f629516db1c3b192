"""The ``index`` commands."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import click

import tiledist as td
from tiledist.cli.invocation import Invocation
from tiledist.cli.messages import escape_control_characters, translate_messages
from tiledist.cli.options import FileArgument, add_shared_options
from tiledist.cli.parser import Argument, Option, build_click_command
from tiledist.cli.saved_index import describe_index_rows, export_file_columns
from tiledist.cli.startup import finish_startup
from tiledist.formats.public_reader import get_column_labels
from tiledist.formats.state_directory import lock_directory, validate_target
from tiledist.runtime.diagnostics import format_size
from tiledist.tables.names import format_names

IndexArgument = Annotated[Path, Argument(metavar="INDEX", help="The directory of a saved index.")]

_UNUSED_OPTIONS = "output", "device", "scheduler", "gpus", "shard", "dry_run"


@add_shared_options(Invocation, stored_name=None, without=_UNUSED_OPTIONS)
def run_build(
    invocation: Invocation,
    file: FileArgument,
    directory: Annotated[Path, Option("--output", "-o", metavar="INDEX", help="The directory to write.")],
) -> None:
    """Save the rows of a file, with their ids and the fitted measure, as an index.

    \b
    Example:
      tiledist index build docs.parquet --id doc --metric cosine -o docs.index
    """
    finish_startup()
    validate_target(directory)
    if file.is_dir() and file.resolve() in directory.resolve().parents:
        raise ValueError(f"{directory} lies within the input {file}; choose another output")
    invocation = replace(invocation, device="cpu")
    rows, _ = invocation.read_inputs(file)
    with translate_messages(rows):
        index = td.Index(rows.values, ids=rows.ids, copy=False, **invocation.build_arguments(rows))
    options = invocation._build_read_options()
    index._labels = None if options.coordinates else get_column_labels(rows, options)
    index._file_columns = export_file_columns(
        rows, has_chosen_features=bool(invocation.columns or invocation.exclude) and not rows.skipped_positions
    )
    index.save(directory)
    invocation.print_notes([f"{directory}: {len(index):,} rows"])


@add_shared_options(Invocation, stored_name=None, without=(*_UNUSED_OPTIONS, "dtype"))
def run_add(invocation: Invocation, index: IndexArgument, file: FileArgument) -> None:
    """Append the rows of a file to an index. Its measure and fitted parameters stay as they are.

    The features and the --id column are found by the names that they had when the index was built.

    \b
    Example:
      tiledist index add docs.index new.parquet
    """
    from tiledist.search.index_files import write_index

    finish_startup()
    td.Index.load(index)  # Before the lock creates any file.
    with lock_directory(index):  # Otherwise one of two concurrent commands would lose its rows.
        invocation = replace(invocation, device="cpu").open_index(index)
        saved = invocation.saved_index
        assert saved is not None
        index_rows = describe_index_rows(index, saved)
        _, rows = invocation.read_inputs(index, file, second_id=invocation.id or index_rows.id_column)
        assert rows is not None
        if index_rows.ids is not None and rows.ids is None:
            raise ValueError(f"{index} has ids; name those of {rows.source} with --id")
        with translate_messages(rows):
            saved.add(rows.values, None if index_rows.ids is None and rows.has_generated_ids else rows.ids)
        write_index(index, saved._get_state())
    invocation.print_notes([f"{index}: {len(saved):,} rows, of which {len(rows.values):,} are new"])


def run_info(index: IndexArgument) -> None:
    """Show the size, the measure and the columns of an index.

    \b
    Example:
      tiledist index info docs.index
    """
    saved = td.Index.load(index)
    rows, fitted = describe_index_rows(index, saved), saved._fitted
    parameters = (
        f"{name}={value}" if isinstance(value, str | int | float) else name for name, value in fitted.parameters.items()
    )
    fields = {
        "rows": f"{len(saved):,}",
        "removed": f"{len(saved.removed):,}",
        "features": f"{fitted.feature_count:,} ({fitted.measure.input_type}, {rows.values.dtype})",
        "metric": fitted.measure.name,
        "parameters": ", ".join(parameters) or "none",
        "columns": format_names(rows.source_columns) if rows.source_columns else "by position",
        "ids": "none" if rows.ids is None else rows.id_column or "yes",
        "size": format_size(sum(path.stat().st_size for path in index.iterdir())),
    }
    for name, value in fields.items():
        print(f"{name}: {escape_control_characters(value)}")


GROUP = click.Group(
    "index",
    [build_click_command(*command) for command in (("build", run_build), ("add", run_add), ("info", run_info))],
    help="Build, extend or describe a saved index, which knn, radius and dedupe --against take in place of a file.",
)
