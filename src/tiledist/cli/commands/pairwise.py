"""The ``pairwise`` command."""

from pathlib import Path
from typing import Annotated

import numpy as np

import tiledist as td
from tiledist.cli import stored_names
from tiledist.cli.invocation import Invocation
from tiledist.cli.messages import translate_messages
from tiledist.cli.options import FileArgument, add_shared_options
from tiledist.cli.parser import Argument, Option
from tiledist.cli.plots import load_plotter
from tiledist.formats import build_matrix_result
from tiledist.formats.output.destination import publish_together
from tiledist.formats.output.output_file import OutputFile
from tiledist.formats.registry import import_format


@add_shared_options(Invocation, stored_name=stored_names.PAIRWISE)
def run_pairwise(
    invocation: Invocation,
    file: FileArgument,
    other: Annotated[Path | None, Argument(help="The rows to compare with. [default: FILE itself]")] = None,
    condensed: Annotated[bool, Option("--condensed", help="Each pair of one file once, in SciPy's order.")] = False,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Also plot a heat map: .png, .svg, .pdf.")] = None,
) -> None:
    """Compute the distance between every pair of rows.

    The result is a labeled table (.csv, .tsv, .parquet) or a matrix (.npy, .npz, .zarr), with a row for each row of
    FILE and a column for each row of OTHER.

    \b
    Examples:
      tiledist pairwise examples/iris.csv -o iris.npy
      tiledist pairwise counts.tsv --id sample --metric braycurtis -o matrix.tsv --plot matrix.png
      tiledist pairwise a.csv b.csv --metric minkowski --p 3
    """
    if condensed and other is not None:
        raise ValueError("--condensed lists the pairs within one file; omit it to compare two files")
    destination = invocation.build_destination(file, other, result_kinds=("table", "arrays", "array", "store"))
    plotter = load_plotter("heat_map", plot)
    plot_file = OutputFile(plot, destination.inputs) if plot else None
    out = destination if destination.suffix in (".npy", ".zarr") else None
    with invocation.open_run(destination) as run, publish_together(destination, plot_file):
        left, right = invocation.read_inputs(file, other)
        if not condensed and (ids := (right or left).ids) is not None:
            destination.require_matrix_labels(ids)
        arguments = invocation.build_arguments(left, right)
        arguments["context"] = run.context
        try:
            with translate_messages(left, right):
                if right is None:
                    distances = td.pdist(left.values, square=not condensed, out=out, **arguments)
                else:
                    distances = td.cdist(left.values, right.values, out=out, **arguments)
        except MemoryError as error:
            size_message, separator, _ = str(error).partition("; pass out=")
            if not separator:
                raise
            raise MemoryError(
                f"{size_message}; write a .npy file, which is filled on disk, or use knn or radius"
            ) from error
        run.require_result(distances)
        if plot_file:
            if out is not None and (path := out.staged_path):
                distances = (
                    np.load(path, "r")
                    if out.suffix == ".npy"
                    else import_format("binary.stores").open_zarr_read_only(path)
                )
            metric_label = invocation.metric + f" ({invocation.unit})" * bool(invocation.unit)
            with plot_file.open_stream() as stream:
                plotter.write_plot(distances, left, right or left, metric_label, stream, plot_file.suffix)
        if out is None:
            invocation.write_result(destination, build_matrix_result(distances, left, right or left))
