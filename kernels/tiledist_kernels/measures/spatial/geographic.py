"""Distances on the Earth between rows of (latitude, longitude), which are first converted to unit vectors."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...arithmetic import Value, fma, minimum, sqrt, where
from ...arithmetic.trigonometry import MAX_ANGLE, asin_of_sqrt, sin_cos, sin_cos_of_degrees
from ...contract import Array, Axioms, Backend, Binding, Formula, InputType, Measure, RowError, RowMap
from ..parameters import validate_bool
from .geodesics import FLATTENING, POLAR_RADIUS, compute_geodesic_distance

MEAN_RADIUS = 6371008.8
METERS_PER_UNIT = {"m": 1.0, "km": 1000.0, "mi": 1609.344, "rad": MEAN_RADIUS}

_POLE_IN_RADIANS = float(np.float32(math.pi / 2))
"""Float32 rounds pi / 2 up."""


def _validate_latitudes(latitudes: Array, degrees: bool) -> None:
    outside = (abs(latitudes) > (90 if degrees else _POLE_IN_RADIANS)) & (abs(latitudes) < np.inf)
    if outside.any():
        row = int(outside.argmax())
        hint = "[-90, 90]; are the columns" if degrees else "[-pi/2, pi/2]; is it in degrees, or are the columns"
        raise RowError(f"latitude {float(latitudes[row])}", row, f"is outside {hint} swapped, as (lon, lat)?")


@functools.cache
def _make_unit_vector_map(degrees: bool, axis_ratio: float) -> RowMap:
    """Return the map to unit vectors. `axis_ratio`, polar over equatorial radius, gives the reduced latitude."""

    def compute_unit_vector(point: Sequence[Value]) -> list[Value]:
        latitude = where(abs(point[0]) <= (90 if degrees else _POLE_IN_RADIANS), point[0], np.nan)
        (sin_latitude, cos_latitude), (sine, cosine) = map(
            sin_cos_of_degrees if degrees else sin_cos, (latitude, point[1])
        )
        if axis_ratio != 1:
            sin_latitude = sin_latitude * axis_ratio
            length = sqrt(cos_latitude * cos_latitude + sin_latitude * sin_latitude)
            cos_latitude, sin_latitude = cos_latitude / length, sin_latitude / length
        return [cos_latitude * cosine, cos_latitude * sine, sin_latitude]

    return RowMap(f"unit_vector({degrees}, {axis_ratio})", compute_unit_vector, 3)


def _compute_unit_vectors(rows: Array, backend: Backend, *, degrees: bool, axis_ratio: float) -> Array:
    xp, row_map = backend.xp, _make_unit_vector_map(degrees, axis_ratio)
    vectors = backend.map_rows(row_map, rows)
    if not len(rows) or not xp.isnan(vectors.min()):
        return vectors
    latitude, longitude = rows[:, 0], rows[:, 1]
    _validate_latitudes(latitude, degrees)
    with np.errstate(invalid="ignore", under="ignore"):
        angles = backend.to_host(longitude)  # A GPU's sine and cosine differ in the last bits.
        reduced = backend.to_device(np.fmod(angles, 360) if degrees else np.arctan2(np.sin(angles), np.cos(angles)))
    longitude = xp.where(abs(longitude) > MAX_ANGLE, reduced, longitude)
    return backend.map_rows(row_map, xp.stack([latitude, longitude], axis=1))


def _compute_squared_norm(vector: Sequence[Value]) -> Value:
    return fma(vector[0], vector[0], fma(vector[1], vector[1], vector[2] * vector[2]))


def _compute_great_circle_distance(x: Sequence[Value], y: Sequence[Value], c: Sequence[Value]) -> Value:
    """Return the distance from the shorter of the chords to `y` and its antipode: the longer is ill-conditioned."""
    chord_squared = _compute_squared_norm([a - b for a, b in zip(x, y, strict=True)])
    antipodal_chord_squared = _compute_squared_norm([a + b for a, b in zip(x, y, strict=True)])
    half_angle = asin_of_sqrt(minimum(chord_squared, antipodal_chord_squared) * 0.25)
    return where(chord_squared <= antipodal_chord_squared, half_angle, math.pi / 2 - half_angle) * (c[0] * 2)


def _make_geographic_bind(formula: Formula, radius: float, axis_ratio: float) -> Any:
    def bind(feature_count: int, *, degrees: bool = True, unit: str = "m") -> Binding:
        if not isinstance(unit, str) or unit not in METERS_PER_UNIT:
            raise ValueError(f"unit must be one of {', '.join(METERS_PER_UNIT)}, not {unit!r}")
        transform = functools.partial(
            _compute_unit_vectors, degrees=validate_bool("degrees", degrees), axis_ratio=axis_ratio
        )
        return Binding(
            formula, None, (radius / METERS_PER_UNIT[unit],), transform, needs_float64=True, returns_float64=True
        )

    return bind


HAVERSINE = Measure(
    "haversine",
    "Great-circle distance in meters between (latitude, longitude) rows, on a sphere of the Earth's mean radius.",
    _make_geographic_bind(
        Formula("haversine", row_distance=_compute_great_circle_distance, row_length=3, on_sphere=True, cost=11),
        MEAN_RADIUS,
        1,
    ),
    Axioms.METRIC,
    input_type=InputType.PLACES,
)
# The ellipsoid is the auxiliary sphere stretched by at least the polar radius in every direction.
_GEODESIC = Formula("vincenty", row_distance=compute_geodesic_distance, row_length=3, on_sphere=True, cost=100)

VINCENTY = Measure(
    "vincenty",
    "Shortest distance in meters between (latitude, longitude) rows on the WGS84 ellipsoid, antipodes included.",
    _make_geographic_bind(_GEODESIC, POLAR_RADIUS, 1 - FLATTENING),
    Axioms.METRIC,
    aliases=("geodesic",),
    input_type=InputType.PLACES,
)
