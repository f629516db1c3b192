"""What the triangle inequality implies for distances as they are computed."""

import numpy as np

from tiledist_kernels.algorithms.screen_bound import compute_max_euclidean_distances
from tiledist_kernels.contract import Axioms, Measure, Variant

_SLACK = 2.0**-8
"""More than the error of any three distances."""


def bound_two_steps(measure: Measure, variant: Variant, radius: float) -> float:
    """Return an upper bound on the distance between two rows within `radius` of a third, or infinity if none holds."""
    geometry = variant.formula.geometry
    if geometry is not None and not geometry.is_product:
        with np.errstate(over="ignore"):
            length = 2 * compute_max_euclidean_distances(variant, np.array(radius)) / geometry.factor**0.5
            return float(length ** (2 // geometry.power) * (1 + _SLACK))
    if Axioms.TRIANGLE not in measure.axioms:
        return np.inf
    # The error of some of these measures is relative to 1, however small the distance.
    return 2 * radius * (1 + _SLACK) + _SLACK


def find_clique_radius(measure: Measure, variant: Variant, radius: float) -> float | None:
    """Return a distance such that all rows within it of one row are within `radius` of each other, if there is one."""
    if Axioms.SYMMETRY not in measure.axioms or not np.isfinite(radius):
        return None
    # Two steps are at most twice one, or four times for a squared distance.
    candidates = (float(variant.result.type(radius * fraction)) for fraction in (0.49, 0.245))
    return next((step for step in candidates if bound_two_steps(measure, variant, step) <= radius), None)
