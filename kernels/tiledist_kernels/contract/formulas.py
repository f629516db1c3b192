"""The arithmetic of a measure, as both back ends compile it."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..arithmetic import Value

CONSTANT_COUNT = 2
"""How many scalar parameters a formula can have."""

MAX_TILED_COST = 50
"""A formula of a greater `cost` gains nothing from several pairs a thread, and would compile slowly that way."""


class Domain(enum.StrEnum):
    """The values that a measure accepts."""

    REAL = "real"
    REAL_OR_MISSING = "real or missing"
    NON_NEGATIVE = "non-negative"
    UNIT = "from 0 to 1"
    BINARY = "0 or 1"
    CORNERS = "two corners, the lower first"


class Scaling(enum.Enum):
    """The effect of `scale=` on a measure of dense rows. No other input type takes it."""

    APPLIES = enum.auto()
    UNAFFECTED = enum.auto()
    """The columns' offsets and units change no distance."""
    REFUSED = enum.auto()


class Similarity(NamedTuple):
    """The similarity that a distance was derived from: it is `offset` minus the distance."""

    offset: float = 1.0
    required_parameter: str | None = None
    """A parameter that must be on for this to hold."""


class Elements(Protocol):
    """The features of one row, `(x, w)`, or of one pair, `(x, y, w)`, as float64 values."""

    @property
    def is_float32(self) -> bool:
        """Whether they were stored as float32, so that squares and sums cannot leave float64's range."""

    def sum(self, term: Callable[..., Value]) -> Value:
        """Return the sum of `term` over the features, in their order."""

    def max(self, term: Callable[..., Value]) -> Value:
        """Return the largest `term` of any feature."""


class Geometry(NamedTuple):
    """States that a formula ranks like Euclidean distance, or like minus the dot product, between prepared rows.

    Searches can then rule pairs out without measuring them. Weights multiply the squared differences, unless the
    formula has a `prepare`, which has used them.
    """

    factor: float = 1.0
    power: int = 1
    """The squared Euclidean distance of the rows is `factor * distance ** power`."""
    is_product: bool = False
    """The distance is minus the dot product instead."""


def _return_total(total: Value, _: Sequence[Value]) -> Value:
    return total


def _reject_step(*_: Value) -> Value:
    raise TypeError("this formula is not a fold over features")


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """The arithmetic of a fold over features, written in the language of `arithmetic`.

    Below, `w` is the feature's weight (the Python number 1.0 without weights) and `c` holds the constants.
    Other arithmetic names its own `producer`, and is a subclass if that needs more fields.
    """

    name: str
    """Unique: compiled kernels are stored under it."""
    step: Callable[..., Value] = _reject_step
    """`step(total, x, y, w, c)` folds one feature into the total, which begins as `start`."""
    finish: Callable[..., Value] = _return_total
    """`finish(total, c)` is the distance."""
    precompute: Callable[[Value], Value] | None = None
    """A costly function of x alone, which a back end may cache. A step's x is then `(x, precompute(x))`."""
    start: float = 0.0
    row_distance: Callable[[Sequence[Value], Sequence[Value], Sequence[Value]], Value] | None = None
    """In place of a fold, `row_distance(x, y, c)` measures two short rows, each a list of `row_length` values."""
    row_length: int = 0
    weights_per_feature: int = 1
    """How many numbers `Binding.weights` has for each feature. With more than one, `w` is a tuple."""
    total_count: int = 1
    """With more than one, `total` is a tuple."""
    run_length: int | None = 128
    """How many terms are added before the sum is carried into a compensated one; None if the total is not a sum."""
    prepare: Callable[[Elements], tuple[Callable[..., Value], Value]] | None = None
    """`prepare(row)` returns a function `(x, w)` -> the value to store, and whether the row is defined."""
    is_in_range: Callable[[Value], Value] | None = None
    """`is_in_range(total)` is false where the total may have overflowed or underflowed."""
    scaled_fallback: Callable[[Elements, Sequence[Value]], Value] | None = None
    """`scaled_fallback(pair, c)` is the distance of such a pair, by a slower form that is scaled to stay in range."""
    domain: Domain = Domain.REAL
    geometry: Geometry | None = None
    difference_power: Callable[[Sequence[float]], float] | None = None
    """If elements count only through their difference, the power of it that a weight multiplies, given `c`."""
    norm: Callable[[Sequence[float]], float] | None = None
    """If the distance is the p-norm of the weighted differences, for a p of 1 or more, `norm(c)` is p."""
    on_sphere: bool = False
    """The rows are unit vectors, and the distance is at least `c[0]` times their angle, less a part in 10^9 of each."""
    cost: int = 1
    """Roughly how many times slower than a squared difference a step is. It sizes the blocks of work."""
    producer: str = "dense"
    """The package, in each back end, that packs the rows and measures them: see `cpu.blocks` and `cuda.tiles`."""

    def estimate_steps(self, width: int) -> float:
        """Return how many squared differences take as long as a pair of such rows. Finishing a pair counts as 16."""
        return (width + 16) * self.cost


class ContingencyCounts(NamedTuple):
    """How many columns are in both of two sets, in one only, and in neither."""

    both: Value
    only_x: Value
    only_y: Value
    neither: Value

    @classmethod
    def from_counts(
        cls, both: Value, x_count: Value, y_count: Value, columns: Value, dtype: Any
    ) -> "ContingencyCounts":
        """Return the counts, given the intersection's and each set's. They are converted last, so none is rounded."""
        only_y = y_count - both
        return cls(*(count.astype(dtype) for count in (both, x_count - both, only_y, columns - x_count - only_y)))

    @property
    def mismatches(self) -> Value:
        """The number of columns in which the sets differ."""
        return self.only_x + self.only_y


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SetFormula(Formula):
    """A formula whose totals are `ContingencyCounts`.

    For sets of given sizes it is smallest when one contains the other, and that minimum grows as the sizes diverge.
    If it has a `prepare`, that only makes the empty set undefined, which producers of packed sets do by their counts.
    """

    ratio: Callable[[ContingencyCounts, Sequence[Value]], tuple[Value, Value]]
    """`ratio(counts, c)` is the distance as a numerator and a denominator, neither of them negative."""


class Overlap(NamedTuple):
    """How a fold follows from the columns that two sparse rows share, and from each row's overlap with itself."""

    term: Callable[..., Value]
    """`term(x, y, w, c)` is what a column adds: the same with x and y swapped, and 0 if either of them is."""
    totals: Callable[..., tuple[list[Value], Value]]
    """`totals(shared, size, tolerance, x_sum, columns)` returns the fold's totals, and whether they are accurate.
    `size` is the sum of both rows' own overlaps, whose rounding swamps any difference below `tolerance * size`.
    """
    takes_negatives: bool = True
    cost: int = 1
    """Roughly how many times slower than a product a term is."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SparseFormula(Formula):
    """A fold to which two zeros add nothing. Without an `overlap`, every pair of rows is merged."""

    overlap: Overlap | None
    has_identity: bool
    """Whether equal rows are 0 apart."""
