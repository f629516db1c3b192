"""Hamming's distance between rows with integers that float64 would round.

Each element arrives as two adjacent float64 features: its rounded value, and the rounding error. Two elements are equal
if both features are. The result has the same bits as that of `ratios.HAMMING` on rows that both can take.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...arithmetic import Value, fma, where
from ...contract import Binding, Formula, InputType
from . import ratios


def _count_unequal_element(totals: Sequence[Value], x: Value, y: Value, w: Sequence[Value], _: Any) -> list[Value]:
    # The second total carries the comparison of an element's first feature to its second, and is 0 between elements.
    (count, first_differs), (weight, is_first) = totals, w
    differs = where(x != y, 1, first_differs)
    return [fma(differs, weight, count), differs * is_first]


_SPLIT_HAMMING = Formula(
    "split_hamming",
    _count_unequal_element,
    lambda totals, c: totals[0] / c[0],
    total_count=2,
    weights_per_feature=2,
    run_length=2 * 128,  # The runs then cover the same elements as those of the dense formula.
    cost=3,
)


@functools.wraps(ratios.HAMMING.bind)
def _bind(feature_count: int, **parameters: Any) -> Binding:
    dense = ratios.HAMMING.bind(feature_count, **parameters)
    weights = np.zeros((2 * feature_count, 2))
    weights[1::2, 0], weights[::2, 1] = 1 if dense.weights is None else dense.weights, 1
    return Binding(_SPLIT_HAMMING, weights, dense.constants, needs_float64=True)


HAMMING = replace(ratios.HAMMING, bind=_bind, input_type=InputType.INTEGERS)
