"""A k-d tree of prepared rows, whose leaves are measured by the formula's own tiles. See docs/screening.md."""

from .building import KdTree, KdTreeBuilder
from .norms import has_norm
from .traversal import KdTreeSearcher

__all__ = ["KdTree", "KdTreeBuilder", "KdTreeSearcher", "has_norm"]
