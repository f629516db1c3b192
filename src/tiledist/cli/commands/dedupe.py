"""The ``dedupe`` command."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from tiledist.cli import stored_names
from tiledist.cli.batch import compute_input_signatures
from tiledist.cli.invocation import Invocation
from tiledist.cli.keys import read_key_codes
from tiledist.cli.messages import translate_messages
from tiledist.cli.options import FileArgument, add_shared_options
from tiledist.cli.parser import Option
from tiledist.cli.saved_index import has_chosen_features
from tiledist.cli.thresholds import MinSimilarityOption, SearchThreshold, SimilarityOption, require_one_threshold
from tiledist.formats import Destination, FileRows, ReadOptions, build_table_result
from tiledist.formats.errors import prefix_errors
from tiledist.formats.output.destination import publish_together
from tiledist.formats.paths import expand_pattern
from tiledist.search.duplicates import DuplicateSearch
from tiledist_kernels.contract import Domain

_RESULT_COLUMNS = "id", "group", "size", "keep", "distance"


@dataclass(frozen=True, eq=False, repr=False)
class DedupeInvocation(Invocation):
    """An invocation of ``dedupe``."""

    method: Annotated[
        Literal["leader", "butina", "chain"],
        Option(help="Keep rows in order, or those with most neighbors first, or one of each chain of close pairs."),
    ] = "leader"
    priority: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep the rows with the highest number or latest date here first.")
    ] = None
    carry: Annotated[list[str] | None, Option(metavar="A,B,C:F", help="Copy these columns into the result.")] = None
    kept_rows: Annotated[
        str | None,
        Option(
            "--kept",
            metavar="FILE|DIRECTORY/",
            help="Copy the rows to keep, with all their columns, to this table, or to a file for each input file.",
        ),
    ] = None
    against: Annotated[
        Path | None, Option(metavar="FILE", help="Rows or a saved index that count as kept already.")
    ] = None
    block: Annotated[
        list[str] | None,
        Option("--block", "--same", metavar="A,B,C:F", help="Compare only rows with equal values in these columns."),
    ] = None

    def _build_read_options(self) -> ReadOptions:
        return replace(
            super()._build_read_options(),
            carried_columns=tuple(self.carry or ()),
            key_columns=tuple(self.block or ()),
            is_deduplicating=True,
            reserved_columns=(self.priority,) if self.priority else (),
            verbatim=bool(self.kept_rows or self.priority),
        )

    def build_kept_destination(self, file: Path, destination: Destination) -> Destination | None:
        """Validate --kept against the inputs and the `destination` of the groups."""
        if not self.kept_rows:
            return None
        path, output = Path(self.kept_rows), Path(os.path.realpath(destination.path or "-"))
        if output == Path(os.path.realpath(path)):
            raise ValueError("-o and --kept have the same destination; give each a file")
        if not (os.fspath(self.kept_rows).endswith(("/", os.sep)) or path.is_dir()):
            return self.build_destination(file, self.against, result_kinds=["table", "copy"], path=path)
        from tiledist.formats.output.shard_directory import ShardDirectory
        from tiledist.formats.roles.files import find_files

        if destination.path and output.is_relative_to(os.path.realpath(path)):
            raise ValueError(f"-o lies within the directory of --kept, which is replaced; write it outside {path}")
        with prefix_errors(file):
            files = find_files(file, self._build_read_options())
        return ShardDirectory(path, files, destination.inputs)

    def read_dedupe_inputs(self, file: Path) -> tuple[FileRows, FileRows | None]:
        """Return the rows of `file`, and those of --against."""
        if self.against is None or self.saved_index is None:
            return self.read_inputs(file, self.against)
        if self.block:
            raise ValueError(f"{self.against} is an index, which has no columns for --block")
        kept, rows = self.read_inputs(self.against, file)
        assert rows is not None
        return replace(rows, skipped_positions=()) if has_chosen_features(self.saved_index) else rows, kept

    @property
    def skips_missing_values(self) -> bool:
        """Whether the measure compares rows that have missing values."""
        return self._measure.domain is Domain.REAL_OR_MISSING

    def read_extra_columns(self, rows: FileRows) -> tuple[np.ndarray | None, dict[str, Any]]:
        """Return the values of --priority, and the columns of --carry under their names in the result."""
        if not (self.priority or self.carry):
            return None, {}
        from tiledist.formats.table.keys import read_carried, read_priority

        with prefix_errors(rows.source):
            table = rows.require_table("--priority" if self.priority else "--carry")
            priority = None
            if self.priority:
                if (position := table.names.find_position(self.priority)) is None:
                    raise table.names.build_unknown_error(self.priority, "for --priority")
                priority = read_priority(table, position)
            carried = read_carried(table, table.names.select_positions(self.carry or (), "--carry"))
        result_columns = *_RESULT_COLUMNS, *["against"] * bool(self.against)
        return priority, {
            f"carried_{name}" if name in result_columns else name: column for name, column in carried.items()
        }


def _format_summary(
    sizes: np.ndarray, is_kept: np.ndarray, threshold_description: str, *, skips_missing_values: bool = False
) -> str:
    """Return the one-line summary of the duplicate groups.

    >>> _format_summary(np.array([2, 1, 2]), np.array([True, True, False]), "within 0.5 of")
    '1 of 3 rows are duplicates, in 1 group within 0.5 (the largest has 2 rows); 2 are kept'
    """
    row_count, kept_count, group_count = len(is_kept), int(is_kept.sum()), int((sizes[is_kept] > 1).sum())
    if not group_count:
        return (
            f"no two of the {row_count:,} rows are {threshold_description} each other"
            + ", unless their missing values differ" * skips_missing_values
        )
    threshold = threshold_description.rpartition(" ")[0]
    return (
        f"{row_count - kept_count:,} of {row_count:,} rows are duplicates, "
        f"in {group_count:,} group{'s' * (group_count > 1)} {threshold} "
        f"(the largest has {sizes.max():,} rows); {kept_count:,} {'is' if kept_count == 1 else 'are'} kept"
    )


def _build_group_columns(rows: FileRows, kept: FileRows | None, groups: np.ndarray) -> tuple[Any, Any]:
    """Return the columns `id` and `group`. Ids of two types become text, and rows without ids have their numbers."""
    import pyarrow as pa

    from tiledist.tables.arrow_arrays import numpy_to_arrow

    sides = [
        numpy_to_arrow(np.arange(len(side.values))) if side.ids is None else side.ids
        for side in ([rows] if kept is None else [rows, kept])
    ]
    has_one_type = len({ids.type for ids in sides}) == 1
    all_ids = pa.concat_arrays([ids if has_one_type else ids.cast(pa.large_string()) for ids in sides])
    return sides[0], all_ids.take(numpy_to_arrow(groups))


@add_shared_options(DedupeInvocation, stored_name=stored_names.DEDUPE)
def run_dedupe(
    invocation: DedupeInvocation,
    file: FileArgument,
    r: Annotated[
        float | None, Option("-r", "--r", "--radius", metavar="NUMBER", help="The maximum distance between duplicates.")
    ] = None,
    min_similarity: MinSimilarityOption = None,
    similarity: SimilarityOption = None,
) -> None:
    """Choose the rows to keep among duplicates and near duplicates.

    Every dropped row is within the distance of a kept row, and no two kept rows are. The result has a line for each
    row, with the columns id, group (the id of its kept row), size, keep, and distance (to the kept row). With
    --against, the column against tells whether the kept row is one of those.

    \b
    Examples:
      tiledist dedupe examples/iris.csv -r 0
      tiledist dedupe docs.parquet --id doc --metric cosine -r 0.02 -o groups.csv --kept clean.parquet
      tiledist dedupe new/ --id doc --metric cosine -r 0.02 --against old/ -o groups.csv --kept clean/
    """
    import pyarrow as pa

    from tiledist.formats.output.copying import prepare_copy
    from tiledist.formats.output.shard_directory import ShardDirectory
    from tiledist.formats.roles.skipped_columns import (
        reject_distinct_columns,
        reject_merged_values,
        reject_skipped_columns,
    )

    require_one_threshold(r, min_similarity)
    # A manifest from version 0.1.0 names no method. Its partitions hold the links of "chain".
    method = invocation.method if invocation.record is None or "method" in invocation.record.values else "chain"
    if invocation.priority and method != "leader":
        raise ValueError(f"--priority orders the rows for --method leader, not {method}")
    if invocation.block and (invocation.shard or invocation.scheduler or invocation.gpus):
        raise ValueError("dedupe --block runs in one process, without --shard, --scheduler or --gpus")
    invocation = invocation.open_index(invocation.against)
    destination = invocation.build_destination(
        file, invocation.against, result_kinds=["table"] if invocation.carry else ["table", "arrays"]
    )
    kept_destination = invocation.build_kept_destination(file, destination)
    shard_directory = kept_destination if isinstance(kept_destination, ShardDirectory) else None
    signatures = shard_directory and compute_input_signatures([*expand_pattern(file)])
    with invocation.open_run(destination) as run, publish_together(kept_destination, destination):
        rows, kept = invocation.read_dedupe_inputs(file)
        priority, carried = invocation.read_extra_columns(rows)
        destination.require_writable(pa.schema([(name, column.type) for name, column in carried.items()]))
        with prefix_errors(rows.source):
            copy_rows = kept_destination and not shard_directory and prepare_copy(rows, kept_destination)
            if shard_directory:
                shard_directory.prepare(rows)
            if kept is not None:
                reject_skipped_columns(rows)
            reject_distinct_columns(rows)
        same: Any = None
        if invocation.block:
            codes = read_key_codes([rows] if kept is None else [rows, kept], [invocation.block] * 2, "--block")
            same = codes[0] if kept is None else codes
        with translate_messages(rows, kept):
            threshold = SearchThreshold(invocation, rows, kept, min_similarity, similarity, r)
            search = DuplicateSearch(
                rows.values,
                r=threshold.radius,
                method=method,
                priority=priority,
                same=same,
                against=(kept and kept.values) if threshold.index is None else threshold.index,
                context=run.context,
                **threshold.arguments,
            )
            groups = run.require_result(search.find_kept_rows())
            distances = search.measure_distances(groups)
        if kept is None:
            with prefix_errors(rows.source):
                reject_merged_values(rows, groups)
        is_kept, is_matched = groups == np.arange(len(groups)), groups >= len(groups)
        sizes = np.bincount(groups)[groups] + is_matched
        if shard_directory:
            if resumed_count := shard_directory.write_shards(is_kept, signatures):
                invocation.print_notes([f"resuming: {resumed_count:,} of the files of --kept were written already"])
            if compute_input_signatures([*expand_pattern(file)]) != signatures:
                raise ValueError("an input changed while the job ran, so nothing is written; run it again")
        elif kept_destination and copy_rows:
            invocation.write_result(kept_destination, copy_rows(is_kept))
        values = *_build_group_columns(rows, kept, groups), sizes, is_kept, distances
        columns = dict(zip(_RESULT_COLUMNS, values, strict=True)) | ({} if kept is None else {"against": is_matched})
        invocation.write_result(destination, build_table_result(columns | carried))
    if shard_directory:
        shard_directory.discard_staging()
    if kept is None:
        skips_missing_values = invocation.skips_missing_values
        summary = _format_summary(sizes, is_kept, threshold.description, skips_missing_values=skips_missing_values)
    else:
        summary = (
            f"{is_matched.sum():,} of {len(groups):,} rows are duplicates of rows of {kept.source}, and "
            f"{(~is_kept & ~is_matched).sum():,} of other rows; {is_kept.sum():,} kept"
        )
    invocation.print_notes([summary])
