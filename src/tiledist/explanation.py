"""Showing how a call would run."""

from collections.abc import Callable
from typing import Any

from .clustering.cmeans import cmeans
from .engine.planning.plan import ExecutionPlan
from .pairwise import cdist, paired, pdist
from .runtime.context import DEFAULT_CONTEXT
from .search.calls import duplicates, knn, radius
from .search.index import Index

_PLANNED_FUNCTIONS = cdist, pdist, paired, knn, radius, duplicates, cmeans, Index.knn, Index.radius


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> ExecutionPlan:
    """Return the plan that `function(*args, **kwargs)` would follow, without running it.

    The arguments are validated and missing variances are fitted, but no distance is measured and no file is written.

    Parameters
    ----------
    function : callable
        `cdist`, `pdist`, `paired`, `knn`, `radius`, `duplicates` or `cmeans`, or an index's `knn` or `radius`.
    *args, **kwargs
        Its arguments.

    Returns
    -------
    ExecutionPlan
        Printed, it is what a command's `--dry-run` shows.

    Examples
    --------
    >>> import numpy as np
    >>> plan = explain(knn, np.random.default_rng(0).random((50_000, 3)), k=5, device="cpu")
    >>> plan.device, plan.strategy, plan.output
    ('cpu', 'tree', '50,000 x 5 neighbors, 4.0 MB')
    """
    if getattr(function, "__func__", function) not in _PLANNED_FUNCTIONS:
        names = ", ".join(planned.__qualname__ for planned in _PLANNED_FUNCTIONS)
        raise TypeError(f"function must be one of {names}; not {getattr(function, '__qualname__', function)!r}")
    index = getattr(function, "__self__", None)
    context = kwargs.pop("context", None) or (DEFAULT_CONTEXT if index is None else index._options.context)
    return function(*args, **kwargs, context=context._replace(is_dry_run=True))
