"""Resolve --id, --columns, --exclude and the features of another file to column positions."""

import re
from dataclasses import dataclass, replace

from tiledist.formats.rows import ReadOptions
from tiledist.tables.names import ColumnNames

FEATURE_HEADER = re.compile(r"(?i)#\s?(otu|asv|feature)[\s_]?id")


@dataclass(frozen=True)
class ColumnSelection:
    """The columns that the options select. `features` is None if they are to be inferred from the data."""

    id_position: int | None
    features: list[int] | None
    excluded: frozenset[int]
    notes: tuple[str, ...]
    transposed: bool = False
    """The columns are samples. The column at `id_position` then names the features."""
    carried: frozenset[int] = frozenset()

    def is_id(self, names: ColumnNames, position: int) -> bool:
        """Return whether a column is named as an id. A sample called ID_7 is not."""
        return names.is_id(position) and not (self.transposed and position and re.search(r"\d", names.names[position]))


def _find_coordinate_positions(names: ColumnNames, options: ReadOptions, excluded: set[int]) -> list[int] | None:
    """Return the positions of the coordinates, in their order, if the names of the candidates identify them."""
    if options.coordinates is None or not names.has_header:
        return None
    selected = names.select_positions(options.columns, None if options.reference else "--columns")
    candidates = [position for position in selected or range(len(names.names)) if position not in excluded]
    if selected and len(candidates) != len(options.coordinates.names):
        return None
    order = options.coordinates.find_columns([names.names[position] for position in candidates])
    return order and [candidates[index] for index in order]


def select_columns(names: ColumnNames, options: ReadOptions) -> ColumnSelection:
    """Apply the options to a file's column names."""
    marker = (
        None if options.strings or options.mixed_types else next(filter(FEATURE_HEADER.fullmatch, names.names), None)
    )
    if options.transpose or (marker and options.transpose is None):
        id_column = options.id or marker or ("1" if names.has_header and names.is_id(0) else None)
        untransposed = select_columns(
            names, replace(options, id=id_column, transpose=False, reference=None, coordinates=None)
        )
        marker_notes = [] if options.transpose else [f"{marker!r} marks its rows as features (see --no-transpose)"]
        return replace(untransposed, notes=(*marker_notes, *untransposed.notes), transposed=True)
    notes = []
    id_position = None if options.id is None else names.find_position(options.id)
    if options.id is not None and id_position is None:
        if not options.is_shared and options.reference is None:
            raise names.build_unknown_error(options.id, "for --id")
        notes.append(f"has no column {options.id!r}, so its rows are numbered")

    # Names cannot apply to a file that has none; they are validated against the other file of the pair.
    is_optional = options.is_shared and not names.has_header
    reference = options.reference
    excluded = set(
        names.select_positions(
            options.exclude, None if is_optional or (reference and reference.source_columns) else "--exclude"
        )
    )
    excluded.update(names.select_positions(options.key_columns, options.key_flags))
    if id_position is not None:
        excluded.add(id_position)

    features = _find_coordinate_positions(names, options, excluded)
    reference_columns = reference.source_columns if reference is not None and names.has_header else ()
    if options.coordinates is not None and all(names.find_by_name(name) is None for name in reference_columns):
        reference_columns = ()  # Each file has its coordinates in its own form, such as one column of points.
    if features is None and reference is not None and reference_columns:
        features = []
        for field in reference.source_columns:
            position = names.find_by_name(field)
            # A model names the elements of a list column v as v[0], v[1], ...
            if position is None and (element := re.fullmatch(r"(.*)\[(\d+)]", field)):
                position = names.find_by_name(element[1])
                if position is not None and int(element[2]):
                    continue
            if position is None:
                raise names.build_unknown_error(
                    field, f"to match that of {reference.source} (--columns chooses the features)"
                )
            features.append(position)
        if len(set(features)) < len(features):
            raise ValueError(f"columns cannot be matched by name, because {reference.source} uses a name twice")
    elif features is None and (
        selected := names.select_positions(options.columns, None if is_optional else "--columns")
    ):
        features = [position for position in selected if position not in excluded]
        if not features:
            raise ValueError("--id and --exclude leave none of the --columns")
    excluded.update(set(names.select_positions(options.reserved_columns, None)).difference(features or ()))
    carried = frozenset(names.select_positions(options.carried_columns, None))
    return ColumnSelection(id_position, features, frozenset(excluded), tuple(notes), carried=carried)
