"""The `registry.Reader` of geographic coordinates."""

from typing import Any

from tiledist_kernels.contract import Array

from ..frames import Labels
from .coordinates import Coordinates
from .dense import convert_block, estimate_row_width, matches_inputs

__all__ = ["COORDINATES", "convert_block", "estimate_row_width", "matches_inputs", "read", "read_like"]

COORDINATES = Coordinates(
    "places",
    ("latitude", "longitude"),
    (
        (r"^(lat|latitude)$", r"^(lon|lng|long|longitude)$"),
        (r"(lat|latitude)\d*", r"(lon|lng|long|longitude)\d*"),
        (r"y(coord[a-z]*)?\d*", r"x(coord[a-z]*)?\d*"),
    ),
    invalid_name_pattern="easting|northing",
    requires_known_names=True,
)

_LAT_LON_ONLY = COORDINATES._replace(name_patterns=COORDINATES.name_patterns[:2], requires_known_names=False)

read = COORDINATES.read


class LenientLabels(list[Any]):
    """The labels of a migrated `Index`, which takes columns not named as latitude and longitude in the given order."""


def read_like(name: str, data: Any, other_name: str, other: Array, labels: Labels) -> Array:
    """See `registry.Reader`."""
    coordinates = _LAT_LON_ONLY if isinstance(labels, LenientLabels) else COORDINATES
    return coordinates.read_like(name, data, other_name, other, labels)
