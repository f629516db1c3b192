"""The ``compare`` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import tiledist as td
from tiledist.cli.invocation import Invocation
from tiledist.cli.messages import escape_control_characters, translate_messages
from tiledist.cli.options import READING_OPTIONS, FileArgument, add_shared_options, list_other_options
from tiledist.cli.parser import Option
from tiledist.cli.plots import load_plotter
from tiledist.cli.startup import finish_startup
from tiledist.formats import FileRows, build_table_result
from tiledist.formats.output.destination import publish_together
from tiledist.formats.output.output_file import OutputFile
from tiledist.runtime.options import OPTION_NAMES

_SUPPORTED_OPTIONS = {*READING_OPTIONS, "device", "threads", "memory", "quiet"}


def _read_labeled_rows(invocation: Invocation, file: Path, labels: str | None) -> tuple[FileRows, Any]:
    """Return the rows and the column `labels`, which is read as ids are: verbatim, and never as a feature."""
    if labels is None:
        return invocation.read_files(file)[0], None
    try:
        rows, _ = replace(
            invocation, id=labels, exclude=[*(invocation.exclude or ()), *filter(None, [invocation.id])], quiet=True
        ).read_files(file)
    except ValueError as error:
        raise ValueError(str(error).replace("for --id", "for --labels")) from error
    if rows.ids is None or not rows.has_id_column:
        raise ValueError(f"{rows.source}: has no column {labels!r} for --labels")
    invocation.print_notes(
        f"{rows.source}: {note}" for note in rows.notes if not note.startswith("the ids are not unique")
    )
    return rows, rows.ids.to_pylist()


@add_shared_options(Invocation, stored_name=None, without=list_other_options(_SUPPORTED_OPTIONS))
def run_compare(
    invocation: Invocation,
    file: FileArgument,
    metrics: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The measures, as in 'cosine,minkowski p=3'. [default: up to ten that suit FILE]"),
    ] = None,
    labels: Annotated[str | None, Option(metavar="COLUMN", help="The rows' classes, for kNN accuracy.")] = None,
    scale: Annotated[str | None, Option(metavar="standard|range", help="Scale the features for all --metrics.")] = None,
    k: Annotated[int, Option("-k", "--k", min=1, metavar="N", help="Neighbors for each row.")] = 5,
    noise: Annotated[float, Option(metavar="FRACTION", help="The noise, in standard deviations of a feature.")] = 0.05,
    sample: Annotated[int, Option(metavar="N", help="The maximum number of rows to use.")] = 2000,
    seed: Annotated[int, Option(min=0, metavar="N", help="The seed of the sample and the noise.")] = 0,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write the table too.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Plot the statistics: .png, .svg, .pdf.")] = None,
) -> None:
    """Evaluate several measures on the rows, and recommend one.

    For each measure: how far distances move under noise, how many neighbors survive it, how many it shares with the
    other measures, the contrast between nearest and farthest, and with --labels the leave-one-out accuracy.

    \b
    Examples:
      tiledist compare examples/iris.csv --labels species
      tiledist compare counts.tsv --id sample --plot measures.png
      tiledist compare examples/iris.csv --metrics 'euclidean,euclidean scale=range,minkowski p=3'
    """
    from tiledist.analysis.candidates import DEFAULT_METRICS, parse_candidates
    from tiledist.tables.arrow_arrays import strings_to_arrow

    metric_specs = [name for text in metrics or () for name in text.split(",")]
    if scale is not None:
        metric_specs = [
            name if "scale=" in name else f"{name} scale={scale}" for name in metric_specs or DEFAULT_METRICS
        ]
    if metric_specs:
        with translate_messages():
            parse_candidates(metric_specs)  # Raises for an invalid name before the input is read.
    plotter, plot_file = load_plotter("comparison", plot), OutputFile(plot, [file]) if plot else None
    destination = invocation.build_destination(file, path=output) if output else None
    finish_startup()
    rows, classes = _read_labeled_rows(invocation, file, labels)
    options = {name: value for name, value in invocation.build_arguments(rows).items() if name in OPTION_NAMES}
    with translate_messages(rows):
        settings = {"k": k, "noise": noise, "sample": sample, "seed": seed, **options}
        column_names = rows.columns or [position + 1 for position in rows.positions] or None
        comparison = td.compare(
            rows.values,
            metric_specs or None,
            labels=classes,
            columns=column_names if len(column_names or ()) == rows.values.shape[1] else None,
            **settings,
        )
    with publish_together(destination, plot_file):
        if plot_file:
            with plot_file.open_stream() as stream:
                plotter.write_plot(comparison, stream, plot_file.suffix)
        if destination:
            invocation.write_result(
                destination, build_table_result(comparison.table() | {"measure": strings_to_arrow(comparison.measures)})
            )
    if not destination or destination.path is not None:
        print("\n".join(map(escape_control_characters, str(comparison).splitlines())))
