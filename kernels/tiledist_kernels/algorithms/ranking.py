"""Ranks within rows, and Kendall's count of concordant pairs: the part that both back ends share.

The count iterates over one row in ascending order and inserts each column's position in the other row's order into a
bitset with a binary tree of counts. A pair of rows takes n log(n / 64) steps, and no branch depends on a comparison.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import Value, constant_like, count_bits, loop
from ..contract import Array, RowStatus, Variant
from .evaluation import finalize_distance

MAX_RANKED_FEATURES = 2**31 - 1
FIELD_COUNT = 4
ORDER, POSITION, TIE_START, TIE_STOP = range(FIELD_COUNT)
"""The fields of a row's entry i: the column at sorted position i, the position of column i, and its range of ties."""


class RankArrays(NamedTuple):
    """A block of ranked rows, as arrays or as pointers in a kernel."""

    entries: Any
    """int32: `FIELD_COUNT` values for each element."""
    untied_pair_counts: Any
    """float64: the number of pairs of unequal elements in each row; NaN if the row is undefined."""
    feature_count: Any
    tree_height: Any
    """The height of the tree of counts over the words of the bitset."""


def get_scratch_word_count(rows: RankArrays) -> int:
    """Return the number of int64 words that one pair needs: the tree from word 1 on, and then the bitset."""
    return 3 << rows.tree_height


def make_ranked_rows(rows: Array, entries: Array, xp: Any) -> tuple[RankArrays, Array]:
    """Return the block for `rows` and each row's `RowStatus`. `entries` is the back end's ranking of `rows`."""
    feature_count, untied_pair_counts = rows.shape[1], entries[..., TIE_START].sum(axis=1, dtype=np.float64)
    is_valid = xp.isfinite(rows).all(axis=1) & (untied_pair_counts > 0)
    ranked = RankArrays(
        entries, xp.where(is_valid, untied_pair_counts, np.nan), feature_count, (feature_count >> 6).bit_length()
    )
    return ranked, xp.where(is_valid, 0, int(RowStatus.UNDEFINED)).astype(np.uint8)


def count_net_concordance(
    x: RankArrays, i: Value, y: RankArrays, j: Value, scratch: Any, get_offset: Callable[[Value], Value]
) -> Value:
    """Return concordant minus discordant pairs of columns. `get_offset(word)` locates this pair's `scratch` words."""
    zero = constant_like(x.feature_count, 0)
    one = zero + 1
    leaf_count = one << x.tree_height
    x_entries, y_entries = x.entries + i * x.feature_count * FIELD_COUNT, y.entries + j * x.feature_count * FIELD_COUNT

    def load_field(row: Any, entry: Value, field: int) -> Value:
        return row[entry * FIELD_COUNT + field].astype(np.int64)

    def insert_column(x_position: Value, _: Any) -> None:
        position = load_field(y_entries, load_field(x_entries, x_position, ORDER), POSITION)
        word, leaf = get_offset(2 * leaf_count + (position >> 6)), leaf_count + (position >> 6)
        scratch[word] = scratch[word] | one << (position & 63)

        def increment_count(level: Value, _: Any) -> None:
            scratch[get_offset(leaf >> level)] = scratch[get_offset(leaf >> level)] + 1

        loop(zero, x.tree_height, 1, increment_count)

    def count_inserted_below(position: Value) -> Value:
        def add_left_sibling(level: Value, total: list[Value]) -> list[Value]:
            node = (leaf_count + (position >> 6)) >> level
            return [total[0] + scratch[get_offset(node - 1)] * (node & 1)]

        count_in_word = count_bits(
            scratch[get_offset(2 * leaf_count + (position >> 6))] & (((zero - 1) << (position & 63)) ^ -1)
        )
        return loop(zero, x.tree_height, 1, add_left_sibling, [count_in_word])[0]

    def visit_column(x_position: Value, state: list[Value]) -> list[Value]:
        # Only columns that are strictly smaller in x are inserted, so ties in x are neither concordant nor discordant.
        column = load_field(x_entries, x_position, ORDER)
        inserted_count = load_field(x_entries, column, TIE_START)
        loop(state[1], inserted_count, 1, insert_column)
        below_count, not_above_count = (
            count_inserted_below(load_field(y_entries, column, bound)) for bound in (TIE_START, TIE_STOP)
        )
        return [state[0] + below_count - (inserted_count - not_above_count), inserted_count]

    loop(zero, 3 * leaf_count, 1, lambda word, _: scratch.__setitem__(get_offset(word), zero))
    return loop(zero, x.feature_count, 1, visit_column, [zero, zero])[0]


def compute_kendall_distance(
    variant: Variant, x: RankArrays, i: Value, y: RankArrays, j: Value, net_concordance: Value
) -> Value:
    """Return the distance between row `i` of `x` and row `j` of `y` from their `net_concordance`."""
    pair_count_product = x.untied_pair_counts[i] * y.untied_pair_counts[j]
    return finalize_distance(
        variant, [net_concordance.astype(np.float64), pair_count_product], (), pair_count_product * 0, None
    )[0]
