"""The steps that commands share: check the output, read the rows, call the library, write the result.

A command is a function such as::

    @add_shared_options(Invocation, stored_name=stored_names.KNN)
    def run_knn(invocation: Invocation, file: FileArgument, k: Annotated[int, Option("-k")]) -> None:
        destination = invocation.build_destination(file)
        with invocation.open_run(destination) as run:
            rows, _ = invocation.read_inputs(file)
            arguments = invocation.build_arguments(rows)
            with translate_messages(rows):
                neighbors = run.require_result(td.knn(rows.values, k=k, context=run.context, **arguments))
            invocation.write_result(destination, build_table_result({...}))
"""

import shutil
import sys
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import tiledist as td
from tiledist.catalog import find_measure, get_scalar_parameter_help, metrics
from tiledist.cli.batch import BatchRun, open_batch_run
from tiledist.cli.column_settings import get_category_columns, parse_column_settings
from tiledist.cli.coordinates import order_coordinates
from tiledist.cli.formulas import load_formula
from tiledist.cli.messages import print_message, translate_messages
from tiledist.cli.options import SharedOptions, get_parameter_flag
from tiledist.cli.parameters import read_parameter
from tiledist.cli.saved_index import CUSTOM_METRIC, describe_index_rows, is_saved_index
from tiledist.cli.scaling_hint import SCALE_DEPENDENT_METRICS, describe_dominant_feature
from tiledist.cli.startup import finish_startup
from tiledist.formats import Destination, FileRows, ReadOptions, Result, read_file_pair, read_rows
from tiledist.formats.measure_options import get_measure_read_options
from tiledist.formats.output.remote import create_destination
from tiledist.formats.registry import ResultKind, find_format
from tiledist.formats.rows import STANDARD_STREAM
from tiledist.inputs.labeled_rows import label_rows
from tiledist.runtime.options import parse_memory
from tiledist.sources.urls import get_url, resolve_file_url
from tiledist_kernels.contract import InputType, Measure
from tiledist_kernels.measures import VARIANTS_BY_NAME

if TYPE_CHECKING:
    from tiledist.search.index import Index

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


class Invocation(SharedOptions):
    """One invocation of a command: its shared options, and the steps that they control."""

    @cached_property
    def saved_index(self) -> "Index | None":
        """The index that `open_index` has loaded."""
        return None

    def open_index(self, path: Path | None) -> Self:
        """If `path` is a saved index, return this invocation with that index and its measure."""
        if path is None or not is_saved_index(path):
            return self
        index = td.Index.load(path, **self._get_run_options())
        measure = index._fitted.measure
        if self.metric != CUSTOM_METRIC and self._measure.name != measure.name:
            raise ValueError(f"{path} is an index for {measure.name}; remove --metric {self.metric}")
        parameters = {**self._get_scalar_parameters(), **self._get_array_parameters(), **self._get_column_parameters()}
        if names := [*parameters, *["scale"] * bool(self.scale)]:
            raise ValueError(f"{path} is an index, whose parameters are fixed; remove {get_parameter_flag(names[0])}")
        invocation = replace(self)
        vars(invocation).update(saved_index=index, _measure=measure)
        return invocation

    def build_destination(
        self, *inputs: Path | None, result_kinds: Collection[ResultKind] = ("table", "arrays"), path: Path | None = None
    ) -> Destination:
        """Validate --output, or another `path`, against the input files. Call it before any computation."""
        parameters = [Path(text) for text in self._get_array_parameters().values()]
        return create_destination(path or self.output, [*filter(None, inputs), *parameters], result_kinds)

    def open_run(self, destination: Destination) -> AbstractContextManager[BatchRun]:
        """Return the context to read, compute and write in. A long run is checkpointed next to `destination`."""
        finish_startup()
        formula = repr(getattr(self._measure, "definition", None)) if ":" in self.metric else None
        return open_batch_run(self, destination, formula, self.print_notes)

    def read_inputs(
        self, first: Path, second: Path | None = None, **second_options: Any
    ) -> tuple[FileRows, FileRows | None]:
        """Return `read_files` for a job that measures distances, with a note if one feature would decide them."""
        left, right = self.read_files(first, second, **second_options)
        is_unscaled = not (self.scale or self.weights) and self.saved_index is None
        is_dense = self._measure.input_type is InputType.DENSE
        if is_unscaled and is_dense and not self.quiet and self._measure.name in SCALE_DEPENDENT_METRICS:
            self.print_notes(describe_dominant_feature(left))
        return left, right

    def read_files(
        self, first: Path, second: Path | None = None, **second_options: Any
    ) -> tuple[FileRows, FileRows | None]:
        """Read one file, or two with their features aligned, and print how they were read."""
        self._check_metric()
        options = self._build_read_options()
        index_rows = None if self.saved_index is None else describe_index_rows(first, self.saved_index)
        left, right = (
            (index_rows or read_rows(first, options), None)
            if second is None
            else read_file_pair(index_rows or first, second, options, **second_options)
        )
        self._text_cache.clear()
        inputs = [left] if right is None else [left, right]
        for rows in inputs:
            self._check_benchmark_metric(rows)
            self.check_row_order(rows)
            self.print_diagnostics(rows)
        if options.coordinates is not None:
            selections = [options.columns, second_options.get("second_columns") or options.columns]
            files = slice(index_rows is not None, len(inputs))  # An index has its coordinates in order.
            inputs[files] = order_coordinates(options.coordinates, inputs[files], selections[files])
            if index_rows is not None and right is not None:
                inputs[1] = replace(inputs[1], values=label_rows(inputs[1].values, None, [*options.coordinates.names]))
        return inputs[0], None if right is None else inputs[1]

    def print_diagnostics(self, rows: FileRows) -> None:
        """Print the notes and warnings from reading a file."""
        self.print_notes(f"{rows.source}: {note}" for note in rows.notes)
        for warning in rows.warnings:
            print_message("warning", f"{rows.source}: {warning}")

    def _check_benchmark_metric(self, rows: FileRows) -> None:
        if rows.metric not in (None, self.metric) and self.metric == SharedOptions.metric:
            name = rows.metric if rows.metric in metrics() else "NAME"
            raise ValueError(
                f"{rows.source} is a benchmark for {rows.metric}; pass --metric {name}, or --metric l2 to "
                "compute Euclidean distances anyway"
            )

    def check_row_order(self, rows: FileRows) -> None:
        """Raise an error if --output identifies rows by a position on which other tools would disagree."""
        if rows.is_order_ambiguous and self.output not in (None, STANDARD_STREAM):
            result_kind = find_format(self.output).result_kind
            if result_kind != "table" and not (result_kind == "arrays" and rows.has_id_column):
                raise ValueError(
                    f"{rows.source}: {self.output} identifies rows by position, and the order of these files is "
                    "ambiguous; pass --file-order natural for part-2 before part-10, or --file-order lexical for "
                    "the order of pandas, Polars and pyarrow"
                )

    @cached_property
    def _text_cache(self) -> dict[Any, Any]:
        return {}

    def read_with_reference(self, path: Path, reference: FileRows) -> FileRows:
        """Read another file, such as initial centers, with the features of `reference`."""
        return read_rows(path, ReadOptions(encoding=self.encoding, reference=reference))

    def _get_run_options(self) -> dict[str, Any]:
        return {
            "device": "cuda" if self.gpus else self.device,
            "dtype": self.dtype,
            "threads": self.threads,
            "memory": int(self.memory) if self.memory and self.memory.isdecimal() else self.memory,
            "progress": not self.quiet,
        }

    def build_arguments(self, rows: FileRows, other: FileRows | None = None) -> dict[str, Any]:
        """Return the keyword arguments of a library call on `rows`. Unset options are omitted."""
        if self.saved_index is not None:
            options = self._get_run_options() | {"dtype": self.saved_index._options.dtype}
            return {name: value for name, value in options.items() if value is not None}
        arguments: dict[str, Any] = {
            "metric": self.metric if ":" not in self.metric else self._measure,
            **self._get_scalar_parameters(),
            "scale": self.scale,
            **self._get_run_options(),
        }
        named_rows = other if other is not None and rows.columns is None else rows
        for name, text in self._get_array_parameters().items():
            arguments[name] = read_parameter(
                get_parameter_flag(name), text, named_rows, is_matrix=name in ("VI", "cov"), encoding=self.encoding
            )
        for name, texts in self._get_column_parameters().items():
            arguments[name] = parse_column_settings(name, texts, rows)
        return {name: value for name, value in arguments.items() if value is not None}

    def write_result(self, destination: Destination, result: Result) -> None:
        """Write `result` to `destination`, and print the writer's notes. Without -o, a terminal gets a preview."""
        result = result.limit_batches(parse_memory(self.memory)) if self.memory else result
        if destination.path is None and self.output is None and sys.stdout.isatty():
            from tiledist.cli.preview import format_preview

            print(*format_preview(result, shutil.get_terminal_size().columns), sep="\n")
            return
        self.print_notes(destination.write(result))

    def print_notes(self, notes: Iterable[str]) -> None:
        """Print `notes`, unless --quiet is set."""
        if not self.quiet:
            for note in notes:
                print_message("note", note)

    def _get_scalar_parameters(self) -> dict[str, Any]:
        names = *get_scalar_parameter_help(), "normalize", "unit", "degrees", "process"
        values = {name: getattr(self, name) for name in names}
        return {name: value for name, value in values.items() if value is not None}

    def _get_array_parameters(self) -> dict[str, str]:
        texts = {"w": self.weights, "V": self.variances, "VI": self.inverse_covariance, "cov": self.covariance_matrix}
        return {name: text for name, text in texts.items() if text is not None}

    def _get_column_parameters(self) -> dict[str, list[str]]:
        texts = {"kinds": self.kinds, "categories": self.categories, "ranges": self.ranges}
        return {name: values for name, values in texts.items() if values}

    @cached_property
    def _measure(self) -> Measure:
        with translate_messages():
            return load_formula(self.metric) if ":" in self.metric else find_measure(self.metric)

    def _check_metric(self) -> None:
        """Raise an error for an invalid metric or parameter, before any input is read."""
        metric = self.metric if ":" in self.metric else self._measure.name
        find_measure(self._measure.handle, {"scale": self.scale})
        for name in (*self._get_scalar_parameters(), *self._get_array_parameters(), *self._get_column_parameters()):
            supported_metrics = [other for other, traits in metrics().items() if name in traits.parameters]
            if metric not in supported_metrics:
                raise ValueError(
                    f"{get_parameter_flag(name)} does not apply to {metric}; "
                    f"it is for --metric {', '.join(supported_metrics)}"
                )

    def _should_read_strings(self) -> bool:
        """Return whether rows are strings. Hamming accepts numbers too, and a field such as 0110 may be either."""
        if self._measure.input_type is not InputType.STRINGS and not (self.strings or self.process):
            return False
        string_measures = {
            name: variant
            for name, variants in VARIANTS_BY_NAME.items()
            for variant in variants
            if variant.input_type is InputType.STRINGS
        }
        if self._measure.name not in string_measures or self._get_array_parameters():
            raise ValueError(f"--strings is for --metric {', '.join(string_measures)}, without --weights")
        string_measures[self._measure.name].bind(1, **self._get_scalar_parameters())
        return True

    def _get_output_directory(self) -> Path | None:
        """Return the directory of --output, or None if the output is a pipe, a device or a URL."""
        path = self.output and resolve_file_url(self.output)
        if path is None or get_url(path):
            return None
        if path == STANDARD_STREAM or (path.exists() and not (path.is_file() or path.is_dir())):
            return None
        return path.resolve().parent

    def _build_read_options(self) -> ReadOptions:
        delimiter = self.delimiter and _DELIMITER_NAMES.get(self.delimiter, self.delimiter)
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n'):
            raise ValueError(f"--delimiter must be one ASCII character, tab or space, not {self.delimiter!r}")
        measure_options = get_measure_read_options(self._measure)
        if self.packed and measure_options["comparison"] == "numbers":
            raise ValueError(f"--packed does not apply to {self.metric}; it is for hamming and the measures of sets")
        nominal, ordinal = get_category_columns(self._get_column_parameters())
        return ReadOptions(
            id=self.id,
            columns=tuple(self.columns or ()),
            exclude=tuple(self.exclude or ()),
            encoding=self.encoding,
            delimiter=delimiter,
            decimal=self.decimal,
            header=self.header,
            skip_rows=self.skip_rows,
            strings=self._should_read_strings(),
            nominal=nominal,
            ordinal=ordinal,
            packed=self.packed,
            quotes=self.quotes,
            total_row=self.total_row,
            missing=None if self.missing is None else tuple(filter(None, map(str.strip, self.missing.split(",")))),
            file_order=self.file_order,
            array=self.array,
            text_cache=self._text_cache,
            transpose=self.transpose,
            max_loaded_bytes=min(parse_memory(self.memory or 1 << 40) // 4, ReadOptions.max_loaded_bytes),
            allow_spill=not (self.scheduler or self.gpus),  # Workers cannot open an unnamed temporary file.
            memory_budget=parse_memory(self.memory) if self.memory else None,
            spill_directory=self._get_output_directory(),
            **measure_options,
        )
