"""Applying a c-means rule to a panel of rows, a row to a thread."""

from typing import Any, NamedTuple

from ...algorithms.cmeans_rules import RULES, RuleResult
from ...arithmetic import Value, loop, minimum, where
from ...contract import Rule
from ..dense.panels import PanelReader, Panels
from ..jit.language import Memory, store_if


class PassArrays(NamedTuple):
    """The inputs and outputs of a pass, as a kernel argument. An array whose flag is 0 is not accessed."""

    centers: Panels
    cluster_count: Any
    choice_count: Any
    constants: Any
    weights: Any
    cluster_values: Any
    """Of shape (clusters, rows). With `has_distances`, it initially holds the distances."""
    row_values: Any
    has_weights: Any
    has_distances: Any
    returns_cluster_values: Any
    returns_row_values: Any


class ColumnRow:
    """`cmeans_rules.Row` for row `index` of the block. Its distances and cluster values have the stride `pitch`."""

    def __init__(
        self, x: PanelReader, index: Value, arrays: PassArrays, distances: Memory, cluster_values: Memory, pitch: int
    ) -> None:
        self.cluster_count, self.choice_count = arrays.cluster_count, arrays.choice_count
        self._arrays, self._distances, self._cluster_values, self._pitch = arrays, distances, cluster_values, pitch
        self._index, self._row_count, self._clamped_index = index, x.row_count, minimum(index, x.row_count - 1)
        weight = where(arrays.has_weights != 0, arrays.weights[self._clamped_index * arrays.has_weights], 1)
        self.weight = where(x.load_nan_addend(x.get_row(index)) == 0, weight, 0)

    def get_constant(self, index: Value) -> Value:
        return self._arrays.constants[index]

    def get_distance(self, i: Value) -> Value:
        return self._distances[i * self._pitch]

    def set_distance(self, i: Value, value: Value) -> None:
        self._distances[i * self._pitch] = value

    def get_value(self, i: Value) -> Value:
        return self._cluster_values[i * self._pitch]

    def set_value(self, i: Value, value: Value) -> None:
        self._cluster_values[i * self._pitch] = value

    def set_weight(self, i: Value, weight: Value) -> None:
        self.set_distance(i, weight * self.get_distance(i))
        self.set_value(i, weight)

    def apply(self, rule: Rule) -> RuleResult:
        """Apply a rule to the measured or the given distances, and store the outputs that are requested."""
        arrays, is_in_bounds = self._arrays, self._index < self._row_count

        def load_distance(center: Value, _: Any) -> None:
            self.set_distance(center, arrays.cluster_values[center * self._row_count + self._clamped_index])

        def store_cluster_value(cluster: Value, _: Any) -> None:
            store_if(
                is_in_bounds, arrays.cluster_values, cluster * self._row_count + self._index, self.get_value(cluster)
            )

        loop(0, arrays.centers.row_count * arrays.has_distances, 1, load_distance)
        outcome = RULES[rule](self)
        store_if(is_in_bounds & (arrays.returns_row_values != 0), arrays.row_values, self._index, outcome.row_value)
        loop(0, self.cluster_count * arrays.returns_cluster_values, 1, store_cluster_value)
        return outcome
