"""A measure with concrete parameters, and the `KernelSpec` that a back end runs for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .formulas import CONSTANT_COUNT, Formula
from .rows import Array

type RowTransform = Callable[[Array, Any], Array]
"""`transform(rows, backend)` maps each row, on its own, to the float64 row that the formula reads."""


@dataclass(frozen=True, eq=False, repr=False)
class Binding:
    """A measure with its parameters validated and converted to numbers."""

    formula: Formula
    weights: np.ndarray | None = None
    constants: tuple[float, ...] = ()
    transform: RowTransform | None = None
    """It may raise `RowError`."""
    needs_float64: bool = False
    returns_float64: bool = False
    """Even for float32 rows, unless another type is requested."""
    warning: str | None = None


class Variant(NamedTuple):
    """All that a kernel is compiled for."""

    formula: Formula
    weighted: bool
    work: np.dtype[Any]
    """float32 or float64: the type of packed elements and totals."""
    result: np.dtype[Any]
    """float16, float32 or float64, no wider than `work`: the precision that distances are rounded to."""

    @property
    def stored(self) -> np.dtype[Any]:
        """The type in which a back end returns distances."""
        return self.result if self.result.itemsize > 2 else np.dtype(np.float32)


@dataclass(eq=False, repr=False)
class KernelSpec:
    """A binding for rows of one length and type: what kernels are compiled for, and their constants."""

    variant: Variant
    constants: np.ndarray
    """`CONSTANT_COUNT` constants, then the weights if there are any: a host array of the work type."""
    transform: RowTransform | None = None
    cache: dict[Any, Any] = field(default_factory=dict)
    """Each back end's objects for this spec, such as its kernels."""

    @classmethod
    def from_binding(cls, binding: Binding, work: np.dtype[Any], result: np.dtype[Any]) -> "KernelSpec":
        """Return the spec that computes in `work`, or in float64 if the binding's constants need it."""
        weights = () if binding.weights is None else np.ravel(binding.weights)
        constants = np.concatenate([binding.constants, np.zeros(CONSTANT_COUNT - len(binding.constants)), weights])
        magnitudes = abs(constants[constants != 0])
        if binding.needs_float64 or not np.all((magnitudes > 1e-18) & (magnitudes < 1e18)):
            work = np.dtype(np.float64)
        variant = Variant(binding.formula, binding.weights is not None, work, result)
        return cls(variant, constants.astype(work), binding.transform)

    def get_step_weights(self, feature_count: int) -> np.ndarray:
        """Return the factor of each difference of two prepared elements, under a formula with a `Geometry`."""
        if self.variant.weighted and self.variant.formula.prepare is None:
            return np.sqrt(self.constants[CONSTANT_COUNT:], dtype=np.float64)
        return np.ones(feature_count)
