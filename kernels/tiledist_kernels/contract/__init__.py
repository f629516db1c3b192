"""What measures and back ends know of each other. docs/architecture.md explains how the pieces meet."""

from .backend import COLUMN_SUM_LANES, SOURCE_TYPES, Backend, RowMap, Selector, TaskRunner
from .blocks import PackedBlock, Quantizer, RowStatus, Side
from .cmeans import PassRequest, Rule
from .formulas import (
    CONSTANT_COUNT,
    MAX_TILED_COST,
    ContingencyCounts,
    Domain,
    Elements,
    Formula,
    Geometry,
    Overlap,
    Scaling,
    SetFormula,
    Similarity,
    SparseFormula,
)
from .measure import Axioms, Measure, Parameters
from .neighbors import INVALID_INDEX, Hits, NeighborLists, PairFilter, Pairs, get_condensed_offset
from .projections import BOX_AXIS_COUNT, BOX_ROW_COUNT, HEAD_ALIGNMENT, Projection, Projector, PrunedRows
from .rows import Array, CsrRows, InputType, PackedSets, RowError, RowLocation, Rows, make_row_error, relocate_error
from .spec import Binding, KernelSpec, Variant
from .trees import KdTree, TreeFactory, TreeTraversal

__all__ = [
    "BOX_AXIS_COUNT",
    "BOX_ROW_COUNT",
    "COLUMN_SUM_LANES",
    "CONSTANT_COUNT",
    "HEAD_ALIGNMENT",
    "INVALID_INDEX",
    "MAX_TILED_COST",
    "SOURCE_TYPES",
    "Array",
    "Axioms",
    "Backend",
    "Binding",
    "ContingencyCounts",
    "CsrRows",
    "Domain",
    "Elements",
    "Formula",
    "Geometry",
    "Hits",
    "InputType",
    "KdTree",
    "KernelSpec",
    "Measure",
    "NeighborLists",
    "Overlap",
    "PackedBlock",
    "PackedSets",
    "PairFilter",
    "Pairs",
    "Parameters",
    "PassRequest",
    "Projection",
    "Projector",
    "PrunedRows",
    "Quantizer",
    "RowError",
    "RowLocation",
    "RowMap",
    "RowStatus",
    "Rows",
    "Rule",
    "Scaling",
    "Selector",
    "SetFormula",
    "Side",
    "Similarity",
    "SparseFormula",
    "TaskRunner",
    "TreeFactory",
    "TreeTraversal",
    "Variant",
    "get_condensed_offset",
    "make_row_error",
    "relocate_error",
]
