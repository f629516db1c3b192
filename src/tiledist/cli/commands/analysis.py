"""The ``similarity``, ``association`` and ``fuzzy`` commands."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

import tiledist as td
from tiledist.cli.invocation import Invocation
from tiledist.cli.messages import translate_messages
from tiledist.cli.options import BATCH_OPTIONS, READING_OPTIONS, FileArgument, add_shared_options, list_other_options
from tiledist.cli.parser import Argument, Option
from tiledist.cli.startup import finish_startup
from tiledist.formats import FileRows, build_matrix_result, build_table_result
from tiledist.runtime.options import OPTION_NAMES
from tiledist.tables.arrow_arrays import strings_to_arrow
from tiledist.tables.names import ColumnNames

_TABLE_OPTIONS = {*READING_OPTIONS, "output", "transpose", "quiet"}


@add_shared_options(Invocation, stored_name=None, without=BATCH_OPTIONS)
def run_similarity(
    invocation: Invocation,
    file: FileArgument,
    other: Annotated[Path | None, Argument(help="The rows to compare with. [default: FILE itself]")] = None,
    kind: Annotated[
        Literal["natural", "inverse", "exponential", "complement", "signed", "minmax"],
        Option(metavar="KIND", help="natural (the measure's own), inverse, exponential, complement, signed or minmax."),
    ] = "natural",
) -> None:
    """Compute the similarity of every pair of rows. Larger is closer.

    The result has the layout and the formats of pairwise. The kinds other than natural are 1/(1+d), exp(-d), 1-d, 1-2d,
    and 1 to 0 from the smallest distance to the largest. Natural is inverse for a measure without one of its own.

    \b
    Examples:
      tiledist similarity examples/iris.csv --metric cosine -o cosines.csv
      tiledist similarity a.csv b.csv --kind exponential -o kernel.npy
    """
    destination = invocation.build_destination(file, other, result_kinds=("table", "arrays", "array", "store"))
    finish_startup()
    left, right = invocation.read_inputs(file, other)
    arguments, x, y = invocation.build_arguments(left, right), left.values, right and right.values
    out = destination if destination.suffix in (".npy", ".zarr") else None
    with translate_messages(left, right):
        similarities = td.similarity(x, y, kind=kind, out=out, **arguments)
    if out is None:
        result = build_matrix_result(similarities, left, right or left)
        arrays = {"similarities" if name == "distances" else name: array for name, array in result.arrays.items()}
        invocation.write_result(destination, replace(result, arrays=arrays))


def _read_numbers(invocation: Invocation, file: Path) -> tuple[FileRows, list[str]]:
    """Return the rows in memory, and their feature names. Unnamed features are numbered from 1."""
    finish_startup()
    rows = invocation.read_files(file)[0]
    rows = replace(rows, values=np.asarray(rows.values))
    positions = rows.positions if len(rows.positions) == rows.values.shape[1] else range(rows.values.shape[1])
    return rows, list(rows.columns or (str(position + 1) for position in positions))


@add_shared_options(
    Invocation, stored_name=None, without=list_other_options({*_TABLE_OPTIONS, "device", "threads", "memory"})
)
def run_association(
    invocation: Invocation,
    file: FileArgument,
    method: Annotated[
        Literal["pearson", "spearman", "kendall"] | None, Option(help="The correlation. [default: pearson]")
    ] = None,
    multiple: Annotated[
        str | None, Option(metavar="COLUMN", help="Correlate this column with its linear fit from the others.")
    ] = None,
    concordance: Annotated[bool, Option("--concordance", help="Kendall's W, with the columns as raters.")] = False,
) -> None:
    """Correlate every two columns, and test each correlation against 0.

    The result has the columns column, other, coefficient, statistic and p_value. Incomplete rows are left out.

    \b
    Examples:
      tiledist association examples/iris.csv --method spearman
      tiledist association examples/iris.csv --multiple petal_width
    """
    if (method is not None) + (multiple is not None) + concordance > 1:
        raise ValueError("pass only one of --method, --multiple and --concordance")
    destination = invocation.build_destination(file)
    rows, names = _read_numbers(invocation, file)
    with translate_messages(rows):
        if multiple is not None:
            if (position := ColumnNames(names).find_by_name(multiple)) is None:
                raise ValueError(f"{rows.source}: has no feature {multiple!r} for --multiple")
            table = td.multiple_correlation(rows.values, position).table()
        elif concordance:
            table = td.concordance(rows.values).table()
        else:
            options = {name: value for name, value in invocation.build_arguments(rows).items() if name in OPTION_NAMES}
            table = td.association(rows.values, method or "pearson", **options).table()
    columns = {
        name: strings_to_arrow([names[i] for i in values]) if name in ("column", "other") else np.asarray(values)
        for name, values in table.items()
    }
    invocation.write_result(destination, build_table_result(columns))


@add_shared_options(Invocation, stored_name=None, without=list_other_options(_TABLE_OPTIONS))
def run_fuzzy(
    invocation: Invocation,
    file: FileArgument,
    sets: Annotated[Literal["rows", "columns"], Option(help="Whether each row or each column is a set.")] = "rows",
    crisp: Annotated[bool, Option("--crisp", help="Write the nearest crisp sets in place of the properties.")] = False,
) -> None:
    """Describe fuzzy sets, whose memberships are from 0 to 1.

    The result has the columns id, cardinality, entropy, linear_fuzziness and quadratic_fuzziness.

    \b
    Examples:
      tiledist fuzzy grades.csv --id name
      tiledist fuzzy memberships.npy --sets columns
    """
    destination = invocation.build_destination(file)
    rows, names = _read_numbers(invocation, file)
    values, axis = rows.values, 1 if sets == "rows" else 0
    ids = np.arange(len(values)) if rows.ids is None else rows.ids
    with translate_messages(rows):
        if crisp:
            memberships = td.fuzzy.nearest_crisp(values)
            labeled = build_matrix_result(memberships, rows, replace(rows, ids=strings_to_arrow(names)))
            invocation.write_result(destination, replace(labeled, arrays={"memberships": memberships}))
            return
        columns = {
            "id": ids if axis else strings_to_arrow(names),
            "cardinality": td.fuzzy.cardinality(values, axis=axis),
            "entropy": td.fuzzy.entropy(values, axis=axis),
            **{f"{kind}_fuzziness": td.fuzzy.fuzziness(values, kind, axis=axis) for kind in ("linear", "quadratic")},
        }
    invocation.write_result(destination, build_table_result(columns))
