"""A lower bound on the distance between two rows, given a lower bound on their difference in each feature."""

from collections.abc import Callable

import numpy as np

from ...algorithms.screen_bound import MARGIN
from ...arithmetic import Traced, fma, loop, maximum, minimum, sqrt, where
from ...contract import CONSTANT_COUNT, Formula, KernelSpec
from ..jit.memory import Pointer

_L1_FACTOR, _L2_FACTOR, _SLACK, _IS_SQUARED, _FLOOR, WEIGHTS = range(6)
"""Offsets of the terms of a bound. The weights of the features come last."""

_MAX_TERM, _MIN_SQUARE, _MIN_WEIGHT = 2.0**500, 2.0**-1000, 2.0**-960


def has_norm(formula: Formula) -> bool:
    """Return whether the distance increases with a norm of the difference of two prepared rows."""
    is_euclidean = formula.geometry is not None and not formula.geometry.is_product
    return formula.producer == "dense" and (is_euclidean or formula.on_sphere or formula.norm is not None)


def compute_bound_terms(spec: KernelSpec, feature_count: int) -> np.ndarray:
    """Return the `terms` of `compute_lower_bound` for `spec`."""
    variant, formula, result_limits = spec.variant, spec.variant.formula, np.finfo(spec.variant.result)
    p, weights, slack, is_squared = 2.0, np.ones(feature_count), 0.0, False
    if formula.geometry is not None:
        weights = spec.get_step_weights(feature_count) / formula.geometry.factor**0.5
        is_squared = formula.geometry.power == 1
        slack = 0.0 if formula.scaled_fallback else float(np.finfo(variant.work).tiny) ** 0.5
    elif formula.norm is not None:
        p = formula.norm(spec.constants[:CONSTANT_COUNT].tolist())
        weights = spec.constants[CONSTANT_COUNT:].astype(np.float64) if variant.weighted else weights
    else:  # A chord is shorter than its arc.
        weights, slack = weights * spec.constants[0], 4e-9 * spec.constants[0]
    weights = np.where(weights < _MIN_WEIGHT, 0, weights) * (1 - MARGIN - float(result_limits.eps))
    # Hölder's inequality, between the p-norm and those for 1 and 2.
    return np.array(
        [
            feature_count ** (1 / p - 1),
            feature_count ** min(1 / p - 0.5, 0),
            slack,
            is_squared,
            result_limits.tiny,
            *weights,
        ]
    )


def bound_differences(spec: KernelSpec, feature_count: int, limits: np.ndarray) -> np.ndarray:
    """See `contract.TreeFactory`. It inverts `compute_lower_bound` for one nonzero difference."""
    terms = compute_bound_terms(spec, feature_count)
    with np.errstate(all="ignore"):
        norms = np.maximum(limits.astype(np.float64), 0) + terms[_FLOOR]
        norms = (np.sqrt(norms) if terms[_IS_SQUARED] else norms) + terms[_SLACK]
        return norms[:, None] * (1 + MARGIN) / terms[WEIGHTS:]


def compute_lower_bound(
    terms: Pointer, feature_count: Traced, get_difference: Callable[[Traced], Traced], lanes: int
) -> Traced:
    """Return a lower bound on every computed distance with these float64 differences. Negative ones count as 0."""

    def step(feature: Traced, state: list[Traced]) -> list[Traced]:
        # Every clamp only lowers the bound, and only a difference that is itself out of range can overflow.
        weighted = minimum(maximum(get_difference(feature), 0), np.finfo(np.float64).max) * terms[WEIGHTS + feature]
        term = minimum(weighted, _MAX_TERM)
        return [maximum(weighted, state[0]), state[1] + term, fma(term, term, state[2])]

    max_norm, l1_norm, square_sum = loop(0, feature_count, 1, step, [feature_count.constant(0, np.float64, lanes)] * 3)
    l2_norm = sqrt(maximum(square_sum - _MIN_SQUARE, 0))  # Squares that underflow may have been rounded up.
    norm = maximum(maximum(l1_norm * terms[_L1_FACTOR], l2_norm * terms[_L2_FACTOR]), max_norm)
    norm = maximum(norm - terms[_SLACK], 0)
    return maximum(where(terms[_IS_SQUARED] != 0, norm * norm, norm) - terms[_FLOOR], 0)
