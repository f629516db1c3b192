"""Hashes of rows of any input type, as the metric sees them: after its transform, and prepared."""

from typing import Any, NamedTuple

import numpy as np

from tiledist_kernels.contract import InputType, KernelSpec, Rows

from ..inputs.types.dense import convert_contiguous_block
from ..runtime.devices import choose_backend
from ..sources.temporary_files import iter_releasing_pages
from .fitting import FittedMeasure
from .invalid_rows import find_undefined_rows

_BATCH_ELEMENTS = 1 << 16
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
"""Those of SplitMix64."""

_SET_METRICS = {"jaccard", "tanimoto", "dice", "sorensen", "rogerstanimoto", "sokalsneath", "hamming"}
_SPARSE_METRICS = _SET_METRICS | {
    *("euclidean", "sqeuclidean", "half_sqeuclidean", "cityblock", "chebyshev", "minkowski"),
    *("canberra", "braycurtis", "weighted_jaccard", "cosine"),
}
_MIN_STRING_DISTANCE = 1e-9
"""Below every nonzero normalized distance between strings, for a `prefix_weight` of at most `_MAX_PREFIX_WEIGHT`."""
_MAX_PREFIX_WEIGHT = 0.2
_MIN_DENSE_MAGNITUDE = 1e-9
_SPARSE_MAGNITUDE_MARGIN = 1 << 16
"""The square root of the most nonzeros in a row, with slack: a row's norm is below this times its largest value."""


class RowHashes(NamedTuple):
    """The hashes of one input."""

    values: np.ndarray
    """Shape (2, rows): 128 bits, from factors that are drawn for each `RowHasher`. They identify a row."""
    keys: np.ndarray | None
    """Equal for all rows within the hasher's radius. None without a radius, or if the values allow no such key."""
    undefined_rows: np.ndarray


def _mix_bits(words: np.ndarray) -> np.ndarray:
    """Return a bijection of uint64 `words` in which every bit depends on all bits. It maps 0 to 0."""
    words = words ^ words >> np.uint64(32)
    for multiplier in _MULTIPLIERS:
        words *= multiplier
        words ^= words >> np.uint64(29)
    return words


def _get_float_bits(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.add(values, 0.0, dtype=np.float64, order="C").view(np.uint64)  # Adding 0 turns -0 into 0.


def find_min_magnitudes(fitted: FittedMeasure, spec: KernelSpec, radius: float) -> np.ndarray | float | None:
    """Return the magnitudes from which dense values within `radius` are equal, or None if rows within it may differ.

    For other input types, any number states that only equal rows are within it: for sparse ones, equal in pattern.
    """
    measure, parameters, trees = fitted.measure, fitted.parameters, choose_backend("cpu").trees
    if not isinstance(measure.handle, str) or spec.variant.result.itemsize < 4 or radius < 0:
        return None
    if measure.input_type is InputType.STRINGS:
        is_counted = not parameters.get("normalize") and not measure.name.startswith("jaro")
        is_exact = radius < (0.99 if is_counted else _MIN_STRING_DISTANCE)
        return 0 if is_exact and parameters.get("prefix_weight", 0) <= _MAX_PREFIX_WEIGHT else None
    if measure.input_type is InputType.DENSE and not radius and trees is not None and trees.supports(spec):
        differences = trees.bound_differences(spec, fitted.feature_count, np.zeros(1))[0]
        return 8 * differences / np.finfo(spec.variant.work).eps
    if "w" in parameters or "scale" in parameters:
        return None
    if measure.input_type is InputType.BITS:
        return 0 if measure.name in _SET_METRICS and radius < 0.25 / fitted.feature_count else None
    names = (
        _SPARSE_METRICS if measure.input_type is InputType.SPARSE else {"hamming", "canberra", "gower", "nan_euclidean"}
    )
    return _MIN_DENSE_MAGNITUDE if measure.name in names and not radius else None


class RowHasher:
    """Hashes rows on the host. With `min_magnitudes`, from `find_min_magnitudes`, it also computes their keys."""

    def __init__(self, fitted: FittedMeasure, spec: KernelSpec, min_magnitudes: Any = None) -> None:
        self._is_incomplete: Any = np.False_
        self._backend, self._fitted, self._spec = choose_backend("cpu"), fitted, spec
        self._min_magnitudes, self._seeds = (
            min_magnitudes,
            np.random.default_rng().integers(1 << 64, size=2, dtype="u8"),
        )

    @property
    def has_missing_values(self) -> bool:
        """Whether it has met one. Keys then leave out their columns, and are valid only from a second pass on."""
        return bool(self._is_incomplete.any())

    def _sum_terms(self, words: np.ndarray, columns: Any = None, offsets: Any = None) -> np.ndarray:
        """Return two multilinear hashes of each row of a matrix or, with `columns` and `offsets`, of a CSR matrix."""
        columns = np.arange(words.shape[1]) if columns is None else columns
        factors, words = _mix_bits(columns.astype(np.uint64) + self._seeds[:, None]), _mix_bits(words)
        if offsets is None:
            return np.einsum("hj,ij->hi", factors, words)
        sums = np.zeros((2, len(words) + 1), np.uint64)
        np.cumsum(factors * words, axis=1, out=sums[:, 1:])
        return np.diff(sums[:, offsets], axis=1)

    def _hash_block(self, name: str, rows: Rows, start: int) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
        """Return the hashes, the keys and the status of a block."""
        backend, spec, input_type = self._backend, self._spec, self._fitted.measure.input_type
        convert = convert_contiguous_block if input_type is InputType.DENSE else self._fitted.reader.convert_block
        block = convert(backend, spec, name, rows, start)
        if input_type is InputType.STRINGS:
            positions = np.arange(len(block.points)) - block.starts[:-1].repeat(block.lengths + 1)
            hashes = self._sum_terms(block.points.astype(np.uint64) + np.uint64(1), positions, block.starts)
            return hashes, hashes[0], block.status
        if input_type is InputType.SPARSE:
            columns, values, keys = block.columns[:-1], block.values[:-1], None
            hashes = self._sum_terms(_get_float_bits(values), columns, block.offsets)
            # A column that only one row has adds its square, perhaps over the row's norm. That must not underflow.
            magnitudes, min_ratio = abs(values[np.isfinite(values)]), float(np.finfo(spec.variant.result).tiny) ** 0.5
            if magnitudes.min(initial=1) >= _SPARSE_MAGNITUDE_MARGIN * min_ratio * magnitudes.max(initial=1):
                keys = self._sum_terms(np.ones(len(values), np.uint64), columns, block.offsets)[0]
            return hashes, keys, backend.pack(spec, block, start).status
        packed = backend.pack(spec, block, start)
        if input_type is InputType.BITS:
            return (hashes := self._sum_terms(block.words)), hashes[0], packed.status
        if spec.variant.formula.prepare is not None and backend.trees is not None and backend.trees.supports(spec):
            block = backend.unpack(packed)
        keys = (hashes := self._sum_terms(_get_float_bits(block)))[0]
        if self._min_magnitudes is not None:
            # A missing value is at distance 0 from any value, so its column cannot be in the keys.
            is_incomplete = np.isnan(block if packed.status is None else block[packed.status == 0]).any(axis=0)
            if (is_incomplete & ~self._is_incomplete).any():
                self._is_incomplete = self._is_incomplete | is_incomplete
                return hashes, None, packed.status
            if (is_omitted := ((abs(block) < self._min_magnitudes) | self._is_incomplete) & (block != 0)).any():
                keys = self._sum_terms(_get_float_bits(np.where(is_omitted, 0, block)))[0]
        return hashes, keys, packed.status

    def hash_rows(self, name: str, rows: Rows) -> RowHashes:
        """Validate and hash all rows of the input `name`."""
        values, undefined = np.empty((2, len(rows)), np.uint64), [np.empty(0, np.int64)]
        keys = None if self._min_magnitudes is None else np.empty(len(rows), np.uint64)
        step = max(_BATCH_ELEMENTS // self._fitted.reader.estimate_row_width(rows), 16)
        for start in iter_releasing_pages(range(0, len(rows), step)):
            span = slice(start, start + step)
            values[:, span], block_keys, status = self._hash_block(name, rows[span], start)
            if keys is not None and block_keys is not None:
                keys[span] = block_keys
            else:
                keys = None
            if status is not None:
                undefined.append(find_undefined_rows(self._fitted.measure, name, rows, start, status))
        return RowHashes(values, keys, np.concatenate(undefined))


def sort_into_groups(columns: list[np.ndarray], excluded_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows ordered by (values in `columns`, index), and where each run of equal values starts in that order.

    Each of the `excluded_rows` is a run of its own. The first column must be a hash of all.

    >>> sort_into_groups([np.array([7, 3, 7, 7])], np.array([2]))
    (array([1, 0, 3, 2]), array([0, 1, 3]))
    """
    is_included = np.ones(len(columns[0]), bool)
    is_included[excluded_rows] = False
    order = np.flatnonzero(is_included)
    order = order[np.argsort(columns[0][order], kind="stable")]
    is_start = np.ones(len(is_included), bool)
    is_start[1 : len(order)] = False
    for column in columns:
        is_start[1 : len(order)] |= np.diff(column[order]) != 0
    return np.append(order, np.flatnonzero(~is_included)), np.flatnonzero(is_start)
