"""The ``cmeans`` command."""

import json
import os
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import tiledist as td
from tiledist.cli import stored_names
from tiledist.cli.cmeans_invocation import CMeansInvocation, build_file_option
from tiledist.cli.cmeans_results import LabeledRows
from tiledist.cli.messages import translate_messages
from tiledist.cli.options import add_shared_options
from tiledist.cli.parser import Argument, Option
from tiledist.cli.plots import import_plot_module, load_plotter
from tiledist.clustering import storage
from tiledist.formats.output.destination import publish_together
from tiledist.formats.output.output_file import OutputFile
from tiledist.runtime.options import OPTION_NAMES

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
_LOSSLESS_SUFFIXES = (".png", ".tif", ".tiff")
_COUNT_RANGE_PATTERN = re.compile(r"(\d{1,7})(?:(?:-|:|\.\.)(\d{1,7}))?")


def _parse_cluster_counts(text: str) -> int | list[int]:
    """Return the cluster count or counts of -c.

    >>> _parse_cluster_counts("3"), _parse_cluster_counts("2-4,8")
    (3, [2, 3, 4, 8])
    """
    cluster_counts: list[int] = []
    for part in text.split(","):
        match = _COUNT_RANGE_PATTERN.fullmatch(part.strip())
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]):
            raise ValueError(f"-c takes a number of clusters, a range such as 2-10 or a list such as 3,5; not {text!r}")
        cluster_counts += range(int(match[1]), int(match[2] or match[1]) + 1)
    return cluster_counts if len(cluster_counts) > 1 else cluster_counts[0]


def _validate_options(
    invocation: CMeansInvocation, clusters: str | None, model: Path | None, outputs: list[Path | None]
) -> None:
    if invocation.init and invocation.init_memberships:
        raise ValueError("give --init or --init-memberships, not both")
    if model is None and not (clusters is not None or invocation.init or invocation.init_memberships):
        raise ValueError("give the number of clusters, as in -c 3 or -c 2-10, or a saved --model")
    if model is not None:
        fit_options = {
            "clusters": clusters,
            "metric": None if invocation.metric == "euclidean" else invocation.metric,
            **invocation.get_fit_options(),
        }
        fit_options |= {
            "dry_run": invocation.dry_run or None,
            "scale": invocation.scale,
            "weights": invocation.weights,
            "V": invocation.variances,
            "VI": invocation.inverse_covariance,
            "cov": invocation.covariance_matrix,
            **invocation._get_scalar_parameters(),
        }
        if name := next((name for name, value in fit_options.items() if value is not None), None):
            raise ValueError(f"--model labels rows without fitting, so --{name.replace('_', '-')} does not apply")
    _reject_shared_paths(outputs)


def _add_number(path: Path, cluster: int) -> Path:
    return path.with_stem(f"{path.stem}_{cluster}")


def _reject_shared_paths(outputs: list[Path | None]) -> None:
    paths = [os.path.realpath(path) if str(path) != "-" else "-" for path in outputs if path is not None]
    if duplicate_path := next((path for path in paths if paths.count(path) > 1), None):
        raise ValueError(
            f"two outputs go to {'standard output' if duplicate_path == '-' else duplicate_path}; give each a file"
        )


def _validate_image_options(invocation: CMeansInvocation, file: Path, image_outputs: dict[str, Path | None]) -> None:
    """Raise for options that need an image if `file` is none, and otherwise for those that need a table."""
    is_image = file.suffix.lower() in _IMAGE_SUFFIXES
    for flag, path in image_outputs.items():
        if path is not None and not is_image:
            raise ValueError(f"{flag} needs an image, but {file} is not a PNG, JPEG or TIFF file")
        if path is not None and path.suffix.lower() not in _LOSSLESS_SUFFIXES:
            raise ValueError(f"{path}: the suffix of {flag} must be one of {', '.join(_LOSSLESS_SUFFIXES)}")
    if is_image and invocation.output is None and not any(image_outputs.values()):
        raise ValueError(f"{file} is an image; name the segmented one, as in -o segmented.png, or a --mask")
    if is_image and any(getattr(invocation, name) for name in ("id", "columns", "exclude", "carry", "sample_weight")):
        raise ValueError(f"{file} is an image, so --id, --columns, --exclude, --carry and --sample-weight do not apply")


@add_shared_options(CMeansInvocation, stored_name=stored_names.CMEANS, without=("shard",))
def run_cmeans(
    invocation: CMeansInvocation,
    file: Annotated[
        Path,
        Argument(
            metavar="FILE", help="Rows (.csv, .tsv, .parquet, .npy, or - for text), or an image (.png, .jpg, .tif)."
        ),
    ],
    clusters: Annotated[
        str | None, Option("--clusters", "-c", metavar="N", help="The cluster count; 2-10 or 3,5,8 selects the best.")
    ] = None,
    top: Annotated[int | None, Option(min=0, metavar="N", help="Write only each row's N largest memberships.")] = None,
    centers: Annotated[
        Path | None, build_file_option("--centers", "Write the centers, a row for each cluster.")
    ] = None,
    summary: Annotated[Path | None, build_file_option("--summary", "Write the summary as JSON.")] = None,
    plot: Annotated[
        Path | None,
        build_file_option("--plot", "Plot the clusters, profiles and criteria: .png, .svg, .pdf."),
    ] = None,
    mask: Annotated[Path | None, build_file_option("--mask", "Write an image's labels as pixels: .png, .tif.")] = None,
    membership_images: Annotated[
        Path | None,
        build_file_option("--membership-images", "Write an image for each cluster: u.png gives u_0.png, ..."),
    ] = None,
    save_model: Annotated[Path | None, build_file_option("--save-model", "Write the model, for --model.")] = None,
    model: Annotated[Path | None, build_file_option("--model", "Label FILE by a saved model, without fitting.")] = None,
) -> None:
    """Cluster the rows by fuzzy c-means.

    The result has each row's id, label and memberships (.csv, .tsv, .parquet), the arrays labels, memberships and
    centers (.npz), or the memberships alone (.npy). A summary goes to standard error. Given an image, it clusters the
    pixels' colors, and -o may be the segmented image.

    \b
    Examples:
      tiledist cmeans examples/iris.csv -c 3
      tiledist cmeans examples/iris.csv -c 2-8 --plot iris.png --save-model iris.npz -o labels.csv
      tiledist cmeans new.csv --model iris.npz --top 2
      tiledist cmeans names.csv --columns name --metric levenshtein -c 20 --carry city
      tiledist cmeans photo.jpg -c 6 -o segmented.png
      tiledist cmeans scene.tif -c 5 --mask labels.tif --membership-images memberships.tif
    """
    is_image = file.suffix.lower() in _IMAGE_SUFFIXES
    writes_image = invocation.output is not None and invocation.output.suffix.lower() in _IMAGE_SUFFIXES
    output_paths = [invocation.output or Path("-"), centers, summary, plot, save_model, mask]
    _validate_options(invocation, clusters, model, output_paths)
    _validate_image_options(invocation, file, {"--mask": mask, "--membership-images": membership_images})
    if save_model and ":" in invocation.metric:
        raise ValueError("--save-model cannot store a measure of your own, which is code")
    if top is not None and invocation.output is not None and invocation.output.suffix.lower() == ".npy":
        raise ValueError("a .npy file cannot record which clusters --top chose; write a table or .npz")
    cluster_counts = None if clusters is None else _parse_cluster_counts(clusters)
    plotter = load_plotter("cmeans", plot)
    image_module: Any = is_image and import_plot_module("image", "an image")
    array_parameters = (
        invocation.weights,
        invocation.variances,
        invocation.inverse_covariance,
        invocation.covariance_matrix,
    )
    inputs = [
        Path(path)
        for path in (file, invocation.init, invocation.init_memberships, model, *array_parameters)
        if path is not None
    ]
    result_kinds: Any = ("table", "arrays", "array")
    output: Any = (
        OutputFile(str(invocation.output), inputs)
        if is_image and writes_image
        else invocation.build_destination(*inputs, result_kinds=["table"] if invocation.carry else result_kinds)
    )
    centers_output = invocation.build_destination(*inputs, result_kinds=result_kinds, path=centers) if centers else None
    summary_file, plot_file, model_file, mask_file = (
        OutputFile(path, inputs) if path else None for path in (summary, plot, save_model, mask)
    )
    if membership_images:
        OutputFile(_add_number(membership_images, 0), inputs)  # Its directory is validated before the fit.

    with invocation.open_run(output) as run, ExitStack() as stack:
        saved_model = model and td.FuzzyPartition.load(model)
        if is_image:
            image_pixels = image_module.ImagePixels.from_file(file)
            if writes_image:
                image_pixels.validate_segmented_suffix(output.path)
            rows, weights = image_pixels.rows, None
            invocation = replace(invocation, dtype=invocation.dtype or "float32")
        elif model and saved_model:
            rows, weights = invocation.read_rows_for_model(file, saved_model, model), None
        else:
            rows, weights = invocation.read_weighted_rows(file)
        rows = invocation.add_carried_columns(rows, output)
        options = {name: value for name, value in invocation.build_arguments(rows).items() if name in OPTION_NAMES}
        options["context"] = run.context
        if invocation.scheduler:  # The memberships of rows in memory are computed on the client, which may have no GPU.
            options["device"] = "cpu" if invocation.device == "cpu" else "auto"
        with translate_messages(rows):
            fitted_model = saved_model or invocation.fit_model(run, rows, weights, cluster_counts)
            labels = fitted_model.predict(rows.values, **options) if model else fitted_model.labels
        labeled = LabeledRows(fitted_model, rows, labels, options)
        invocation.print_notes(labeled.format_summary(is_new_fit=not model))

        paths = [_add_number(membership_images, i) for i in range(fitted_model.n_clusters)] if membership_images else []
        _reject_shared_paths([*output_paths, *paths])
        membership_files = [OutputFile(path, inputs) for path in paths]
        stack.enter_context(
            publish_together(output, centers_output, summary_file, plot_file, model_file, mask_file, *membership_files)
        )
        if model_file:
            with model_file.open_stream() as stream:
                storage.write_model(fitted_model, stream)
        if summary_file:
            with summary_file.open_stream() as stream:
                stream.write(json.dumps(labeled.build_summary(), indent=2, default=str).encode() + b"\n")
        if centers_output:
            if labeled.center_values.dtype == object and centers_output.suffix in (".npy", ".npz"):
                raise ValueError(f"{centers}: these medoids are not numbers; write a table")
            invocation.write_result(centers_output, labeled.build_centers_result())
        if plot_file:
            with plot_file.open_stream() as stream:
                plotter.write_plot(labeled, stream, plot_file.suffix)
        if mask_file:
            image_pixels.write_mask(labeled, mask_file)
        if membership_files:
            image_pixels.write_membership_images(labeled, membership_files)
        if is_image and writes_image:
            with output.open_stream() as stream:
                image_pixels.write_segmented_image(labeled, stream, output.suffix)
        elif invocation.output or not is_image:
            labeled = image_pixels.add_transparent_pixels(labeled) if is_image else labeled
            invocation.write_result(output, labeled.build_result(top, output.suffix))
