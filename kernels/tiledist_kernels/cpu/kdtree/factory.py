"""`contract.TreeFactory` for the CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...contract import KernelSpec
from .building import KdTree, KdTreeBuilder
from .norms import bound_differences, has_norm
from .traversal import KdTreeSearcher

_TASK_ROWS = 1 << 15
"""A range of at most this many rows is split down to its leaves in one task."""


class CpuTreeFactory:
    """Trees whose leaves are measured by the formula's own tiles."""

    def supports(self, spec: KernelSpec) -> bool:
        return has_norm(spec.variant.formula)

    bound_differences = staticmethod(bound_differences)

    def build(
        self,
        spec: KernelSpec,
        rows: np.ndarray,
        indices: np.ndarray,
        run_in_parallel: Callable[[Callable[[int], object], range], None],
    ) -> tuple[KdTree, np.ndarray]:
        builder = KdTreeBuilder(spec, rows)

        def split_range(size: int, final_size: tuple[int, ...], start: int) -> None:
            builder.split(start, size, *final_size)

        size = builder.root_size
        while size > _TASK_ROWS:
            run_in_parallel(partial(split_range, size, (size // 2,)), range(0, len(rows), size))
            size //= 2
        run_in_parallel(partial(split_range, size, ()), range(0, len(rows), size))
        return builder.build(indices), builder.order

    def create_traversal(
        self, tree: Any, rows: np.ndarray, indices: np.ndarray, order: np.ndarray, excludes_self: bool
    ) -> KdTreeSearcher:
        return KdTreeSearcher(tree, rows, indices, order, excludes_self)
