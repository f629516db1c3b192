"""An entry of the catalog of measures."""

import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .backend import Backend
from .formulas import (
    Domain,
    Scaling,
    Similarity,
)
from .rows import Array, InputType, RowError
from .spec import Binding

type Parameters = Mapping[str, Any]


class Axioms(enum.Flag):
    """What a measure's values obey, for every choice of its parameters."""

    NONE = 0
    IDENTITY = enum.auto()
    """Never negative, and exactly 0 between identical rows."""
    SYMMETRY = enum.auto()
    """d(x, y) = d(y, x). The formula must keep this to the bit: self jobs compute only one of the two."""
    TRIANGLE = enum.auto()
    SEMIMETRIC = IDENTITY | SYMMETRY
    METRIC = IDENTITY | SYMMETRY | TRIANGLE


@dataclass(frozen=True, eq=False)
class Measure:
    """One entry of the catalog. A name has one for each input type that it supports."""

    name: str
    description: str
    bind: Callable[..., Binding]
    """`bind(feature_count, **parameters)`. Its keyword-only arguments are the measure's parameters.

    One that is `Annotated[float, help]` is an option of the command line too.
    """
    axioms: Axioms
    aliases: tuple[str, ...] = ()
    domain: Domain = Domain.REAL
    fit: Callable[[Parameters, Callable[[], Iterator[Array]], Backend], Parameters] | None = None
    """`fit(parameters, blocks, backend)` completes the parameters from the rows that each call of `blocks` yields."""
    undefined_reason: str = "a NaN or infinite value"
    """What makes a row undefined, for the warning."""
    describe_domain_error: Callable[[np.ndarray], RowError] | None = None
    """What is wrong with a row outside the formula's domain, unless that is a negative value.

    Of a sparse row it receives the stored values.
    """
    input_type: InputType = InputType.DENSE
    validate_pairs: Callable[[Mapping[str, Any], bool], None] | None = None
    """`validate_pairs(inputs, is_paired)` raises ValueError if a pair of the packed inputs is outside the domain."""
    scaling: Scaling = Scaling.APPLIES
    similarity: Similarity | None = None
    infinity: Literal["overflow", "exact", "either"] = "overflow"
    """What an infinite distance between finite rows is."""

    @property
    def handle(self) -> Any:
        """The value of `metric=` that selects it, in this process and in any other."""
        return self.name
