"""The options that every computing command takes, declared once."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from tiledist.catalog import get_scalar_parameter_help
from tiledist.cli.parser import Argument, Option
from tiledist.cli.saved_index import is_saved_index, read_index_metric
from tiledist.formats.paths import split_suffix

FileArgument = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="Rows: .csv, .tsv, .xlsx, .parquet (or a directory or quoted glob), .arrow, .jsonl, .npy, .npz, "
        ".zarr, .h5, .h5ad, .safetensors, .mtx, .mat, .vec, .biom, .fps, .fvecs, .fbin and related formats; a URL "
        "of Parquet or Zarr; or - for standard input.",
    ),
]

_NUMBERS_METAVAR = "NUMBERS|FILE"


class CommandRecord(NamedTuple):
    """A command's stored name and option values, as a checkpoint manifest records them.

    `merge_backend` is set only by ``merge``, to the backend that computed the shards.
    """

    command: str
    values: Mapping[str, Any]
    merge_backend: str | None = None


def _add_scalar_parameter_fields[Class: type](options_class: Class) -> Class:
    """Add a field for each scalar parameter of the measures, before the field `scale`."""
    fields = list(inspect.get_annotations(options_class).items())
    for name, text in get_scalar_parameter_help().items():
        field = name, Annotated[float | None, Option(metavar="NUMBER", help=text)]
        fields.insert([field_name for field_name, _ in fields].index("scale"), field)
        setattr(options_class, name, None)
    options_class.__annotations__ = dict(fields)
    return options_class


@dataclass(frozen=True, eq=False, repr=False)
@_add_scalar_parameter_fields
class SharedOptions:
    """Each field except `record` is a command-line option, in the order of --help.

    Checkpoint manifests store the options by field name, so the names are part of the stored format.
    """

    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The output file; its suffix sets the format. [default: CSV on stdout; a preview on a terminal]",
        ),
    ] = None
    metric: Annotated[
        str,
        Option(
            metavar="NAME",
            help="A name from 'tiledist metrics', such as cosine, jaccard or levenshtein; or FILE.py:NAME. "
            "[default: euclidean, or tanimoto for .fps]",
            has_default=False,
        ),
    ] = "euclidean"

    id: Annotated[
        str | None, Option("--id", metavar="COLUMN", help="The column of row ids. [default: indices from 0]")
    ] = None
    columns: Annotated[
        list[str] | None,
        Option(metavar="A,B,C:F", help="The features: names, positions from 1, or ranges. [default: all numeric]"),
    ] = None
    exclude: Annotated[list[str] | None, Option(metavar="A,B,C:F", help="Columns that are not features.")] = None

    scale: Annotated[
        Literal["standard", "range"] | None, Option(help="Divide each feature by its standard deviation or range.")
    ] = None
    weights: Annotated[
        str | None, Option(metavar=_NUMBERS_METAVAR, help="A weight for each feature, as in 1,0.5,2.")
    ] = None
    variances: Annotated[str | None, Option("--V", metavar=_NUMBERS_METAVAR, help="The variances of seuclidean.")] = (
        None
    )
    inverse_covariance: Annotated[
        str | None, Option("--VI", metavar=_NUMBERS_METAVAR, help="The inverse covariance matrix of mahalanobis.")
    ] = None
    covariance_matrix: Annotated[
        str | None, Option("--cov", metavar=_NUMBERS_METAVAR, help="The covariance matrix of mahalanobis.")
    ] = None
    normalize: Annotated[
        bool | None,
        Option("--normalize/--no-normalize", help="Whether hamming or an edit distance is scaled to [0, 1]."),
    ] = None
    process: Annotated[
        str | None,
        Option(metavar="STEP,...", help="What to ignore in strings: case, accents, punctuation, token_order, or all."),
    ] = None
    strings: Annotated[bool, Option("--strings", help="For hamming: the rows are strings, not numbers.")] = False
    packed: Annotated[
        bool | None, Option("--packed/--no-packed", help="For sets and hamming: whether each byte holds eight bits.")
    ] = None
    unit: Annotated[
        str | None, Option(metavar="NAME", help="For geographic distances: m, km, mi or rad. [default: m]")
    ] = None
    degrees: Annotated[
        bool | None, Option("--degrees/--radians", help="The unit of latitude and longitude. [default: degrees]")
    ] = None
    kinds: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=KIND,...", help="For gower: numeric, nominal, ordinal or asymmetric. [default: by type]"
        ),
    ] = None
    categories: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=A:B:C,...", help="For gower: an ordinal column's levels, lowest first."),
    ] = None
    ranges: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=LOW..HIGH,...", help="For gower: ranges to use instead of the fitted ones."),
    ] = None

    header: Annotated[bool | None, Option("--header/--no-header", help="Whether text has a row of column names.")] = (
        None
    )
    skip_rows: Annotated[int, Option(min=0, metavar="N", help="Lines to skip above the table.")] = 0
    delimiter: Annotated[str | None, Option(metavar="CHAR", help="The field delimiter: a character, tab or space.")] = (
        None
    )
    decimal: Annotated[Literal[".", ","] | None, Option(help="The decimal mark.")] = None
    quotes: Annotated[
        bool | None, Option("--quotes/--no-quotes", help="Whether a double quote can enclose a text field.")
    ] = None
    total_row: Annotated[
        bool | None, Option("--total-row/--no-total-row", help="Whether a last row labeled Total is skipped.")
    ] = None
    missing: Annotated[
        str | None,
        Option(metavar="MARKERS", help="The missing-value markers, as in NA,-999; '' for empty fields only."),
    ] = None
    file_order: Annotated[
        Literal["natural", "lexical"] | None,
        Option(help="Number the rows of several files with part-2 before part-10, or after it as pandas does."),
    ] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="The encoding of text, such as cp1252.")] = None
    array: Annotated[
        str | None,
        Option(
            "--array",
            "--sheet",
            metavar="NAME[,NAME]",
            help="The array, layer or sheet to read in a file that has several; or one name per file.",
        ),
    ] = None
    transpose: Annotated[
        bool | None,
        Option("--transpose/--no-transpose", help="Features are rows, and samples columns. [default: under '#OTU ID']"),
    ] = None

    device: Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")] = "auto"
    dtype: Annotated[
        str | None, Option(metavar="TYPE", help="The result dtype. [default: float32 for float32 files, else float64]")
    ] = None
    threads: Annotated[int | None, Option(min=1, metavar="N", help="CPU threads. [default: all cores]")] = None
    memory: Annotated[str | None, Option(metavar="SIZE", help="The memory budget, such as 2GB.")] = None
    quiet: Annotated[bool, Option("--quiet", help="Show warnings and errors, but no notes or progress.")] = False

    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")] = None
    gpus: Annotated[str | None, Option(metavar="all|0,1", help="Use several GPUs, with a worker for each.")] = None
    shard: Annotated[str | None, Option(metavar="I/N", help="Run shard I of N; see merge.")] = None
    dry_run: Annotated[bool, Option("--dry-run", help="Show the blocks, memory and output size, and exit.")] = False

    record: CommandRecord | None = None


READING_OPTIONS = {"id", "columns", "exclude", "header", "skip_rows", "delimiter", "decimal", "encoding", "array"}
READING_OPTIONS |= {"quotes", "total_row", "missing", "file_order"}
BATCH_OPTIONS = {"scheduler", "gpus", "shard", "dry_run"}


def list_other_options(names: Collection[str]) -> list[str]:
    """Return the fields of `SharedOptions` that are not among `names`."""
    return [name for name in inspect.get_annotations(SharedOptions) if name not in names]


def get_parameter_flag(parameter: str) -> str:
    """Return the flag that sets a measure's `parameter`."""
    return "--weights" if parameter == "w" else f"--{parameter.replace('_', '-')}"


def _choose_default_metric(*paths: Path | None) -> str:
    for path in filter(None, paths):
        if is_saved_index(path) and (metric := read_index_metric(path)):
            return metric
    has_fingerprints = any(split_suffix(path)[0] == ".fps" for path in paths if path is not None)
    return "tanimoto" if has_fingerprints else SharedOptions.metric


def add_shared_options(
    options_class: type, *, stored_name: str | None, without: Collection[str] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that adds the fields of the dataclass `options_class` to a command's options.

    The command receives them as one instance, in its first parameter. The fields in `without` keep their defaults.
    `stored_name` is the command's entry in `stored_names`, or None if it writes no checkpoints. Manifests store the
    command's other parameters by name, as they do the fields.
    """
    fields = [
        field
        for field in inspect.signature(options_class).parameters.values()
        if field.name not in (*without, "record")
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run_with_options(merge_backend: str | None = None, stored_metric: str | None = None, **values: Any) -> None:
            if values.get("metric", "") is None:
                values["metric"] = _choose_default_metric(
                    *map(values.get, ("file", "queries", "other", "against", "index"))
                )
            # A merge loads a formula from its own --metric, while the shards' spelling identifies their job.
            recorded_values = values | ({"metric": stored_metric} if stored_metric else {})
            record = None if stored_name is None else CommandRecord(stored_name, recorded_values, merge_backend)
            # The manifest of an earlier version lacks the options that were added since.
            shared = {field.name: values.pop(field.name) for field in fields if field.name in values}
            command(options_class(**shared, record=record), **values)

        command_parameters = list(inspect.signature(command, eval_str=True).parameters.values())[1:]
        parameters = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in command_parameters + fields
        ]
        run_with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_with_options

    return decorate
