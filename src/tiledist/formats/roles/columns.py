"""Which columns of a table are features, which one is the id, and which are carried or skipped."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial

import numpy as np
import pyarrow as pa

from tiledist.formats.roles.column_content import ContentType, classify_column, is_text_column
from tiledist.formats.roles.rows import TOTAL_TOLERANCE
from tiledist.formats.roles.selection import ColumnSelection, select_columns
from tiledist.formats.rows import ReadOptions
from tiledist.tables.arrow_arrays import decode_column, get_value_type, is_text
from tiledist.tables.names import TOTAL_LABEL, format_names, normalize_name
from tiledist.tables.number_text import parse_numbers
from tiledist.tables.source_table import SourceTable

# Numbers under these headings usually identify or group the rows. Under gower, a group is a feature like any other.
_ROW_NAME = re.compile(
    r"index|level_\d+|row([ _.]?(num|number|no|nr|index|names?))?|key|serial|name|sample|subject|patient|participant"
    r"|gene|record|obs|#|no\.|nr\.?|numotus|shard|part|partition|bucket|chunk"
)
_GROUP_NAME = re.compile(r"labels?|class|target|cluster|group|fold|split|batch")
_LABEL_CONTENTS = ContentType.CODES, ContentType.QUOTED_NUMBERS, ContentType.IRREGULAR_NUMBERS
_UNNAMED_INDEX = re.compile(r"|unnamed: \d+|__index_level_\d+__")
# A shorter run of consecutive integers may be chance, or a hand-made example.
_MIN_COUNTER_LENGTH = 10
_SAMPLE_ROWS = 256


class Role(Enum):
    """Why a column is not a feature. The values are for the note."""

    CARRIED = "carried"
    TEXT = "left out as text"
    EMPTY = "left out as empty"
    UNUSED_ID = "left out as ids (see --id)"
    SUPERSEDED_BY_VECTORS = "left out beside the list column"
    UNSELECTED = "left out"


@dataclass(frozen=True)
class ColumnRoles:
    """The positions of a table's features, and the roles of the columns that --id and --exclude do not name."""

    selection: ColumnSelection
    features: list[int]
    non_features: dict[int, Role] = field(default_factory=dict)
    vectors: frozenset[int] = frozenset()
    """The features that hold a vector in each row."""
    is_default: bool = False
    """Whether the data decided the features."""

    def describe_non_features(self, table: SourceTable) -> list[str]:
        """Return a phrase for each role that some column has. Unnamed empty columns are not mentioned."""
        labels = defaultdict(list)
        for position, role in sorted(self.non_features.items()):
            if (name := table.names.names[position]) or role is not Role.EMPTY:
                labels[role].append(name or f"column {position + 1}")
        return [f"{role.value}: {format_names(labels[role])}" for role in Role if role in labels]

    def find_skipped_positions(self, table: SourceTable, options: ReadOptions) -> tuple[int, ...]:
        """Return the columns with values that are skipped without an option that says so."""
        if options.columns or self.vectors:
            return ()
        return tuple(
            position
            for position, role in sorted(self.non_features.items())
            if role not in (Role.CARRIED, Role.EMPTY) and not _is_unnamed_row_number(table, position)
        )


def _is_unnamed_row_number(table: SourceTable, position: int) -> bool:
    """Return whether a column is the default integer index of pandas or R. An index of text or dates is data."""
    if not _UNNAMED_INDEX.fullmatch(normalize_name(table.names.names[position])):
        return False
    return all(str(value).strip().isdecimal() for value in table.read_head([position], _SAMPLE_ROWS)[0].to_pylist())


def assign_column_roles(table: SourceTable, options: ReadOptions) -> ColumnRoles:
    """Give every column of `table` its role, or raise an error that names the option that decides it."""
    if options.strings:
        return _choose_string_columns(table, options)
    selection = select_columns(table.names, options)
    if selection.transposed and selection.id_position is None and _has_feature_names(table, selection, options):
        selection = replace(selection, id_position=0, excluded=selection.excluded | {0})
    if selection.features is not None:
        roles = assign_remaining_roles(table, selection, selection.features)
        return (
            roles if options.mixed_types else replace(roles, vectors=_validate_selected(table, roles.features, options))
        )

    index_columns = table.get_index_columns()
    remaining = [position for position in range(len(table.schema)) if position not in selection.excluded]
    ids = {position for position in remaining if position in index_columns or selection.is_id(table.names, position)}
    candidates = [position for position in remaining if position not in ids]
    features, non_features, vectors = (_choose_mixed_features if options.mixed_types else _choose_numeric_features)(
        table, selection, candidates, options
    )
    non_features |= {position: Role.CARRIED if position in selection.carried else Role.UNUSED_ID for position in ids}
    return ColumnRoles(selection, features, non_features, vectors, is_default=options.parameter_features is None)


def assign_remaining_roles(table: SourceTable, selection: ColumnSelection, features: list[int]) -> ColumnRoles:
    """Return the roles of a table whose `features` are already chosen."""
    unused = set(range(len(table.schema))).difference(features, selection.excluded)
    non_features = {position: Role.CARRIED if position in selection.carried else Role.UNSELECTED for position in unused}
    return ColumnRoles(selection, features, non_features)


def _build_ambiguity_error(table: SourceTable, position: int, reason: str, *, can_be_feature: bool) -> ValueError:
    name = table.names.get_label(position)
    advice = "list it in --columns if it is a feature" if can_be_feature else "choose the features with --columns"
    return ValueError(f"column {name!r} {reason}; pass --id {name!r} or --exclude {name!r}, or {advice}")


def _has_feature_names(table: SourceTable, selection: ColumnSelection, options: ReadOptions) -> bool:
    """Return whether the first column of a table with a row for each feature names those features."""
    if 0 in (selection.features or ()):
        return False
    content = classify_column(table, 0, options, scan=False)
    if content is not ContentType.NUMBERS:
        return content is not ContentType.EMPTY and is_text(get_value_type(table.schema.field(0).type))
    if table.names.has_header and selection.features is None and 0 not in selection.excluded:
        values = [str(value).strip().removesuffix(".0") for value in table.read_values(0)]
        if len(set(values)) == len(values) and all(map(str.isdecimal, values)):
            reason = "holds distinct integers, which may name the features or be a sample"
            raise _build_ambiguity_error(table, 0, reason, can_be_feature=True)
    return False


def _build_content_error(table: SourceTable, position: int, content: ContentType) -> ValueError:
    """Return the error for a column that can be neither a feature nor skipped by default."""
    if content is ContentType.IRREGULAR_NUMBERS and table.dialect:
        try:  # The parser knows the line and the value.
            column = decode_column(table.read_columns([position])[0])
            parse_numbers(column, table.number_format, partial(table.describe_field, position))
        except ValueError as error:
            return error
    reasons = {
        ContentType.CODES: ", which may be codes or numbers",
        ContentType.DATES: ", which only --metric gower compares",
        ContentType.BIT_STRINGS: " (--metric hamming --strings compares them, and --no-packed reads them as numbers)",
        ContentType.HEX_STRINGS: ", which are read as fingerprints only from an .fps file",
        ContentType.BYTES: ", which may be a vector (--packed reads them as bits)",
        ContentType.COMPOSITE: ", but not as a flat list such as [0.5, 1]",
    }
    can_be_feature = content in (ContentType.CODES, ContentType.QUOTED_NUMBERS)
    reason = f"holds {content.value}{reasons.get(content, '')}"
    return _build_ambiguity_error(table, position, reason, can_be_feature=can_be_feature)


def _can_parse(table: SourceTable, dtype: pa.DataType, content: ContentType) -> bool:
    """Return whether a selected column goes to the parser, which names the row of any non-numeric value."""
    return is_text(dtype) and (table.dialect is not None or content not in (ContentType.TEXT, ContentType.DATES))


def _validate_selected(table: SourceTable, features: list[int], options: ReadOptions) -> frozenset[int]:
    """Check that the selected features are numbers or vectors, and return those that are vectors."""
    vectors = set()
    for position in features:
        content = classify_column(table, position, options, scan=False)
        dtype = get_value_type(table.schema.field(position).type)
        if content is ContentType.VECTORS:
            vectors.add(position)
        elif content is ContentType.BIT_STRINGS:
            raise _build_content_error(table, position, content)
        elif content not in (ContentType.NUMBERS, ContentType.EMPTY) and not _can_parse(table, dtype, content):
            label, description = table.names.get_label(position), "text" if is_text(dtype) else dtype
            raise ValueError(f"column {label!r} holds {description}, not numbers, so it cannot be a feature")
        elif content is ContentType.EMPTY and dtype.num_fields:
            raise ValueError(f"column {table.names.get_label(position)!r} has no values, so it cannot be a feature")
    return frozenset(vectors)


def _find_carried_metadata(
    table: SourceTable, selection: ColumnSelection, numeric: list[int], *patterns: re.Pattern[str]
) -> set[int]:
    """Return the carried columns among those whose names mark them as metadata. Any other such is an error."""
    names = table.names.names
    matches = [
        position
        for position in numeric
        if any(pattern.fullmatch(normalize_name(names[position])) for pattern in patterns)
    ]
    for position in matches:
        if position not in selection.carried:
            reason = "holds numbers, but its name suggests that they identify or group the rows"
            raise _build_ambiguity_error(table, position, reason, can_be_feature=True)
    return set(matches)


def _choose_numeric_features(
    table: SourceTable, selection: ColumnSelection, candidates: list[int], options: ReadOptions
) -> tuple[list[int], dict[int, Role], frozenset[int]]:
    """Return the default features, the roles of the other candidates, and the features that are vectors."""
    contents = {position: classify_column(table, position, options, scan=False) for position in candidates}
    vectors = [position for position in candidates if contents[position] is ContentType.VECTORS]
    vectors = [position for position in vectors if position not in selection.carried] or vectors
    if len(vectors) > 1:
        labels = format_names([table.names.get_label(position) for position in vectors])
        raise ValueError(f"has several list columns ({labels}); choose with --columns")
    features = vectors or [position for position in candidates if contents[position] is ContentType.NUMBERS]
    if len(features) > 1 and options.parameter_features is None:
        metadata = _find_carried_metadata(table, selection, features, _ROW_NAME, _GROUP_NAME)
        features = [position for position in features if position not in metadata]

    non_features = {}
    for position in sorted(set(candidates).difference(features)):
        content = contents[position]
        if position in selection.carried:
            non_features[position] = Role.CARRIED
            continue
        if content is ContentType.TEXT and not vectors:
            content = classify_column(table, position, options, scan=True)
        if content in (ContentType.TEXT, ContentType.EMPTY):
            non_features[position] = Role.TEXT if content is ContentType.TEXT else Role.EMPTY
        elif content in _LABEL_CONTENTS and _ROW_NAME.fullmatch(normalize_name(table.names.names[position])):
            non_features[position] = Role.UNUSED_ID
        elif vectors and content not in (ContentType.COMPOSITE, ContentType.BYTES):
            non_features[position] = Role.SUPERSEDED_BY_VECTORS
        else:
            raise _build_content_error(table, position, content)
    if not features:
        labels = format_names([table.names.get_label(position) for position in range(len(table.schema))])
        advice = "; if a text file was split wrongly, pass --delimiter" * (len(table.schema) < 3)
        if Role.TEXT in non_features.values():
            advice += "; text is compared by a --metric such as levenshtein, or by hamming with --strings"
        raise ValueError(f"has no numeric column to use as a feature (its columns are {labels}){advice}")
    return features, non_features, frozenset(vectors)


def _choose_mixed_features(
    table: SourceTable, selection: ColumnSelection, candidates: list[int], options: ReadOptions
) -> tuple[list[int], dict[int, Role], frozenset[int]]:
    """Return every candidate as a feature, except unnamed empty ones and carried metadata."""
    contents = {position: classify_column(table, position, options, scan=False) for position in candidates}
    declared = table.names.select_positions((*options.nominal, *options.ordinal), None)
    numeric = [
        position for position in candidates if contents[position] is ContentType.NUMBERS and position not in declared
    ]
    non_features = dict.fromkeys(_find_carried_metadata(table, selection, numeric, _ROW_NAME), Role.CARRIED)
    unnamed = (position for position in candidates if not table.names.names[position])
    non_features |= {position: Role.EMPTY for position in unnamed if contents[position] is ContentType.EMPTY}
    if not (features := [position for position in candidates if position not in non_features]):
        raise ValueError("has no column to use as a feature")
    return features, non_features, frozenset()


def _choose_string_columns(table: SourceTable, options: ReadOptions) -> ColumnRoles:
    """Choose the columns that make the strings. They may be their own ids."""
    names = table.names
    is_paired = options.is_shared or options.reference is not None
    id_selection = select_columns(names, replace(options, columns=(), exclude=(), reference=None, is_shared=is_paired))
    if len(names.names) == 1 and (is_paired or not (options.columns or options.exclude)):
        return ColumnRoles(id_selection, [0])
    selection = select_columns(names, replace(options, id=None))
    if (features := selection.features) is None:
        remaining = [position for position in range(len(names.names)) if position not in selection.excluded]
        candidates = [position for position in remaining if not names.is_id(position)] or remaining
        text_columns = [position for position in candidates if is_text_column(table, position)] or remaining
        features = [position for position in text_columns if position != id_selection.id_position] or text_columns
        features = [position for position in features if position not in selection.carried] or features
        if len(features) != 1:
            labels = format_names([names.get_label(position) for position in features or range(len(names.names))])
            raise ValueError(f"choose the column of strings with --columns ({labels}); several are joined by spaces")
    selection = replace(id_selection, excluded=selection.excluded | id_selection.excluded)
    return assign_remaining_roles(table, selection, features)


def reject_derived_features(table: SourceTable, roles: ColumnRoles, values: np.ndarray) -> None:
    """Raise an error if a default feature numbers the rows or sums the other features. `values` may be a sample."""
    if not roles.is_default or roles.vectors or len(roles.features) < 2:
        return
    reject_row_counter(table, roles.features[0], values[:, 0])
    for index, position in enumerate(roles.features):
        if TOTAL_LABEL.fullmatch(table.names.names[position].strip()):
            sample = values[:_SAMPLE_ROWS].astype(np.float64)
            totals, other_values = sample[:, [index]], np.delete(sample, index, axis=1)
            # The sums of all other features, and of each run of two or more that ends at this column.
            sums = np.column_stack(
                [np.nansum(other_values, axis=1), np.nancumsum(other_values[:, :index][:, ::-1], axis=1)[:, 1:]]
            )
            if (np.isclose(sums, totals, rtol=TOTAL_TOLERANCE, atol=0) | np.isnan(totals)).all(axis=0).any():
                raise _build_ambiguity_error(table, position, "is the sum of other features", can_be_feature=True)


def reject_row_counter(table: SourceTable, position: int, values: np.ndarray) -> None:
    """Raise an error if the values of a column count from 0 or 1."""
    if len(values) >= _MIN_COUNTER_LENGTH and values[0] in (0, 1) and (np.diff(values) == 1).all():
        raise _build_ambiguity_error(table, position, "counts the rows, so it may be an id", can_be_feature=True)
