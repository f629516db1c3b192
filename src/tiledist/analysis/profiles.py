"""Sampling of the rows for a comparison, their statistical profile, and a noise model that suits the profile."""

import unicodedata
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tiledist_kernels.contract import InputType

from ..inputs.arrays import convert_rows, is_sparse
from ..inputs.frames import get_labels
from ..inputs.registry import get_reader
from ..inputs.types import sparse
from ..runtime.diagnostics import warn
from ..runtime.options import validate_integer
from ..sources.tensors import take_rows, to_host_array
from .candidates import sample_row_indices

MIN_ROWS = 4
_MAX_SAMPLE_ELEMENTS = 1 << 22
"""Fewer wide rows are sampled, down to `_MIN_SAMPLE_ROWS`, so that the time does not grow with the feature count."""
_MIN_SAMPLE_ROWS = 100
_DOMINANT_VARIANCE_FRACTION, _DOMINANT_SPREAD_RATIO = 0.9, 5.0
_ABUNDANCE_ZERO_FRACTION = 0.3
_WIDE_DYNAMIC_RANGE = 100.0


class Sample(NamedTuple):
    """Finite float64 rows."""

    rows: np.ndarray
    columns: list[Any]
    classes: np.ndarray | None
    """Each row's class index, or -1 if it has no label."""
    sampled_count: int
    """The number of sampled rows, including those dropped for a non-finite value."""
    row_count: int


def _encode_labels(labels: Any, row_count: int, row_indices: np.ndarray) -> np.ndarray:
    label_array = np.asarray(to_host_array(labels), object if isinstance(labels, list) else None)
    if label_array.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(
            f"labels must have one value for each of the {row_count:,} rows, but has shape {label_array.shape}"
        )

    def is_missing(label: Any) -> bool:
        return label is None or (label == label) is not True or label == ""  # pandas' NA equals nothing, as NaN does.

    codes: dict[Any, int] = {}
    texts = (
        unicodedata.normalize("NFC", x) if isinstance(x, str) else x for x in label_array.ravel()[row_indices].tolist()
    )
    classes = np.array([-1 if is_missing(x) else codes.setdefault(x, len(codes)) for x in texts])
    class_sizes = np.bincount(classes[classes >= 0], minlength=1)
    if not 2 <= len(codes) <= 0.9 * class_sizes.sum():
        raise ValueError(
            f"the labels put {class_sizes.sum():,} rows in {len(codes):,} classes; "
            "accuracy needs two or more shared ones"
        )
    spellings: dict[str, str] = {}
    for label in (key for key in codes if isinstance(key, str)):
        folded = unicodedata.normalize("NFKC", label).casefold().strip(" .")
        if (other := spellings.setdefault(folded, label)) != label:
            warn(f"the labels {other!r} and {label!r} count as two classes; spell them alike if they are one")
            return classes
    if len(row_indices) == row_count and (
        singletons := [label for label, code in codes.items() if class_sizes[code] == 1]
    ):
        warn(f"labels that only one row has can never be predicted: {len(singletons):,}, such as {singletons[0]!r}")
    return classes


def take_sample(X: Any, labels: Any, names: Any, sample: int | None, rng: np.random.Generator) -> Sample:
    """Sample the rows of a dense, binary or sparse `X`, and convert them to dense float64."""
    if get_reader(InputType.STRINGS).matches_inputs([X]):
        raise TypeError("compare takes numbers, bits or sparse rows, not text; give a column of classes as the labels")
    reader = get_reader(InputType.BITS)
    rows = (
        sparse.read("X", X)
        if is_sparse(X)
        else reader.read("X", X)
        if reader.matches_inputs([X])
        else get_reader(InputType.DENSE).read("X", X)
    )
    row_count, feature_count = rows.shape
    if sample is not None:
        sample = min(
            validate_integer("sample", sample, MIN_ROWS), max(_MAX_SAMPLE_ELEMENTS // feature_count, _MIN_SAMPLE_ROWS)
        )
    if names is not None and len(names) != feature_count:
        raise ValueError(f"columns has {len(names)} names, but X has {feature_count} columns")
    row_indices, names = sample_row_indices(row_count, sample, rng), get_labels(X) if names is None else names
    columns = list(names) if names is not None and len(names) == feature_count else None
    if is_sparse(rows):  # Columns that no sampled row has would change few measures, and could fill the memory.
        sampled = rows[row_indices].tocsr()
        used_columns, column_indices = np.unique(sampled.indices, return_inverse=True)
        values = type(sampled)(
            (sampled.data, column_indices, sampled.indptr), (len(row_indices), max(len(used_columns), 1))
        ).toarray()
        columns = [columns[i] if columns else i for i in used_columns.tolist() or [0]]
    else:
        values = np.asarray(to_host_array(take_rows(rows, row_indices)))
    values = convert_rows("X", values, 0, np.dtype(np.float64), np)
    if not (finite := np.isfinite(values).all(axis=1)).all():
        first_invalid = row_indices[finite.argmin()]
        warn(f"rows with a NaN or infinite value are left out: {(~finite).sum():,}, from row {first_invalid} of X on")
        values, row_indices = values[finite], row_indices[finite]
    if len(values) < MIN_ROWS or (values == values[0]).all():
        reason = f"only {len(values)} complete rows" if len(values) < MIN_ROWS else "only equal rows"
        raise ValueError(f"a comparison needs {MIN_ROWS} rows that are not all equal, but X has {reason}")
    classes = None if labels is None else _encode_labels(labels, row_count, row_indices)
    return Sample(values, columns or list(range(values.shape[1])), classes, len(finite), row_count)


@dataclass(frozen=True)
class Profile:
    """The statistics of a sample that affect the choice of a measure."""

    spreads: np.ndarray
    max_spread_column: Any
    """The name of the column with the largest spread."""
    max_variance_fraction: float
    """That column's fraction of the total variance."""
    max_spread_ratio: float
    """That column's spread divided by the median spread."""
    zero_fraction: float
    """The fraction of zeros in the non-constant columns."""
    dynamic_range: float
    """The median over columns of the ratio of the 90th to the 10th percentile of the non-zero magnitudes."""
    is_binary: bool
    is_non_negative: bool
    has_empty_row: bool

    @classmethod
    def from_sample(cls, sample: Sample) -> "Profile":
        rows = sample.rows
        scale = np.ldexp(1.0, np.frexp(abs(rows).max(axis=0))[1] - 1)  # Squares then stay in range.
        spreads = (rows / scale - rows[0] / scale).std(axis=0, ddof=1) * scale
        varying = spreads[spreads > 0] / spreads.max()
        magnitudes = np.sort(abs(rows[:, spreads > 0]), axis=0)
        zero_counts, columns = (magnitudes == 0).sum(axis=0), np.arange(magnitudes.shape[1])
        low, high = (
            magnitudes[zero_counts + np.rint((len(rows) - 1 - zero_counts) * quantile).astype(int), columns]
            for quantile in (0.1, 0.9)
        )
        # The zeros of a few binary columns must not classify a table of measurements as counts.
        is_non_binary = ((magnitudes != 0) & (magnitudes != 1)).any(axis=0)
        with np.errstate(over="ignore", under="ignore"):
            return cls(
                spreads,
                sample.columns[int(spreads.argmax())],
                float(1 / (varying**2).sum()),
                float(1 / np.quantile(varying, 0.5, method="lower")),
                float(zero_counts[is_non_binary if is_non_binary.any() else ~is_non_binary].mean() / len(rows)),
                float(np.median(high / low)),
                bool(((rows == 0) | (rows == 1)).all()),
                bool((rows >= 0).all()),
                not rows.any(axis=1).all(),
            )

    @property
    def is_abundance(self) -> bool:
        """Whether the rows resemble counts of species or words: non-negative, with many zeros."""
        return self.is_non_negative and self.zero_fraction >= _ABUNDANCE_ZERO_FRACTION

    @property
    def has_dominant_column(self) -> bool:
        """Whether one column's unit would decide most distances."""
        return self.max_spread_ratio >= _DOMINANT_SPREAD_RATIO or (
            self.max_variance_fraction >= _DOMINANT_VARIANCE_FRACTION and self.max_spread_ratio > 1
        )

    @property
    def has_wide_dynamic_range(self) -> bool:
        """Whether most columns have values near zero beside far larger ones."""
        return self.dynamic_range >= _WIDE_DYNAMIC_RANGE

    def add_noise(self, rows: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
        """Return `rows` with simulated measurement noise of relative size `noise`."""
        # Indexing the noise by rank makes it invariant to the column order.
        column_ranks = self.spreads.argsort(kind="stable").argsort()
        if self.is_binary:  # As many bits are set as are cleared.
            density = rows.mean()
            flip_probabilities = np.where(rows, 1 - density, density) * noise / max(density, 1 - density)
            perturbed = np.where(rng.random(rows.shape)[:, column_ranks] < flip_probabilities, 1 - rows, rows)
        else:
            # Values that are recorded far below their column's spread are measured more finely than it.
            magnitudes = np.minimum(abs(rows), self.spreads) if self.has_wide_dynamic_range else self.spreads
            perturbed = rows + rng.standard_normal(rows.shape)[:, column_ranks] * (noise * magnitudes)
            if self.is_non_negative:  # Zeros stay zero, and no value becomes negative.
                perturbed = np.where(rows == 0, 0, abs(perturbed))
        return np.where(perturbed.any(axis=1, keepdims=True), perturbed, rows)

    def describe_noise(self, noise: float) -> str:
        """Return a description of the noise that `add_noise` adds."""
        if self.is_binary:
            return f"flips {noise * 100:g}% of the rarer bits, and as many of the others"
        text = f"is {noise * 100:g}% of each column's standard deviation"
        if self.has_wide_dynamic_range:
            return f"{text}, or of the value if that is less"
        return text + ", and spares zeros" * (self.is_non_negative and self.zero_fraction > 0)
