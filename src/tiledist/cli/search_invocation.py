"""The options of ``knn`` and ``radius`` for matching two tables: filters, carried columns, unmatched queries."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

import tiledist as td
from tiledist.cli.batch import BatchRun
from tiledist.cli.invocation import Invocation
from tiledist.cli.keys import read_key_codes
from tiledist.cli.options import get_parameter_flag
from tiledist.cli.parser import Option
from tiledist.formats import Destination, FileRows, ReadOptions
from tiledist.formats.errors import prefix_errors
from tiledist.formats.registry import ResultKind

_COLUMNS_METAVAR = "A,B,C:F"


@dataclass(frozen=True, eq=False, repr=False)
class SearchInvocation(Invocation):
    """An invocation of ``knn`` or ``radius``."""

    query_id: Annotated[str | None, Option(metavar="COLUMN", help="The queries' --id, if it differs.")] = None
    query_columns: Annotated[
        list[str] | None, Option(metavar=_COLUMNS_METAVAR, help="The queries' --columns, if their names differ.")
    ] = None
    block: Annotated[
        list[str] | None,
        Option(
            "--block", "--same", metavar=_COLUMNS_METAVAR, help="Compare only rows with equal values in these columns."
        ),
    ] = None
    query_block: Annotated[
        list[str] | None, Option(metavar=_COLUMNS_METAVAR, help="The queries' --block, if its names differ.")
    ] = None
    different: Annotated[
        list[str] | None,
        Option(metavar=_COLUMNS_METAVAR, help="Leave out rows with the query's values in these columns."),
    ] = None
    query_different: Annotated[
        list[str] | None, Option(metavar=_COLUMNS_METAVAR, help="The queries' --different, if its names differ.")
    ] = None
    allow: Annotated[str | None, Option(metavar="COLUMN", help="Only rows that are true here may be neighbors.")] = None
    include_self: Annotated[bool | None, Option(help="Without --queries, let each row be its own neighbor.")] = None
    max_similarity: Annotated[float | None, Option(metavar="NUMBER", help="The maximum similarity, inclusive.")] = None
    carry: Annotated[
        list[str] | None, Option(metavar=_COLUMNS_METAVAR, help="Copy these columns of either file into the result.")
    ] = None
    keep_unmatched: Annotated[
        bool, Option("--keep-unmatched", help="Write a row with empty fields for a query without neighbors.")
    ] = False

    def build_search_destination(
        self, file: Path, queries: Path | None, result_kinds: Collection[ResultKind]
    ) -> Destination:
        """Validate the search options and --output, and return the destination."""
        if queries is None and (self.query_id or self.query_columns or self.query_block or self.query_different):
            raise ValueError("--query-id, --query-columns, --query-different and --query-block need --queries")
        if self.query_block and not self.block:
            raise ValueError("--query-block needs --block, for the other file")
        if self.query_different and not self.different:
            raise ValueError("--query-different needs --different, for the other file")
        if self.saved_index is not None and (self.block or self.different or self.allow):
            raise ValueError(f"{file} is an index, which has no columns for --block, --different or --allow")
        if self.carry or self.keep_unmatched:
            result_kinds = ["table"]
        return self.build_destination(file, queries, result_kinds=result_kinds)

    def check_benchmark_output(self, path: Path | None, queries: Path | None, has_threshold: bool) -> None:
        """Raise an error if the search cannot be stored in an ann-benchmarks file without misleading its readers."""
        if queries is None:
            raise ValueError(
                f"{path}: a benchmark lists each query's nearest rows, itself included; pass --queries, "
                "which may be the same file"
            )
        modifiers: dict[str, Any] = {"scale": self.scale, "block": self.block, "min_similarity": has_threshold or None}
        modifiers |= {"different": self.different, "allow": self.allow, "max_similarity": self.max_similarity}
        modifiers |= {**self._get_scalar_parameters(), **self._get_array_parameters(), **self._get_column_parameters()}
        if self.saved_index is not None:
            raise ValueError(f"{path}: a benchmark cannot record the state of an index; write .npz or .ivecs")
        if names := [name for name, value in modifiers.items() if value is not None]:
            raise ValueError(
                f"{path}: a benchmark states only the measure's name, so it cannot record "
                f"{get_parameter_flag(names[0])}; write .npz or .ivecs"
            )

    @property
    def measure_name(self) -> str:
        """The measure's canonical name, whichever alias --metric has."""
        return self._measure.name

    def _build_read_options(self) -> ReadOptions:
        """Return the read options, with the columns of the filters as keys and not as features."""
        options = super()._build_read_options()
        return replace(
            options,
            key_columns=(*(self.block or ()), *(self.different or ())),
            key_flags="--block or --different" if self.different else "--block",
            reserved_columns=(self.allow,) if self.allow else (),
            carried_columns=tuple(self.carry or ()),
        )

    def read_search_inputs(
        self, file: Path, queries: Path | None, destination: Destination
    ) -> tuple[FileRows, FileRows | None]:
        """Read the rows and the queries, with the columns to carry."""
        base, query_rows = self.read_inputs(
            file,
            queries,
            second_id=self.query_id,
            second_columns=tuple(self.query_columns or ()),
            second_keys=(*(self.query_block or self.block or ()), *(self.query_different or self.different or ())),
        )
        inputs = [base] if query_rows is None else [base, query_rows]
        if self.carry:
            inputs = self._add_carried_columns(inputs, destination)
        return inputs[0], None if query_rows is None else inputs[1]

    def _add_carried_columns(self, inputs: list[FileRows], destination: Destination) -> list[FileRows]:
        import pyarrow as pa

        from tiledist.formats.table.keys import read_carried

        tables = [rows.table for rows in inputs]
        all_names = [table.names for table in tables if table is not None]
        for text in self.carry or ():
            for item in [text] if any(names.find_by_name(text) is not None for names in all_names) else text.split(","):
                if item.strip() and not any(names.resolve_range(item.strip()) for names in all_names):
                    raise ValueError(f"no file has a column {item!r} for --carry")
        results = []
        for rows, table in zip(inputs, tables, strict=True):
            with prefix_errors(rows.source):
                carried = (
                    {} if table is None else read_carried(table, table.names.select_positions(self.carry or (), None))
                )
                destination.require_writable(pa.schema([(name, column.type) for name, column in carried.items()]))
            results.append(replace(rows, carried_columns=carried))
        return results

    def _read_filters(self, inputs: list[FileRows]) -> dict[str, Any]:
        """Return the filter arguments of the library call."""
        filters: dict[str, Any] = {"include_self": bool(self.include_self), "max_similarity": self.max_similarity}
        for name, flag, columns, query_columns in (
            ("same", "--block", self.block, self.query_block),
            ("different", "--different", self.different, self.query_different),
        ):
            if columns:
                codes = read_key_codes(inputs, [columns, query_columns or columns], flag)
                filters[name] = tuple(codes) if len(codes) > 1 else codes[0]
                if name == "same":
                    self._print_block_summary(inputs[0].source, codes[0], codes[-1])
        if self.allow:
            from tiledist.formats.table.keys import read_mask

            with prefix_errors(inputs[0].source):
                filters["allow"] = read_mask(inputs[0].require_table("--allow"), self.allow, "--allow")
        return filters

    def _print_block_summary(self, source: str, keys: np.ndarray, query_keys: np.ndarray) -> None:
        distinct_keys = np.unique(keys[~np.isnan(keys)])
        unmatched_count = int((~np.isin(query_keys, distinct_keys)).sum())
        unmatched_note = f"; {unmatched_count:,} of {len(query_keys):,} queries have an empty or unmatched key"
        blocks = f"{len(distinct_keys):,} block{'s' * (len(distinct_keys) != 1)}"
        self.print_notes([f"{source}: {blocks}{unmatched_note * bool(unmatched_count)}"])

    def choose_similarity(self, similarity: str | None) -> str | None:
        """Return the value of --similarity, which --max-similarity implies."""
        if self.max_similarity is not None and similarity not in (None, "natural"):
            raise ValueError(f"--max-similarity bounds the measure's natural similarity, not the {similarity} one")
        return similarity if self.max_similarity is None else "natural"

    def run_search(
        self,
        function_name: Literal["knn", "radius"],
        run: BatchRun,
        index: "td.Index | None",
        base: FileRows,
        query_rows: FileRows | None,
        **arguments: Any,
    ) -> Any:
        """Return the result of a search of `index`, or else of `base`, with the filters that the options select."""
        arguments |= self._read_filters([base] if query_rows is None else [base, query_rows])
        if self.block and arguments["k"] is not None:  # Lists are short anyway.
            arguments["k"] = min(
                arguments["k"], max(len(base.values) - (query_rows is None and not self.include_self), 1)
            )
        queries = query_rows and query_rows.values
        search = partial(getattr(td, function_name), base.values) if index is None else getattr(index, function_name)
        return run.require_result(search(queries, context=run.context, **arguments))
