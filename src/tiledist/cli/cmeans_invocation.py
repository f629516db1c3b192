"""The options of ``cmeans`` that control the fit, and the reading of its inputs."""

from contextlib import suppress
from dataclasses import dataclass, fields, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

import tiledist as td
from tiledist.cli.batch import BatchRun
from tiledist.cli.cmeans_results import get_column_names
from tiledist.cli.invocation import Invocation
from tiledist.cli.parser import Option
from tiledist.formats import Destination, FileRows, ReadOptions, read_rows
from tiledist.formats.errors import prefix_errors
from tiledist.sources.memory_maps import wrap_large_memory_map
from tiledist.tables.names import ColumnNames
from tiledist_kernels.contract import InputType


def build_file_option(flag: str, help_text: str) -> Any:
    return Option(flag, metavar="FILE", help=help_text)


@dataclass(frozen=True, eq=False, repr=False)
class CMeansInvocation(Invocation):
    """An invocation of ``cmeans``. Unset options take the library's defaults."""

    m: Annotated[
        str | None,
        Option("-m", "--m", metavar="NUMBER", help="The fuzzifier, above 1; 1.2,1.5,2 compares these. [default: auto]"),
    ] = None
    select_by: Annotated[
        str | None,
        Option(metavar="INDEX", help="What selects among several -c: bic, or a validity index. [default: bic]"),
    ] = None
    init: Annotated[Path | None, build_file_option("--init", "Initial centers. [default: k-means++]")] = None
    init_memberships: Annotated[
        Path | None, build_file_option("--init-memberships", "Initial memberships, such as an earlier result.")
    ] = None
    n_init: Annotated[
        int | None, Option(min=1, metavar="N", help="The number of initializations. [default: a search]")
    ] = None
    seed: Annotated[int | None, Option(min=0, metavar="N", help="The seed of the initializations. [default: 0]")] = None
    max_iter: Annotated[int | None, Option(min=0, metavar="N", help="The maximum number of passes. [default: 300]")] = (
        None
    )
    tol: Annotated[float | None, Option(metavar="NUMBER", help="Stop when centers move less, in cluster radii.")] = None
    accelerate: Annotated[
        bool | None, Option("--accelerate/--no-accelerate", help="Anderson acceleration. [default: on]")
    ] = None
    sample_weight: Annotated[str | None, Option(metavar="COLUMN", help="The column of sample weights.")] = None
    noise: Annotated[float | None, Option(metavar="NUMBER", help="The distance of a noise cluster.")] = None
    covariance: Annotated[
        Literal["cluster"] | None, Option(help="Give each cluster its own shape (Gustafson-Kessel).")
    ] = None
    possibilistic: Annotated[
        bool | None,
        Option("--possibilistic/--no-possibilistic", help="Fit typicalities too, which are low for outliers."),
    ] = None
    carry: Annotated[list[str] | None, Option(metavar="A,B,C:F", help="Copy these columns into the result.")] = None

    def _build_read_options(self) -> ReadOptions:
        return replace(super()._build_read_options(), carried_columns=tuple(self.carry or ()))

    def add_carried_columns(self, rows: FileRows, destination: Destination) -> FileRows:
        """Return `rows` with the columns of --carry, or raise if `destination` cannot store them."""
        if not self.carry:
            return rows
        import pyarrow as pa

        from tiledist.formats.table.keys import read_carried

        with prefix_errors(rows.source):
            table = rows.require_table("--carry")
            carried = read_carried(table, table.names.select_positions(self.carry, "--carry"))
        destination.require_writable(pa.schema([(name, column.type) for name, column in carried.items()]))
        return replace(rows, carried_columns=carried)

    def get_fit_options(self) -> dict[str, Any]:
        """Return the options specific to ``cmeans`` that are set."""
        names = [
            field.name for field in fields(self) if field.name not in {shared.name for shared in fields(Invocation)}
        ]
        return {name: value for name in names if name != "carry" and (value := getattr(self, name)) is not None}

    def read_weighted_rows(self, path: Path) -> tuple[FileRows, np.ndarray | None]:
        """Read the rows, and split the column of --sample-weight from their features."""
        name = self.sample_weight
        if name and (self._should_read_strings() or not self._measure.input_type.is_matrix):
            return self._read_rows_and_weight_column(path, name)
        rows, _ = (replace(self, columns=[*self.columns, name]) if name and self.columns else self).read_inputs(path)
        if name is None:
            return rows, None
        feature_count = rows.values.shape[1]
        weight_index = ColumnNames(rows.columns or ()).find_by_name(name)
        positions = list(rows.positions) if len(rows.positions) == feature_count else list(range(feature_count))
        if weight_index is None and name.isdecimal() and int(name) - 1 in positions:
            weight_index = positions.index(int(name) - 1)
        if weight_index is None or feature_count == 1:
            raise ValueError(
                f"{rows.source}: --sample-weight {name!r} must be a numeric column in addition to the features"
            )
        self.print_notes([f"{rows.source}: column {name} holds the sample weights, and is not a feature"])
        feature_names = rows.columns and rows.columns[:weight_index] + rows.columns[weight_index + 1 :]
        source_columns = tuple(
            field for field in rows.source_columns if not rows.columns or field != rows.columns[weight_index]
        )
        values = wrap_large_memory_map(rows.values, self._build_read_options().max_loaded_bytes)
        features = values.take([index for index in range(feature_count) if index != weight_index], 1)
        weights = values.take(weight_index, 1)
        return replace(rows, values=features, columns=feature_names, source_columns=source_columns), weights

    def _read_rows_and_weight_column(self, path: Path, name: str) -> tuple[FileRows, np.ndarray]:
        """Read rows that are not a numeric matrix without the column `name`, and that column as weights."""
        from tiledist.formats.table.keys import read_priority

        rows, _ = (self if self.columns else replace(self, exclude=[*(self.exclude or ()), name])).read_inputs(path)
        with prefix_errors(rows.source):
            table = rows.require_table("--sample-weight")
            if (position := table.names.find_position(name)) is None:
                raise table.names.build_unknown_error(name, "for --sample-weight")
            return rows, read_priority(table, position)

    def read_rows_for_model(self, path: Path, model: td.FuzzyPartition, model_path: Path) -> FileRows:
        """Read rows with a model's features."""
        columns = source_columns = tuple(map(str, model.columns or ()))
        if not all(isinstance(name, str) for name in model.columns or ()):
            columns = source_columns = ()
        invocation, fitted = self, model._medoid_measure
        if fitted is not None:  # The measure decides how the file is read.
            input_type = fitted.measure.input_type
            invocation = replace(self, metric=model.metric, strings=input_type is InputType.STRINGS)
            if input_type in (InputType.STRINGS, InputType.TABLE, InputType.PLACES, InputType.BOXES):
                return replace(invocation, columns=self.columns or list(columns)).read_inputs(path)[0]
        reference = FileRows(str(model_path), model.centers, columns=columns or None, source_columns=source_columns)
        rows = read_rows(path, replace(invocation._build_read_options(), reference=reference))
        self.check_row_order(rows)
        self.print_diagnostics(rows)
        return rows

    def _read_memberships(self, path: Path, rows: FileRows) -> np.ndarray:
        """Read the columns membership_0, membership_1, ... of a file or, if it has none, all its numeric columns."""
        options = ReadOptions(encoding=self.encoding, array="memberships" if path.suffix == ".npz" else None)
        with suppress(ValueError):  # The second read reports any error other than the absence of this column.
            names = (
                read_rows(path, replace(options, columns=("membership_0",))).require_table("--init-memberships").names
            )
            columns = takewhile(lambda name: names.find_by_name(name) is not None, map("membership_{}".format, count()))
            options = replace(options, columns=tuple(columns))
        memberships = np.asarray(read_rows(path, options).values)
        if len(memberships) != len(rows.values):
            raise ValueError(
                f"{path} has memberships of {len(memberships):,} rows, but {rows.source} has {len(rows.values):,}"
            )
        return memberships

    def fit_model(
        self, run: BatchRun, rows: FileRows, weights: np.ndarray | None, cluster_counts: Any
    ) -> td.FuzzyPartition:
        """Cluster the rows."""
        arguments: dict[str, Any] = self.build_arguments(rows) | self.get_fit_options() | {"sample_weight": weights}
        if self.init is not None:
            arguments["init"] = self.read_with_reference(self.init, rows).values
            cluster_counts = cluster_counts or len(arguments["init"])
        if path := arguments.pop("init_memberships", None):
            arguments["init"] = memberships = self._read_memberships(path, rows)
            if cluster_counts not in (None, memberships.shape[1]):
                raise ValueError(f"{path} has memberships of {memberships.shape[1]} clusters; omit -c")
            cluster_counts = memberships.shape[1]
        if self.m not in (None, "auto"):
            try:
                arguments["m"] = [float(text) for text in arguments["m"].split(",")]
            except ValueError:
                raise ValueError(
                    f"-m takes auto or a number above 1, or a list such as 1.2,1.5; not {self.m!r}"
                ) from None
        model = run.require_result(td.cmeans(rows.values, cluster_counts, context=run.context, **arguments))
        if model.columns is None and (names := get_column_names(rows)):
            model.columns = list(names)
        return model
