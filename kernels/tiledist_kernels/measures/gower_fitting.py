"""Fitting of each column's kind, weight, range and categories for Gower's distance."""

import difflib
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np

from ..contract import Backend, Parameters
from .parameters import validate_weights
from .tables import Column, as_table

_KINDS = {kind: kind for kind in ("numeric", "nominal", "ordinal", "asymmetric")} | {
    "date": "numeric",
    "categorical": "nominal",
    "symmetric": "nominal",
}
_KINDS_BY_PRIORITY = ("numeric", "asymmetric", "nominal", "ordinal", "ambiguous")


def _key_by_label(name: str, mapping: Any, labels: list[Hashable]) -> dict[Hashable, Any]:
    """Return the parameter `name`, a mapping from column labels or indices to values, keyed by label."""
    if mapping is None:
        return {}
    if not hasattr(mapping, "items"):
        raise TypeError(f"{name} must be a mapping from columns to values, not {mapping!r}")
    by_label, known_labels = {}, set(labels)
    for key, value in mapping.items():
        if key not in known_labels and not (isinstance(key, int | np.integer) and 0 <= key < len(labels)):
            close_matches = difflib.get_close_matches(str(key), list(map(str, labels)), 1)
            hint = f"; did you mean {close_matches[0]!r}?" if close_matches else ""
            raise ValueError(f"{name} names the column {key!r}, which the table does not have{hint}")
        by_label[key if key in known_labels else labels[key]] = value
    return by_label


def _validate_kind(label: Hashable, kind: Any) -> str:
    if not isinstance(kind, str) or kind not in _KINDS:
        hint = ", where two false values do not count as a match" if kind == "binary" else ""
        raise ValueError(f"the kind of column {label!r} is {kind!r}; use numeric, nominal, ordinal or asymmetric{hint}")
    return _KINDS[kind]


def get_numeric_values(column: Column) -> np.ndarray:
    """Return the numbers, dates or durations of a numeric column."""
    if column.value_type in ("text", "bytes"):
        raise ValueError(f"column {column.label!r} holds {column.value_type}, so its kind must be nominal or ordinal")
    if column.levels is None:
        return column.values
    values, value_indices = column.find_unique()
    dtype = {"numbers": "f8", "durations": "m8"}.get(column.value_type, "M8")
    return np.array(values, dtype)[value_indices]


def convert_to_microseconds(times: np.ndarray, origin: Any) -> np.ndarray:
    """Return float64 offsets from a near `origin`, since float64 cannot hold a date's nanoseconds."""
    microsecond_dtype, unit = f"{times.dtype.kind}8[us]", np.timedelta64(1, "us")
    truncated = times.astype(microsecond_dtype)
    return (truncated - origin.astype(microsecond_dtype)) / unit + (times - truncated) / unit


def _reject_merged_times(label: Hashable, blocks: list[np.ndarray], origin: Any, extremes: tuple[Any, Any]) -> None:
    """Raise an error if `convert_to_microseconds` gives two distinct times, all within `extremes`, the same value."""
    origin, dtype = np.asarray(origin), np.result_type(*(block.dtype for block in blocks))
    unit, unit_count = np.datetime_data(dtype)
    if unit in ("Y", "M"):
        return
    # Two offsets that round to one float64 are at most one ulp apart. Counted in ticks, that is usually below 1.
    ulp = np.spacing(abs(convert_to_microseconds(np.array(extremes), origin)).max())
    max_difference = int(ulp * (np.timedelta64(1, "us") / np.timedelta64(unit_count, unit)) + 0.5)  # type: ignore[call-overload]
    if not max_difference:
        return
    ticks = np.concatenate(blocks).view(np.int64)
    ticks.sort()
    differences = np.diff(ticks)
    starts = np.flatnonzero((differences > 0) & (differences <= max_difference))
    earlier, later = ticks[starts].view(dtype), ticks[starts + 1].view(dtype)
    if (is_merged := convert_to_microseconds(earlier, origin) == convert_to_microseconds(later, origin)).any():
        raise ValueError(
            f"{earlier[is_merged][0]} and {later[is_merged][0]} in column {label!r} differ by less than float64 holds "
            "over the column's range; make the column nominal, or round it to a coarser unit"
        )


def _compute_range(columns: list[Column]) -> tuple[Any, Any] | None:
    bounds = [bound for column in columns for bound in column.values]
    if bounds and bounds[0].dtype.kind not in "mM":
        bounds = [bound.item() for bound in bounds]
    return (min(bounds), max(bounds)) if bounds else None


def _validate_range(column: Column, bounds: Any) -> tuple[Any, Any] | None:
    if bounds is None:
        return None
    try:
        low, high = pair = np.array(bounds, {"numbers": "f8", "": None, "durations": "m8"}.get(column.value_type, "M8"))
        if np.isfinite(pair).all() and low <= high:
            return (low, high) if pair.dtype.kind in "mM" else (float(low), float(high))
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"the range of column {column.label!r} must be two {column.value_type}, (low, high), not {bounds!r}"
    )


def _collect_distinct_values(columns: list[Column]) -> list[Any]:
    return list(dict.fromkeys(value for column in columns for value in column.find_unique()[0] if value is not None))


def _infer_ordinal_levels(label: Hashable, columns: list[Column]) -> list[Any]:
    """Return the levels of an ordinal column in the order that its dtype declares, or else sorted by value."""
    declared = {id(column.levels): column.levels or [] for column in columns if column.kind == "ordinal"}
    if declared:
        levels = max(declared.values(), key=len)
        rank_by_level = {level: rank for rank, level in enumerate(levels)}
        ranks = [[rank_by_level.get(level, -1) for level in other] for other in declared.values()]
        if any(-1 in level_ranks or level_ranks != sorted(level_ranks) for level_ranks in ranks):
            raise ValueError(f"the two inputs order column {label!r} differently; give its order in categories")
        return list(levels)
    if any(column.value_type in ("text", "bytes") for column in columns):
        raise ValueError(f"column {label!r} is ordinal, but text has no order; give it in categories, lowest first")
    return sorted(_collect_distinct_values(columns))


def _validate_categories(label: Hashable, categories: Any) -> list[Any]:
    category_list = (
        None if isinstance(categories, str | set | Mapping) or not np.iterable(categories) else list(categories)
    )
    if category_list is None or len(set(category_list)) < len(category_list):
        raise ValueError(f"the categories of column {label!r} must be a list of distinct values, not {categories!r}")
    return category_list


def _summarize_column(column: Column, kind: str) -> Column:
    """Return a block of a column reduced to its minimum and maximum if `kind` is numeric, else its distinct values."""
    if kind != "numeric":
        return column.drop_duplicates()
    values = get_numeric_values(column)
    values = values if (finite := np.isfinite(values)).all() else values[finite]
    return column._replace(values=values[[values.argmin(), values.argmax()]] if len(values) else values, levels=None)


def _resolve_weights(w: Any, labels: list[Hashable]) -> dict[Hashable, float] | None:
    if hasattr(w, "items"):
        w = list((dict.fromkeys(labels, 1) | _key_by_label("w", w, labels)).values())
    weights = validate_weights(w, len(labels))
    return None if weights is None else dict(zip(labels, weights.tolist(), strict=True))


def fit_columns(parameters: Parameters, blocks: Callable[[], Iterator[Any]], _: Backend) -> Parameters:
    """Return each parameter as a mapping from column labels. One pass infers the kinds, and a second fits the rest."""
    schemas = [as_table(block[:1]).copy() for block in blocks()]
    if not schemas:
        return {}
    labels = next((table for table in schemas if table.has_names), schemas[0]).labels
    kinds, ranges, categories = (
        _key_by_label(key, parameters.get(key), labels) for key in ("kinds", "ranges", "categories")
    )
    fitted: dict[str, Any] = {"kinds": {}, "ranges": {}, "categories": {}}
    if weights := _resolve_weights(parameters.get("w"), labels):
        fitted["w"] = weights
    first_rows = [table.map_by_label(labels) for table in schemas]
    for label in labels:
        # Where two inputs disagree, the more specific kind is used.
        inferred_kind = max(
            (first_row[label].kind for first_row in first_rows if first_row[label].value_type),
            key=_KINDS_BY_PRIORITY.index,
            default="nominal",
        )
        if inferred_kind == "ambiguous" and label not in kinds and label not in categories:
            if any(first_row[label].value_type == "numbers" for first_row in first_rows):
                raise ValueError(
                    f"column {label!r} is an ordered pandas categorical, whose order Parquet does not return; "
                    "list its levels in categories, or give its kind in kinds"
                )
            raise ValueError(
                f"column {label!r} of a NumPy string array holds numbers or booleans as text; build the array with "
                f"dtype=object to keep their types, or pass kinds={{{label!r}: 'nominal'}} to compare them as text"
            )
        kind = fitted["kinds"][label] = _validate_kind(
            label, kinds.get(label, "ordinal" if label in categories else inferred_kind)
        )
        if label in ranges and kind != "numeric":
            raise ValueError(f"column {label!r} is {kind}, so it takes no range")
        if label in categories and kind not in ("nominal", "ordinal"):
            raise ValueError(f"column {label!r} is {kind}, so it takes no categories")

    summaries: dict[Hashable, list[Column]] = {label: [] for label in labels}
    times: dict[Hashable, list[np.ndarray]] = {}
    for block in blocks():
        for label, column in as_table(block).map_by_label(labels).items():
            summaries[label] += [_summarize_column(column, fitted["kinds"][label])] if column.value_type else []
            if fitted["kinds"][label] == "numeric" and column.value_type.startswith(("dates", "durations")):
                times.setdefault(label, []).append(get_numeric_values(column))
    for label, kind in fitted["kinds"].items():
        columns, category_list = summaries[label], _validate_categories(label, categories.get(label, ()))
        if kind == "numeric" and label in ranges:
            fitted["ranges"][label] = _validate_range([*columns, first_rows[0][label]][0], ranges[label])
        elif kind == "numeric":
            fitted["ranges"][label] = _compute_range(columns)
        elif kind == "ordinal":
            fitted["categories"][label] = (
                category_list if label in categories else _infer_ordinal_levels(label, columns)
            )
        elif kind == "nominal":
            fitted["categories"][label] = list(dict.fromkeys(category_list + _collect_distinct_values(columns)))
    for label, time_blocks in times.items():
        if (bounds := fitted["ranges"][label]) and (extremes := _compute_range(summaries[label])):
            _reject_merged_times(label, time_blocks, bounds[0], extremes)
    return fitted
