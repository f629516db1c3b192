"""What a back end computes in one pass of fuzzy c-means."""

import enum
from typing import Any, NamedTuple

from .rows import Array


class Rule(enum.IntEnum):
    """What a pass makes of each row: a *cluster value* for each cluster, a *row value*, and terms of two totals."""

    UPDATE = 0
    """The cluster values are the weights w u^m. The totals are the objective and the sum of w u^2."""
    UPDATE_SQUARES = 1
    """The same for m = 2, without logarithms."""
    ASSIGN = 2
    """The row value is the label, and that cluster's value is w."""
    VALIDITY = 3
    """The row value is w times the entropy in bits. The totals are the fuzzy silhouette's numerator and denominator."""
    MEMBERSHIPS = 4
    """The cluster values are u."""
    DISTANCES = 5
    """The cluster values are the squared distances, and the row value is w times the smallest."""


class PassRequest(NamedTuple):
    """One pass. Its arrays are the back end's: C-contiguous, and of the work type."""

    rule: Rule
    cluster_count: int
    choice_count: int
    """`cluster_count`, or one more with a noise cluster."""
    feature_count: int
    centers: Array
    """A row for each cluster (two for `VALIDITY`). Distances run over as many leading features as it has columns."""
    constants: Array
    """See `algorithms.cmeans_rules`."""
    cache: dict[str, Any]
    """What the back end has derived from the centers, kept from block to block. It starts empty."""
    returns_row_values: bool = False
    returns_cluster_values: bool = False
