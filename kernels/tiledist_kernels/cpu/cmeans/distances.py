"""Squared distances from a panel of rows to every center, for the c-means pass.

Differences are exact to rounding, and take two instructions per term. With many centers and features, a pass that
returns no per-cluster values uses the expansion |y|^2 + |c|^2 - 2 y.c about the mean of the centers, at one instruction
per term. A result that is small relative to |y|^2 has lost too much to cancellation, and is recomputed by differences.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...algorithms.cmeans_rules import RUN_LENGTH, add_squared_difference
from ...algorithms.evaluation import fold_runs
from ...arithmetic import Traced, Value, fma, if_then, ir, loop, maximum, minimum, where
from ..dense.panels import PanelBlock, load_transposed
from ..jit.machine import SHAPE
from ..jit.memory import Pointer, concatenate

_MIN_EXPANSION_CENTERS = _MIN_EXPANSION_FEATURES = 24
"""With fewer centers or features, recomputation costs more than the expansion saves."""
_CANCELLATION_THRESHOLD = 1 / 32
"""A fraction of |y|^2. A distance above it has lost at most about six bits, and such errors average out over rows."""


def build_expansion_table(centers: np.ndarray) -> np.ndarray:
    """Return one array of -2 times the mean-centered `centers`, that mean, and their squared norms.

    It is empty if the expansion is not profitable.
    """
    if len(centers) < _MIN_EXPANSION_CENTERS or centers.shape[1] < _MIN_EXPANSION_FEATURES:
        return np.empty(0, centers.dtype)
    mean = centers.mean(axis=0, dtype=np.float64).astype(centers.dtype)
    centered = centers - mean
    squares = np.einsum("ij,ij->i", centered, centered, dtype=np.float64)
    return np.concatenate(
        [-2 * centered.ravel(), mean, squares, np.zeros(SHAPE.accumulator_count)], dtype=centers.dtype
    )


@dataclass
class PanelDistances:
    """The distances of one panel. `out` has a panel-wide vector per center, and `SHAPE.accumulator_count` spare."""

    x: PanelBlock
    panel: Pointer
    centers: Pointer
    center_count: Traced
    feature_count: Traced
    out: Pointer

    def _get_out_pointer(self, i: Value) -> Pointer:
        return self.out + i * self.x.width

    def _fold_run(
        self, step: Callable[..., Traced], panel: Pointer, table: Pointer, center_start: Traced, start: Traced
    ) -> list[Traced]:
        """Fold one run of features against a group of centers, with the totals in registers."""
        x = self.x
        center_pointers = [
            table + minimum(center_start + i, self.center_count - 1) * self.feature_count
            for i in range(SHAPE.accumulator_count)
        ]

        def step_feature(f: Traced, totals: list[Traced]) -> list[Traced]:
            values = x.load_feature(panel, f)
            return [
                step(total, values, (center + f).load()) for total, center in zip(totals, center_pointers, strict=True)
            ]

        return loop(
            start, minimum(start + RUN_LENGTH, self.feature_count), 1, step_feature, [x.zero] * SHAPE.accumulator_count
        )

    def _fold_centers(
        self,
        step: Callable[..., Traced],
        panel: Pointer,
        table: Pointer,
        center_range: tuple[Value, Traced],
        get_initial: Callable[[Traced], Traced] | None = None,
    ) -> None:
        """Store `get_initial` plus the fold of `step` for `center_range`. A run of the panel stays in the L1 cache."""

        def store_first_run(center_start: Traced, _: Any) -> None:
            for i, total in enumerate(self._fold_run(step, panel, table, center_start, center_start * 0)):
                self._get_out_pointer(center_start + i).store(
                    total if get_initial is None else total + get_initial(center_start + i)
                )

        def add_later_run(start: Traced, center_start: Traced) -> None:
            for i, total in enumerate(self._fold_run(step, panel, table, center_start, start)):
                self._get_out_pointer(center_start + i).store(
                    total + self._get_out_pointer(center_start + i).load(self.x.width)
                )

        loop(*center_range, SHAPE.accumulator_count, store_first_run)
        loop(
            RUN_LENGTH,
            self.feature_count,
            RUN_LENGTH,
            lambda f, _: loop(
                *center_range, SHAPE.accumulator_count, lambda center_start, _: add_later_run(f, center_start)
            ),
        )

    def compute_by_differences(self) -> None:
        """Compute the distance to every center as a sum of squared differences."""
        self._fold_centers(add_squared_difference, self.panel, self.centers, (0, self.center_count))

    def _sum_squares(
        self, load_group: Callable[[Traced], list[Traced]], load_one: Callable[[Traced], Traced]
    ) -> Traced:
        """Sum the squares of `load_group` (16 bytes of features, one accumulator each), then of `load_one`."""
        group = 16 // self.x.variant.work.itemsize
        aligned_count = self.feature_count & -group

        def add_group(f: Traced, totals: list[Traced]) -> list[Traced]:
            return [fma(difference, difference, total) for difference, total in zip(load_group(f), totals, strict=True)]

        totals = fold_runs(
            aligned_count, RUN_LENGTH, lambda a, b, totals: loop(a, b, group, add_group, totals), [self.x.zero] * group
        )
        total = functools.reduce(operator.add, totals)
        return loop(
            aligned_count,
            self.feature_count,
            1,
            lambda f, current: [add_squared_difference(current[0], load_one(f), 0)],
            [total],
        )[0]

    def _compute_to_assigned(self, labels: Traced) -> Traced:
        """Return the distance from each row to the center that `labels` assigns to it, by differences."""
        x, builder, label_indices = self.x, labels.builder, labels.astype(np.int32)
        lanes = [
            label_indices.wrap(builder.extract_element(label_indices.ir, ir.IntType(32)(lane)))
            for lane in range(x.width)
        ]
        assigned_centers = [self.centers + lane.astype(np.int64) * self.feature_count for lane in lanes]
        return self._sum_squares(
            lambda f: [
                x.load_feature(self.panel, f + i) - c
                for i, c in enumerate(load_transposed(assigned_centers, f, x.variant.work))
            ],
            lambda f: (
                x.load_feature(self.panel, f) - concatenate([(center + f).load(1) for center in assigned_centers])
            ),
        )

    def compute_by_products(self, table: Pointer, shifted: Pointer, recomputed_count: Pointer) -> Traced:
        """Compute the distances with the expansion `table` and the scratch panel `shifted`, and return |y|^2.

        `recomputed_count` is increased by the number of centers that are recomputed by differences.
        """
        x, width = self.x, self.x.width
        mean = table + self.center_count * self.feature_count

        def shift_feature(f: Traced) -> Traced:
            (shifted + f * width).store(values := x.load_feature(self.panel, f) - (mean + f).load())
            return values

        squared_norm = self._sum_squares(
            lambda f: [shift_feature(f + i) for i in range(16 // x.variant.work.itemsize)], shift_feature
        )
        squares, limit = mean + self.feature_count, squared_norm * _CANCELLATION_THRESHOLD
        self._fold_centers(
            lambda total, y, c: fma(y, c, total),
            shifted,
            table,
            (0, self.center_count),
            lambda i: squared_norm + (squares + i).load(),
        )

        def update_minimum(i: Traced, smallest: list[Traced]) -> list[Traced]:
            return [minimum(self._get_out_pointer(i).load(width), smallest[0])]

        def find_label(i: Traced, state: list[Traced]) -> list[Traced]:
            label, index = state
            return [where(self._get_out_pointer(i).load(width) == smallest, index, label), index + 1]

        (smallest,) = loop(0, self.center_count, 1, update_minimum, [x.zero + np.inf])
        with if_then((smallest < limit).to_bitmask() != 0):
            label, _ = loop(0, self.center_count, 1, find_label, [x.zero, x.zero])
            # Usually only each row's nearest center is below the limit, and one pass recomputes it in all lanes.
            nearest = self._compute_to_assigned(label)

            def correct_group(center_start: Traced, _: Any) -> None:
                needs_recompute: Value = False
                for i in range(SHAPE.accumulator_count):
                    distance = self._get_out_pointer(center_start + i).load(width)
                    is_nearest = label == (center_start + i).astype(x.variant.work)
                    self._get_out_pointer(center_start + i).store(where(is_nearest, nearest, distance))
                    needs_recompute = needs_recompute | (
                        (distance < limit) & ~is_nearest & (center_start + i < self.center_count)
                    )
                with if_then(needs_recompute.to_bitmask() != 0):
                    self._fold_centers(
                        add_squared_difference, self.panel, self.centers, (center_start, center_start + 1)
                    )
                    recomputed_count.store(recomputed_count.load() + SHAPE.accumulator_count)

            loop(0, self.center_count, SHAPE.accumulator_count, correct_group)
        return squared_norm

    def has_near_tie(self, squared_norm: Value) -> Traced:
        """Return whether the rounding error of the expansion may have swapped the two smallest distances of a row."""

        def update_minimum(i: Traced, state: list[Traced]) -> list[Traced]:
            distance, (smallest, second) = self._get_out_pointer(i).load(self.x.width), state
            return [minimum(distance, smallest), minimum(maximum(distance, smallest), second)]

        smallest, second = loop(0, self.center_count, 1, update_minimum, [self.x.zero + np.inf] * 2)
        return (
            second - smallest <= (squared_norm + second) * (512 * float(np.finfo(squared_norm.dtype).eps))
        ).to_bitmask() != 0
