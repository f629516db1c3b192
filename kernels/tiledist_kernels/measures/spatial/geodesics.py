"""The shortest path between two points on the WGS84 ellipsoid.

A geodesic is a great circle on an auxiliary sphere, on which a point has its reduced latitude, and Vincenty's series
convert the circle's arc and longitude into those of the ellipsoid. A circle that misses the second point by a small
longitude has a length error of that longitude times the sine of its azimuth at the equator. Correcting for this leaves
an error of second order, so an approximate circle gives an accurate length.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arithmetic import Traced, Value, constant_like, fma, loop, maximum, minimum, sqrt, where, where_lazy
from ...arithmetic.trigonometry import atan2_nonnegative, sin_cos

EQUATORIAL_RADIUS, FLATTENING = 6378137.0, 1 / 298.257223563
POLAR_RADIUS = EQUATORIAL_RADIUS * (1 - FLATTENING)

_SECOND_ECCENTRICITY_SQUARED = 1 / (1 - FLATTENING) ** 2 - 1
_NEARLY_ANTIPODAL_COSINE = -math.cos(math.radians(3))
"""Newton's steps converge outside 0.6 degrees of the antipode, and two are enough outside 3."""
_NEWTON_STEPS, _BISECTION_STEPS = 2, 26
_TINY = 1e-150


class _Endpoints(NamedTuple):
    """Sines and cosines of the two reduced latitudes and of the longitude difference.

    The first point is in the southern hemisphere, and is the closer of the two to its pole.
    """

    sin1: Value
    cos1: Value
    sin2: Value
    cos2: Value
    sin_longitude: Value
    cos_longitude: Value


def _compute_endpoints(x: Sequence[Value], y: Sequence[Value]) -> _Endpoints:
    """Return the endpoints of two unit vectors. Each expression is symmetric in them, so the distance is too."""
    cosines = [sqrt(fma(row[0], row[0], row[1] * row[1])) for row in (x, y)]
    abs_sines = abs(x[2]), abs(y[2])
    dot, cross = fma(x[0], y[0], x[1] * y[1]), abs(x[0] * y[1] - x[1] * y[0])
    norm = sqrt(fma(dot, dot, cross * cross))
    return _Endpoints(
        -maximum(*abs_sines),
        minimum(*cosines),
        where(x[2] * y[2] > 0, -minimum(*abs_sines), minimum(*abs_sines)),
        maximum(*cosines),
        cross / maximum(norm, _TINY),
        where(norm > 0, dot / norm, 1),  # A pole has every longitude.
    )


class _GreatCircle:
    """A great circle between the two latitudes. `clairaut` is the sine of its azimuth at the equator."""

    def __init__(self, endpoints: _Endpoints, clairaut: Value, sin_arc: Value, cos_arc: Value) -> None:
        self.clairaut, self.sin_arc, self.cos_arc, self.arc = (
            clairaut,
            sin_arc,
            cos_arc,
            atan2_nonnegative(sin_arc, cos_arc),
        )
        self.cos_squared_azimuth = maximum(fma(clairaut, -clairaut, 1), _TINY)
        # The cosine of twice the arc from the equator to the midpoint. Along the equator it is only rounding error.
        unclamped = cos_arc - endpoints.sin1 * endpoints.sin2 * 2 / self.cos_squared_azimuth
        self.cos_midpoint = minimum(maximum(unclamped, -1), 1)
        self.second_order_term = cos_arc * fma(self.cos_midpoint, self.cos_midpoint * 2, -1)

    def compute_longitude_correction(self) -> Value:
        """Return the longitude difference on the sphere minus that on the ellipsoid."""
        f = FLATTENING
        c = self.cos_squared_azimuth * fma(self.cos_squared_azimuth, -3 * f * f / 16, f * (1 + f) / 4)
        return (
            fma(c, -f, f)
            * self.clairaut
            * fma(c * self.sin_arc, fma(c, self.second_order_term, self.cos_midpoint), self.arc)
        )

    def compute_length(self, longitude_error: Value) -> Value:
        """Return the length in polar radii, corrected to first order for a small `longitude_error`."""
        u = self.cos_squared_azimuth * _SECOND_ECCENTRICITY_SQUARED
        a = fma(u, fma(u, fma(u, fma(u, -175 / 16384, 5 / 256), -3 / 64), 1 / 4), 1)
        b = u * fma(u, fma(u, fma(u, -47 / 1024, 37 / 512), -1 / 8), 1 / 4)
        third_order_term = (
            self.cos_midpoint
            * fma(self.sin_arc, self.sin_arc * 4, -3)
            * fma(self.cos_midpoint, self.cos_midpoint * 4, -3)
        )
        arc_correction = (
            b
            * self.sin_arc
            * fma(b * 0.25, fma(b * (-1 / 6), third_order_term, self.second_order_term), self.cos_midpoint)
        )
        return fma(self.clairaut * (1 / (1 - FLATTENING)), longitude_error, a * (self.arc - arc_correction))


def _solve_by_newton(endpoints: _Endpoints) -> Value:
    """Return the length, by Newton's method for the offset of the sphere's longitude from the ellipsoid's."""

    def compute_circle(longitude_offset: Value) -> tuple[_GreatCircle, Value]:
        square = longitude_offset * longitude_offset
        sine = fma(longitude_offset * square, fma(square, 1 / 120, -1 / 6), longitude_offset)
        cosine = fma(square, fma(square, fma(square, -1 / 720, 1 / 24), -1 / 2), 1)
        east = endpoints.cos2 * fma(endpoints.sin_longitude, cosine, endpoints.cos_longitude * sine)
        meridian_projection = endpoints.cos2 * fma(endpoints.cos_longitude, cosine, -endpoints.sin_longitude * sine)
        north = endpoints.cos1 * endpoints.sin2 - endpoints.sin1 * meridian_projection
        sin_arc = sqrt(fma(east, east, north * north))
        cos_arc = fma(endpoints.cos1, meridian_projection, endpoints.sin1 * endpoints.sin2)
        inverse = 1 / maximum(sin_arc, _TINY)
        circle = _GreatCircle(endpoints, endpoints.cos1 * east * inverse, sin_arc, cos_arc)
        clairaut_squared = circle.clairaut * circle.clairaut
        return circle, fma(
            circle.arc * inverse,
            fma(-clairaut_squared, cos_arc, endpoints.cos1 * meridian_projection),
            clairaut_squared,
        )

    longitude_offset = constant_like(endpoints.sin1, 0)
    for _ in range(_NEWTON_STEPS):
        circle, slope = compute_circle(longitude_offset)
        longitude_error = circle.compute_longitude_correction() - longitude_offset
        longitude_offset = longitude_offset + longitude_error / fma(slope, -FLATTENING, 1)
    circle, _ = compute_circle(longitude_offset)
    return circle.compute_length(circle.compute_longitude_correction() - longitude_offset)


def _solve_by_bisection(endpoints: _Endpoints) -> Value:
    """Return the length, by bisection of the first point's azimuth, with which the longitude rises from 0 to pi."""
    sin1, cos1, sin2, cos2 = endpoints[:4]
    longitude = atan2_nonnegative(endpoints.sin_longitude, endpoints.cos_longitude)
    cos_squared_difference = maximum(
        where(cos1 < -sin1, (cos2 - cos1) * (cos2 + cos1), (sin1 - sin2) * (sin1 + sin2)), 0
    )

    def bisect_azimuth(_: Value, state: list[Value]) -> list[Value]:
        azimuth, step_size, _ = state
        sine, cosine = sin_cos(azimuth)
        clairaut, north1 = sine * cos1, cosine * cos1
        north2 = sqrt(fma(north1, north1, cos_squared_difference))
        cross, dot = maximum(north1 * sin2 - sin1 * north2, 0), fma(north1, north2, sin1 * sin2)
        norm = maximum(sqrt(fma(cross, cross, dot * dot)), _TINY)
        circle = _GreatCircle(endpoints, clairaut, cross / norm, dot / norm)
        sphere_longitude = atan2_nonnegative(clairaut * cross, fma(clairaut * clairaut, sin1 * sin2, north1 * north2))
        longitude_error = longitude - (sphere_longitude - circle.compute_longitude_correction())
        return [
            azimuth + where(longitude_error > 0, step_size, -step_size),
            step_size * 0.5,
            circle.compute_length(longitude_error),
        ]

    # A traced count prevents unrolling.
    step_count = longitude.constant(_BISECTION_STEPS, np.int64) if isinstance(longitude, Traced) else _BISECTION_STEPS
    initial_state = [constant_like(longitude, math.pi / 2), constant_like(longitude, math.pi / 4), longitude]
    return loop(0, step_count, 1, bisect_azimuth, initial_state)[2]


def compute_geodesic_distance(x: Sequence[Value], y: Sequence[Value], c: Sequence[Value]) -> Value:
    """Return the distance between two unit vectors of the auxiliary sphere, with the polar radius `c[0]`.

    Every pair takes a fixed number of iterations, so its result is bitwise independent of the other SIMD lanes.
    """
    endpoints = _compute_endpoints(x, y)
    cos_arc = fma(endpoints.cos1 * endpoints.cos2, endpoints.cos_longitude, endpoints.sin1 * endpoints.sin2)
    is_nearly_antipodal = cos_arc < _NEARLY_ANTIPODAL_COSINE
    return where_lazy(~is_nearly_antipodal, _solve_by_newton(endpoints), lambda: _solve_by_bisection(endpoints)) * c[0]
