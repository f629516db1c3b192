"""Bit-parallel string distances, written in `arithmetic`.

One string of a pair, the pattern, is a table of match masks with a bit for each of its positions. The other, the text,
is read one character at a time, and each step updates one word of the pattern. A multiword pattern is processed one
word at a time, each against the full text, and the carries between words are stored for each position of the text.

The edit distances follow Myers (1999) and Hyyrö (2003), the longest common subsequence Crochemore et al. (2001).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..arithmetic import Value, count_bits, loop, maximum, minimum, where
from ..contract import Formula, Variant
from .evaluation import finalize_distance

MAX_FLAG_COUNT = 3
MAX_PREFIX_LENGTH = 4
"""The maximum length of the common prefix that Jaro-Winkler counts."""


class StringPair(Protocol):
    """A text and a pattern, with a back end's loads and stores. Each lane may hold its own pattern, or its own pair."""

    zero: Value
    """0 in the unsigned dtype of a word."""
    max_text_length: Value
    """The length of the text, as an int64; the maximum, if each lane has its own text."""
    text_lengths: Value = None
    """The length of each lane's text, as an int32, if the lanes have their own. Past its end a text matches nothing."""
    pattern_lengths: Value
    """The length of each lane's pattern, as an int32."""
    word_count: Value
    """The number of words of the pattern, as an int64, or None if it is known to be 1."""

    def prepare_masks(self, word: Value, start: Value, stop: Value) -> None:
        """Prepare the match masks of `word` for the text positions from `start` to `stop`."""
        return

    def load_match_mask(self, word: Value, t: Value) -> Value:
        """Return the mask of the positions in `word` at which the pattern equals character `t` of the text."""

    def load_length_mask(self, word: Value) -> Value:
        """Return the mask of the positions in `word` that are within the pattern's length."""

    def store_flags(self, t: Value, flags: Sequence[Value]) -> None:
        """Store up to `MAX_FLAG_COUNT` words, each 0 or 1, for position `t` of the text."""

    def load_flags(self, t: Value, flag_count: int) -> list[Value]:
        """Return the `flag_count` flags that were last stored for position `t`."""

    def store_word(self, word: Value, bits: Value) -> None:
        """Store `bits` for `word` of a multiword pattern."""

    def load_word(self, word: Value) -> Value:
        """Return the bits that were stored for `word`."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StringFormula(Formula):
    """A formula on strings. Its totals are the two lengths and then its counts, as int32.

    With c characters in common, strings of lengths m and n have a deficit of max(m, n) - c, or of m + n - 2c if
    `sums_deficits` is set. Searches prune pairs by the deficit.
    """

    compute_counts: Callable[[StringPair], list[Value]]
    max_deficit: Callable[[Value, Value, Value, Sequence[Value]], Value]
    """`max_deficit(distance, m, n, c)` bounds the deficit of any pair within `distance` with lengths up to m and n."""
    sums_deficits: bool = False
    has_banded_matches: bool = True
    """Whether common characters are at most `max_deficit` apart, rather than at most half the longer length."""
    is_normalized: bool = True
    total_count: int = 3
    producer: str = "strings"

    def estimate_steps(self, width: int) -> float:
        length = max(min(width, 16 * width**0.5) - 23, 0)  # See `Strings.width`.
        return super().estimate_steps(width) + length * length / 8


def _get_text_lengths(pair: StringPair) -> Value:
    return pair.max_text_length.astype(np.int32) if pair.text_lengths is None else pair.text_lengths


def compute_string_distance(variant: Variant, pair: StringPair, c: Sequence[Value]) -> Value:
    """Return the distance of `pair`, in the stored dtype."""
    assert isinstance(variant.formula, StringFormula)
    return finalize_counts(
        variant, pair.pattern_lengths, _get_text_lengths(pair), variant.formula.compute_counts(pair), c
    )


def finalize_counts(
    variant: Variant, pattern_lengths: Value, text_length: Value, counts: Sequence[Value], c: Sequence[Value]
) -> Value:
    """Return the distance for the lengths and `compute_counts` of a pair, in the stored dtype."""
    totals = [pattern_lengths, text_length.astype(np.int32), *counts]
    return finalize_distance(variant, totals, c, -0.0, None)[0]  # Adding -0.0 is a no-op, which LLVM removes.


def get_bit_width(word: Value) -> int:
    """Return the number of bits in the dtype of `word`."""
    return 8 * word.dtype.itemsize


def popcount_int32(bits: Value) -> Value:
    """Return the number of set bits, as an int32."""
    return count_bits(bits).astype(np.int32)


def make_low_mask(count: Value, zero: Value) -> Value:
    """Return a word whose lowest `count` bits are set. `count` is signed, and is clamped to the word's width."""
    width = get_bit_width(zero)
    return where(count >= width, ~zero, ((zero + 1) << (maximum(count, 0) & (width - 1)).astype(zero.dtype)) - 1)


def _sum_over_words(pair: StringPair, visit: Callable[[Value, bool], list[Value]]) -> list[Value]:
    """Return the sums of `visit(word, is_first_word)` over the words of the pattern."""
    first_word = pair.max_text_length * 0  # An int64 zero, which gives the word index its dtype.
    totals = visit(first_word, True)
    if pair.word_count is None:
        return totals

    def add_word(word: Value, sums: list[Value]) -> list[Value]:
        return [total + term for total, term in zip(sums, visit(word + first_word, False), strict=True)]

    return loop(1, pair.word_count, 1, add_word, totals)


def _fold_over_text(pair: StringPair, word: Value, step: Callable[..., list[Value]], state: list[Value]) -> list[Value]:
    pair.prepare_masks(word, 0, pair.max_text_length)
    return loop(0, pair.max_text_length, 1, step, state)


def _load_carries(pair: StringPair, t: Value, is_first_word: bool, count: int) -> list[Value]:
    return [pair.zero] * count if is_first_word else pair.load_flags(t, count)


def _store_carries(pair: StringPair, t: Value, *words: Value) -> None:
    """Store the top bit of each of `words` as a carry into the next word of the pattern."""
    if pair.word_count is not None:
        pair.store_flags(t, [word >> (get_bit_width(word) - 1) for word in words])


def advance_edit_state(
    state: Sequence[Value], match_mask: Value, carries: Sequence[Value], *, is_bit_sliced: bool = False
) -> tuple[list[Value], list[Value]]:
    """Return one word's next state, and the words whose top bits are the next word's `carries`.

    The state is a column of the dynamic programming matrix, as the masks of its vertical deltas of +1 and of -1. With
    transpositions it has two more words, and one more carry. With `is_bit_sliced`, each bit is a separate word.
    """
    vertical_positive, vertical_negative, *previous = state

    def shift_left(word: Value, carry: Value) -> Value:
        return carry if is_bit_sliced else word + word + carry

    zero_cost, transposition_carries = match_mask | vertical_negative, [~previous[0] & match_mask] if previous else []
    if previous:
        zero_cost = zero_cost | shift_left(transposition_carries[0], carries[2]) & previous[1]
    # The carries of this sum are the entries whose upper neighbor has a horizontal delta of -1.
    carry_sources = match_mask & vertical_positive
    horizontal_negative = (
        carries[0]
        if is_bit_sliced
        else (carry_sources + (vertical_positive + carries[0])) ^ (carry_sources ^ vertical_positive)
    )
    diagonal_zero = horizontal_negative | zero_cost  # The entries that equal their diagonal neighbor.
    horizontal_nonpositive = (diagonal_zero | vertical_positive) & ~vertical_negative
    shifted_nonpositive = shift_left(horizontal_nonpositive, carries[1])
    next_state = [
        horizontal_negative | shifted_nonpositive & ~zero_cost,
        zero_cost & ~shifted_nonpositive,
        *([diagonal_zero, match_mask] if previous else []),
    ]
    return next_state, [diagonal_zero & vertical_positive, horizontal_nonpositive, *transposition_carries]


def count_edits(pair: StringPair, *, swaps: bool = False) -> list[Value]:
    """Return the Levenshtein distance. With `swaps`, a transposition of adjacent characters is one edit too."""

    def process_word(word: Value, is_first_word: bool) -> list[Value]:
        def step(t: Value, state: list[Value]) -> list[Value]:
            next_state, outgoing = advance_edit_state(
                state, pair.load_match_mask(word, t), _load_carries(pair, t, is_first_word, 2 + swaps)
            )
            _store_carries(pair, t, *outgoing)
            is_in_text = pair.text_lengths is None or t < pair.text_lengths.astype(np.int64)
            return [where(is_in_text, next_state[side], state[side]) for side in (0, 1)] + next_state[2:]

        vertical_positive, vertical_negative, *_ = _fold_over_text(
            pair, word, step, [~pair.zero, *[pair.zero] * (3 if swaps else 1)]
        )
        length_mask = pair.load_length_mask(word)
        total = count_bits(vertical_positive & length_mask) + count_bits(~vertical_negative & length_mask)
        return [total.astype(np.int32)]

    return [_sum_over_words(pair, process_word)[0] - pair.pattern_lengths + _get_text_lengths(pair)]


def count_indels(pair: StringPair) -> list[Value]:
    """Return the number of characters of both strings that are outside a longest common subsequence."""

    def process_word(word: Value, is_first_word: bool) -> list[Value]:
        def step(t: Value, state: list[Value]) -> list[Value]:
            carry_sources = state[0] & pair.load_match_mask(word, t)
            unmatched = state[0] ^ carry_sources
            total = carry_sources + (state[0] + _load_carries(pair, t, is_first_word, 1)[0])
            _store_carries(pair, t, carry_sources | unmatched & ~total)
            return [total | unmatched]

        return [popcount_int32(~_fold_over_text(pair, word, step, [~pair.zero])[0] & pair.load_length_mask(word))]

    lcs_length = _sum_over_words(pair, process_word)[0]
    return [pair.pattern_lengths + _get_text_lengths(pair) - lcs_length - lcs_length]


def _compute_diagonal_matches(pair: StringPair, word: Value, position_count: int) -> Value:
    """Return the mask of the first `position_count` positions of `word` at which both strings are equal."""
    start = word * get_bit_width(pair.zero)

    def step(t: Value, state: list[Value]) -> list[Value]:
        diagonal, bit = state
        return [diagonal | pair.load_match_mask(word, t) & bit, bit + bit]

    stop = minimum(start + position_count, pair.max_text_length)
    pair.prepare_masks(word, start, stop)
    return loop(start, stop, 1, step, [pair.zero, pair.zero + 1])[0]


def count_mismatches(pair: StringPair) -> list[Value]:
    """Return the number of positions at which two strings of equal length differ."""
    match_count = _sum_over_words(
        pair, lambda word, _: [popcount_int32(_compute_diagonal_matches(pair, word, get_bit_width(pair.zero)))]
    )[0]
    return [pair.pattern_lengths - match_count]


def count_jaro_matches(pair: StringPair, *, prefix: bool = False) -> list[Value]:
    """Return Jaro's match count, half the out-of-order matches, and with `prefix` the common prefix length."""
    zero, width = pair.zero, get_bit_width(pair.zero)
    signed_dtype = np.dtype(f"i{width // 8}")
    # The longer string sets the match window's radius. The text's may overflow a lane, so it is kept separate.
    max_lengths = (
        (pair.pattern_lengths, pair.max_text_length)
        if pair.text_lengths is None
        else (maximum(pair.pattern_lengths, pair.text_lengths), pair.max_text_length * 0)
    )
    pattern_radius, text_radius = (maximum((length >> 1) - 1, 0) for length in max_lengths)
    lane_radius, matched_masks = pattern_radius.astype(signed_dtype), {}

    def find_matches(word: Value, is_first_word: bool) -> list[Value]:
        start = word * width

        def step(t: Value, state: list[Value]) -> list[Value]:
            window, unmatched = state
            offset = maximum(t - start, start - t)
            enters_window = lane_radius >= where(
                offset <= text_radius, 0, minimum(offset, np.iinfo(signed_dtype).max)
            ).astype(signed_dtype)
            window = window + window + enters_window.astype(zero.dtype)
            (is_matched,) = _load_carries(pair, t, is_first_word, 1)
            candidates = pair.load_match_mask(word, t) & window & unmatched & (is_matched - 1)
            pair.store_flags(t, [is_matched | minimum(candidates, 1)])
            return [window, unmatched ^ candidates & (zero - candidates)]

        initial_window = make_low_mask(
            maximum(pattern_radius, text_radius.astype(np.int32)) - start.astype(np.int32), zero
        )
        matched_masks[is_first_word] = ~_fold_over_text(pair, word, step, [initial_window, ~zero])[1]
        if not is_first_word:
            pair.store_word(word, matched_masks[is_first_word])
        return [popcount_int32(matched_masks[is_first_word])]

    def count_transpositions(word: Value, is_first_word: bool) -> list[Value]:
        # Compare the k-th matches of the text and the pattern. A word consumes as many text matches as it has.
        def step(t: Value, state: list[Value]) -> list[Value]:
            remaining, transposed = state
            (matched,) = pair.load_flags(t, 1)
            next_remaining = remaining & (remaining - matched)
            if pair.word_count is not None:
                pair.store_flags(t, [matched & ~minimum(remaining, 1)])
            return [next_remaining, transposed | (remaining ^ next_remaining) & ~pair.load_match_mask(word, t)]

        matched_mask = matched_masks[True] if is_first_word else pair.load_word(word)
        return [popcount_int32(_fold_over_text(pair, word, step, [matched_mask, zero])[1])]

    counts = [_sum_over_words(pair, find_matches)[0], _sum_over_words(pair, count_transpositions)[0] >> 1]
    if prefix:
        prefix_matches = _compute_diagonal_matches(pair, pair.max_text_length * 0, MAX_PREFIX_LENGTH)
        counts.append(popcount_int32(prefix_matches & ~(prefix_matches + 1)))
    return counts
