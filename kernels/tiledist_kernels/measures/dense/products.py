"""The dot product."""

from collections.abc import Sequence

import numpy as np

from ...arithmetic import Value, fma, is_finite, maximum, minimum
from ...contract import (
    Array,
    Axioms,
    Backend,
    Binding,
    Elements,
    Formula,
    Geometry,
    KernelSpec,
    Measure,
    Pairs,
    Similarity,
)


def _compute_scaled_dot(pair: Elements, _: Sequence[Value]) -> Value:
    x_max, y_max = pair.max(lambda x, y, w: abs(x)), pair.max(lambda x, y, w: abs(y))
    total = pair.sum(lambda x, y, w: (x / x_max) * (y / y_max))
    return -total * minimum(x_max, y_max) * maximum(x_max, y_max)


_NEGATIVE_DOT_BINDING = Binding(
    Formula(
        "negative_dot",
        lambda total, x, y, w, _: fma(x, y, total),
        lambda total, _: -total,
        is_in_range=is_finite,
        scaled_fallback=_compute_scaled_dot,
        geometry=Geometry(is_product=True),
    )
)

NEGATIVE_DOT = Measure(
    "negative_dot",
    "Minus the dot product, for inner-product search.",
    lambda feature_count: _NEGATIVE_DOT_BINDING,
    Axioms.SYMMETRY,
    similarity=Similarity(0.0),
)

_FLOAT64_SPEC = KernelSpec.from_binding(_NEGATIVE_DOT_BINDING, np.dtype(np.float64), np.dtype(np.float64))


def compute_negated_dot_products(a: Array, b: Array, backend: Backend) -> Array:
    """Return `-a @ b.T` in float64. Unlike in BLAS, the summation order is independent of the number of rows."""
    xp = backend.xp
    x = backend.pack(_FLOAT64_SPEC, xp.ascontiguousarray(a, dtype=np.float64), 0)
    y = x if a is b else backend.pack(_FLOAT64_SPEC, xp.ascontiguousarray(b, dtype=np.float64), 0)
    out = xp.empty((len(a), len(b)), np.float64)
    backend.compute_matrix(x, y, Pairs.UPPER if a is b else Pairs.ALL, out)
    return out


def compute_dot_products(a: Array, b: Array, backend: Backend) -> Array:
    """Return `a @ b.T` in float64, with the summation order of `compute_negated_dot_products`."""
    return backend.xp.negative(out := compute_negated_dot_products(a, b, backend), out=out)
