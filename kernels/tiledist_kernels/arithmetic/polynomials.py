"""Polynomial approximations of smooth functions. The coefficients are computed when a formula is first used."""

import functools
import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext

from .operations import fma
from .traced import Value

SmoothFunction = Callable[[Decimal], Decimal]


@functools.cache
def _compute_coefficients(function: SmoothFunction, low: float, high: float, terms: int) -> list[float]:
    """Return the coefficients of the interpolant at the Chebyshev nodes, highest power first.

    Decimal arithmetic gives the same bits on every machine.
    """
    with localcontext(Context(prec=60)):
        angles = [math.pi * (i + 0.5) / terms for i in range(terms)]
        nodes = [Decimal(f"{(high + low + (high - low) * math.cos(angle)) / 2:.7f}") for angle in angles]
        differences = [function(node) for node in nodes]
        for order in range(1, terms):
            for i in reversed(range(order, terms)):
                differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - order])
        coefficients = [differences[-1]]
        for node, difference in zip(nodes[-2::-1], differences[-2::-1], strict=True):
            coefficients = [
                a - node * b for a, b in zip([*coefficients, difference], [Decimal(0), *coefficients], strict=True)
            ]
        return [float(coefficient) for coefficient in coefficients]


def evaluate_interpolant(x: Value, function: SmoothFunction, low: float, high: float, *, terms: int) -> Value:
    """Return `function(x)` for `x` in [low, high], by a near-minimax polynomial with `terms` coefficients."""
    # Estrin's scheme: Horner's would be one long dependency chain, bound by the latency of the multiply-adds.
    operands: list[Value] = _compute_coefficients(function, low, high, terms)[::-1]
    while len(operands) > 1:
        paired = [fma(odd, x, even) for even, odd in zip(operands[::2], operands[1::2], strict=False)]
        operands, x = paired + operands[2 * len(paired) :], x * x
    return operands[0]
