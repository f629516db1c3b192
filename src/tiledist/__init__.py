"""Exact pairwise distances, similarity search and fuzzy c-means, on a GPU or a CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tiledist_kernels.pickling import reject_legacy_names as _reject_legacy_names

if TYPE_CHECKING:
    from . import fuzzy
    from .analysis.associations import association, concordance, multiple_correlation
    from .analysis.axioms import check_axioms
    from .analysis.comparison import compare
    from .analysis.deviations import sensitivity
    from .analysis.distribution import mahalanobis_to
    from .analysis.similarities import similarity
    from .catalog import MetricInfo, metrics
    from .clustering.cmeans import cmeans
    from .clustering.fuzzy_partition import FuzzyPartition
    from .engine.planning.plan import ExecutionPlan
    from .explanation import explain
    from .formats.public_reader import read
    from .formulas import CustomMeasure, FormulaError, custom
    from .inputs.packed_bits import Bits
    from .pairwise import cdist, paired, pdist
    from .runtime.diagnostics import TiledistWarning
    from .search.calls import duplicates, knn, radius
    from .search.index import Index
    from .search.results import Neighbors, RadiusNeighbors

__version__ = "0.1.0"

__all__ = [
    "Bits",
    "CustomMeasure",
    "ExecutionPlan",
    "FormulaError",
    "FuzzyPartition",
    "Index",
    "MetricInfo",
    "Neighbors",
    "RadiusNeighbors",
    "TiledistWarning",
    "association",
    "cdist",
    "check_axioms",
    "cmeans",
    "compare",
    "concordance",
    "custom",
    "duplicates",
    "explain",
    "fuzzy",
    "knn",
    "mahalanobis_to",
    "metrics",
    "multiple_correlation",
    "paired",
    "pdist",
    "radius",
    "read",
    "sensitivity",
    "similarity",
]

_MODULES = {
    "analysis.associations": ("association", "concordance", "multiple_correlation"),
    "analysis.axioms": ("check_axioms",),
    "analysis.comparison": ("compare",),
    "analysis.deviations": ("sensitivity",),
    "analysis.distribution": ("mahalanobis_to",),
    "analysis.similarities": ("similarity",),
    "inputs.packed_bits": ("Bits",),
    "catalog": ("MetricInfo", "metrics"),
    "clustering.cmeans": ("cmeans",),
    "clustering.fuzzy_partition": ("FuzzyPartition",),
    "engine.planning.plan": ("ExecutionPlan",),
    "explanation": ("explain",),
    "formats.public_reader": ("read",),
    "formulas": ("CustomMeasure", "FormulaError", "custom"),
    "fuzzy": ("fuzzy",),
    "migrate": ("migrate",),
    "search.results": ("Neighbors", "RadiusNeighbors"),
    "runtime.diagnostics": ("TiledistWarning",),
    "pairwise": ("cdist", "paired", "pdist"),
    "search.index": ("Index",),
    "search.calls": ("duplicates", "knn", "radius"),
}
"""Each is loaded on first use, so that a job waits only for what it needs, and a command has Ctrl-C from its start."""

# Pickles of 0.1.0 refer to these removed modules.
_reject_legacy_names(f"{__name__}.bits", "Bits")
_reject_legacy_names(f"{__name__}.clustering.partition", "FuzzyPartition")
_reject_legacy_names(f"{__name__}.indexing", "Index")
_reject_legacy_names(f"{__name__}.neighbors", "Neighbors", "RadiusNeighbors")


def __getattr__(name: str) -> Any:
    if (home := next((module for module, names in _MODULES.items() if name in names), None)) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Threads that entered the shared modules at different points could each meet a half-made one. Here they queue.
    import_module(".search.calls", __name__)
    module = import_module(f".{home}", __name__)
    return globals().setdefault(name, module if name == home else getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
