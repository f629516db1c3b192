"""The `registry.Reader` of axis-aligned boxes."""

from .coordinates import Coordinates
from .dense import convert_block, estimate_row_width, matches_inputs

__all__ = ["COORDINATES", "convert_block", "estimate_row_width", "matches_inputs", "read", "read_like"]

COORDINATES = Coordinates(
    "boxes",
    ("x1", "y1", "x2", "y2"),
    (
        ("x ?1", "y ?1", "x ?2", "y ?2"),
        ("x ?0", "y ?0", "x ?1", "y ?1"),
        ("x ?min|min ?x", "y ?min|min ?y", "x ?max|max ?x", "y ?max|max ?y"),
        ("left", "top", "right", "bottom"),
    ),
    invalid_name_pattern="w|h|width|height",
)

read, read_like = COORDINATES.read, COORDINATES.read_like
