"""The outputs and the summary of the ``cmeans`` command."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import tiledist as td
from tiledist.clustering.validity import HIGHER_IS_BETTER, find_choices
from tiledist.formats import FileRows, Result, build_table_result
from tiledist.runtime.options import parse_memory
from tiledist.sources.memory_maps import MappedRows, is_mapped
from tiledist.sources.stored import slice_rows
from tiledist.sources.temporary_files import ArrayBuilder, iter_row_slices
from tiledist.tables.names import format_names
from tiledist.tables.options import TableOptions

_MAX_PRINTED_CENTERS = 12


def get_column_names(rows: FileRows) -> tuple[str, ...] | None:
    """Return the names of the features, or that of the one column that holds strings."""
    is_one_column = len(rows.source_columns) == 1 and getattr(rows.values, "shape", ())[1:] in ((), (1,))
    return rows.columns or (rows.source_columns if is_one_column else None)


def _replace_non_finite(values: dict[str, Any]) -> dict[str, Any]:
    """Return `values` with None for NaN and infinity, which JSON cannot represent."""
    return {name: value if math.isfinite(value) else None for name, value in values.items()}


@dataclass(frozen=True)
class LabeledRows:
    """A model, and rows with their cluster labels under it."""

    model: td.FuzzyPartition
    rows: FileRows
    labels: np.ndarray
    options: dict[str, Any]
    image_width: int | None = None
    """Set if the rows are all pixels of an image, in row-major order."""

    @property
    def feature_names(self) -> list[str]:
        return list(get_column_names(self.rows) or (f"x{i + 1}" for i in range(self.center_values.shape[1])))

    @property
    def sizes(self) -> list[int]:
        """The row count of each label, starting with label -1."""
        counts = np.zeros(self.model.n_clusters + 1, np.int64)
        for rows in iter_row_slices(self.labels.shape):
            counts += np.bincount(self.labels[rows] + 1, minlength=len(counts))
        return counts.tolist()

    @property
    def center_values(self) -> np.ndarray:
        """The centers as a dense matrix, of objects if the rows are strings or mixed."""
        centers = self.model.centers
        return np.asarray(centers.toarray() if hasattr(centers, "toarray") else centers).reshape(centers.shape[0], -1)

    @property
    def medoid_ids(self) -> list[Any] | None:
        """The id or index of each medoid. The indices of a saved model refer to another file, and stay indices."""
        if (indices := self.model.medoids) is None:
            return None
        ids = self.rows.ids if self.labels is self.model.labels else None
        return indices.tolist() if ids is None else [ids[index].as_py() for index in indices.tolist()]

    def _apply_to_rows(self, method: Callable[..., np.ndarray], row_slice: slice) -> np.ndarray:
        """Return a method of the model on some rows, without repeating the warning about undefined rows."""
        rows = slice_rows(self._model_rows, row_slice, 0)
        rows = MappedRows(rows) if is_mapped(rows) else rows  # Only the pages of the current blocks are then resident.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", td.TiledistWarning)
            return method(rows, **self.options | {"progress": None})

    @cached_property
    def _model_rows(self) -> Any:
        return self.rows.values if self.model.medoids is None else self.model._read_rows(self.rows.values)

    def compute_memberships(self, row_slice: slice) -> np.ndarray:
        """Return the memberships of the rows in `row_slice`."""
        return self._apply_to_rows(self.model.memberships, row_slice)

    def _compute_batch(self, row_slice: slice, top: int | None) -> tuple[dict[str, Any], dict[str, Any], np.ndarray]:
        """Return the table columns, the named arrays and the memberships of the rows in `row_slice`."""
        labels, ids = self.labels[row_slice], self.rows.ids
        values = {"membership": np.empty((len(labels), 0)) if top == 0 else self.compute_memberships(row_slice)}
        if self.model.possibilistic and top != 0:
            values["typicality"] = self._apply_to_rows(self.model.typicalities, row_slice)
        centers = self.center_values
        columns, arrays = (
            {"label": labels},
            {"labels": labels} | ({} if centers.dtype == object else {"centers": centers}),
        )
        if self.model.medoids is not None:
            arrays["medoids"] = self.model.medoids
        if top is None:
            columns |= {f"{name}_{i}": column for name in values for i, column in enumerate(values[name].T)}
        else:
            order = np.argsort(-values["membership"], axis=1, kind="stable")[:, :top]
            values = {name: np.take_along_axis(matrix, order, 1) for name, matrix in values.items()}
            arrays["clusters"] = order = np.where(np.isnan(values["membership"]), -1, order)
            for rank in range(order.shape[1]):
                columns |= {
                    f"top{rank + 1}_{name}": matrix[:, rank] for name, matrix in ({"cluster": order} | values).items()
                }
        memberships = values["membership"]
        if "typicality" in values:
            arrays["typicalities"] = values["typicality"]
        name = "row" if ids is None else self.rows.id_column or "id"
        row_ids = np.arange(row_slice.start, row_slice.stop) if ids is None else ids[row_slice]
        id_columns = {"id" if name in columns else name: row_ids}
        if self.image_width is not None:
            y, x = np.divmod(np.arange(row_slice.start, row_slice.stop), self.image_width)
            columns, arrays = columns | {"x": x, "y": y}, arrays | {"x": x, "y": y}
        arrays = arrays | {"memberships": memberships} | ({} if ids is None else {"ids": ids})
        columns = id_columns | columns
        for name, column in self.rows.carried_columns.items():
            columns[f"carried_{name}" if name in columns else name] = column[row_slice]
        return columns, arrays, memberships

    def _compute_arrays(self, top: int | None) -> dict[str, Any]:
        """Return the named arrays of all rows. Those that outgrow the memory budget are in temporary files."""
        memory, context = self.options.get("memory"), self.options["context"]
        storage = TableOptions(memory_budget=memory and parse_memory(memory), spill_directory=context.spill_directory)
        builders: dict[str, ArrayBuilder] = defaultdict(storage.create_builder)
        arrays: dict[str, Any] = {}
        for row_slice in iter_row_slices((len(self.labels), self.model.n_clusters)):
            arrays = self._compute_batch(row_slice, top)[1]
            for name in arrays.keys() - {"labels", "centers", "medoids", "ids"}:
                builders[name].append_rows(arrays[name])
        return arrays | {"labels": self.labels} | {name: builder.build_array() for name, builder in builders.items()}

    def build_result(self, top: int | None, suffix: str) -> Result:
        """Return ids, labels and memberships. The memberships are computed a batch at a time."""
        row_count = len(self.labels)
        if suffix in (".npy", ".npz"):
            arrays = self._compute_arrays(top)
            return build_table_result({"label": self.labels}, arrays, arrays["memberships"])

        def iter_batches(max_elements: int) -> Iterator[Any]:
            batch_row_count = max(max_elements // (self.model.n_clusters + 2), 1)
            for start in range(0, max(row_count, 1), batch_row_count):
                columns, _, _ = self._compute_batch(slice(start, min(start + batch_row_count, row_count)), top)
                yield from build_table_result(columns).iter_batches(max_elements)

        return Result(iter_batches, {})

    def build_centers_result(self) -> Result:
        """Return the centers under the features' names, as --init reads them."""
        centers, names = self.center_values, self.feature_names
        if len(set(names)) < len(names):
            names = [f"{name}_{i + 1}" for i, name in enumerate(names)]
        if centers.dtype == object:
            import pyarrow as pa

            return build_table_result(
                {name: pa.array(column.tolist()) for name, column in zip(names, centers.T, strict=True)}
            )
        return build_table_result(dict(zip(names, centers.T, strict=True)), {"centers": centers}, centers)

    def build_summary(self) -> dict[str, Any]:
        """Return the summary of the fit as JSON-serializable data."""
        model, (unlabeled_count, *sizes) = self.model, self.sizes
        return {
            **{name: getattr(model, name) for name in ("n_clusters", "m", "metric", "noise", "n_iter", "converged")},
            "has_structure": model.has_structure,
            "choices": find_choices(model.selection),
            **_replace_non_finite({"objective": model.objective}),
            "sizes": sizes,
            "unlabelled": unlabeled_count,
            "features": self.feature_names,
            "centers": self.center_values.tolist(),
            "medoids": self.medoid_ids,
            "possibilistic": model.possibilistic,
            "m_selection": [{"m": m, **_replace_non_finite(row)} for m, row in model.m_selection.items()],
            "validity": _replace_non_finite(model.validity),
            "selection": [
                {"n_clusters": cluster_count, **_replace_non_finite(row)}
                for cluster_count, row in model.selection.items()
            ],
        }

    def format_summary(self, *, is_new_fit: bool) -> Iterator[str]:
        """Yield the lines of the human-readable summary."""
        model, (unlabeled_count, *sizes) = self.model, self.sizes

        def format_validity(values: dict[str, float]) -> str:
            return ", ".join(f"{name} {values[name]:.7g}" for name in HIGHER_IS_BETTER if name in values)

        if is_new_fit and len(model.selection) > 1:
            for cluster_count, row in model.selection.items():
                yield f"c={cluster_count}{' (degenerate)' * bool(row['degenerate'])}: {format_validity(row)}"
            if len(set((choices := find_choices(model.selection)).values())) > 1:
                yield "the criteria disagree: " + "; ".join(
                    f"c={count} by {', '.join(name for name in choices if choices[name] == count)}"
                    for count in sorted(set(choices.values()))
                )
        for m, row in model.m_selection.items() if is_new_fit else ():
            yield (
                f"m={m:g}{' (degenerate)' * bool(row['degenerate'])}: {row['n_clusters']} clusters, crispness "
                f"{row['modified_partition_coefficient']:.3f} (0 is uniform, 1 is crisp), "
                f"partition_entropy {row['partition_entropy']:.3f}"
            )
        title = f"{model.n_clusters} cluster{'s' * (model.n_clusters > 1)} at m={model.m:.6g}"
        if is_new_fit:
            state = "converged" if model.converged else "stopped"
            passes = f"{model.n_iter} pass{'es' * (model.n_iter != 1)}"
            yield f"{title}: objective {model.objective:.7g}, {state} after {passes}"
            yield format_validity(model.validity)
        else:
            yield f"the model has {title}"
        if model.n_clusters <= _MAX_PRINTED_CENTERS:
            for i, (size, center) in enumerate(zip(sizes, self.center_values, strict=True)):
                medoid = "" if self.medoid_ids is None else f"row {self.medoid_ids[i]} "
                texts = [f"{value:.7g}" if isinstance(value, float | np.floating) else str(value) for value in center]
                yield f"cluster {i}: {size:,} rows around {medoid}({format_names(texts)})"
        else:
            yield f"clusters of {min(sizes):,} to {max(sizes):,} rows; --centers writes their centers"
        if unlabeled_count:
            yield f"label -1 ({'noise or ' * (model.noise is not None)}undefined): {unlabeled_count:,} of the rows"
