"""Detecting a feature whose unit makes it decide nearly every distance."""

import numpy as np

from tiledist.formats import FileRows

SCALE_DEPENDENT_METRICS = frozenset(
    ["euclidean", "sqeuclidean", "half_sqeuclidean", "nan_euclidean", "cityblock", "chebyshev", "minkowski"]
)
_MIN_VARIANCE_FRACTION = 0.9
_MIN_ROW_COUNT, _SAMPLE_ROWS, _SAMPLE_ELEMENTS = 10, 2000, 1 << 18


def describe_dominant_feature(rows: FileRows) -> list[str]:
    """Return a note if one column of a table has nearly all of the variance of a sample of its rows.

    >>> values = np.c_[np.arange(10) % 2, np.arange(10) * 100]
    >>> describe_dominant_feature(FileRows("people.csv", values, columns=("age", "pay"), positions=(0, 1)))
    ["people.csv: column 'pay' has over 99% of the variance, and so decides the distances; consider --scale standard"]
    """
    row_count, feature_count = rows.values.shape
    if rows.transposed or row_count < _MIN_ROW_COUNT or not 2 <= feature_count == len(rows.positions):
        return []
    size = max(min(_SAMPLE_ROWS, _SAMPLE_ELEMENTS // feature_count), _MIN_ROW_COUNT)
    # Stored rows are cheap to read only in sequence.
    sample = rows.values[:: -(-row_count // size)] if isinstance(rows.values, np.ndarray) else rows.values[:size]
    if not isinstance(sample, np.ndarray):
        return []
    with np.errstate(all="ignore"):
        is_finite = np.isfinite(sample)
        counts = np.maximum(is_finite.sum(axis=0), 1)
        means = sample.sum(axis=0, dtype=np.float64, where=is_finite) / counts
        variances = np.square(sample - means).sum(axis=0, where=is_finite) / counts
        fraction = variances[index := int(variances.argmax())] / variances.sum()
    if not fraction > _MIN_VARIANCE_FRACTION:
        return []
    column = repr(rows.columns[index]) if rows.columns else rows.positions[index] + 1
    share = "over 99%" if fraction > 0.99 else f"{fraction:.0%}"
    consequence = "and so decides the distances; consider --scale standard"
    return [f"{rows.source}: column {column} has {share} of the variance, {consequence}"]
