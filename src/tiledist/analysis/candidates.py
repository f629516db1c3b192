"""Parsing of the measures that an analysis compares, and sampling of the rows that it uses."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tiledist_kernels.contract import Rows

from ..catalog import find_measure
from ..engine.fitting import fit_measure
from ..inputs.registry import choose_measure
from ..runtime.devices import choose_backend
from ..runtime.diagnostics import format_suggestion
from ..runtime.options import OPTION_NAMES, validate_integer

DEFAULT_METRICS = ("euclidean", "cityblock", "chebyshev", "minkowski p=3", "canberra", "braycurtis")
"""The six measures of the near-zero study."""


class Candidate(NamedTuple):
    """A measure and the parameters that the user passed for it."""

    label: str
    metric: Any
    params: dict[str, Any]

    @property
    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that select this measure in any call."""
        return {"metric": self.metric, **self.params}


def _parse_value(text: str) -> Any:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _parse_candidate(entry: Any) -> Candidate:
    metric, params = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, {})
    if not isinstance(params, Mapping):
        raise TypeError(f"a measure's parameters must be a dict, as in ('minkowski', {{'p': 3}}), not {params!r}")
    if isinstance(metric, str):
        metric, *settings = metric.split() or [""]
        if malformed := [setting for setting in settings if "=" not in setting]:
            raise ValueError(f"{malformed[0]!r} after {metric} is no parameter; write them as in 'minkowski p=3'")
        params = {
            name: _parse_value(text) for name, _, text in (setting.partition("=") for setting in settings)
        } | dict(params)
    measure = find_measure(metric, params)
    label_parts = (f"{name}={value!s}" if np.isscalar(value) else f"{name}=..." for name, value in params.items())
    return Candidate(" ".join([measure.name, *label_parts]), measure.handle, dict(params))


def parse_candidates(metrics: Any) -> list[Candidate]:
    """Parse one or more of: a name, a name with settings, `(metric, params)`; or a mapping from labels to those.

    >>> [item.label for item in parse_candidates(["l1", "minkowski p=3", ("cosine", {"scale": "range"})])]
    ['cityblock', 'minkowski p=3', 'cosine scale=range']
    """
    is_pair = isinstance(metrics, tuple) and len(metrics) == 2 and isinstance(metrics[1], Mapping)
    if isinstance(metrics, Mapping):
        candidates = [_parse_candidate(item)._replace(label=str(label)) for label, item in metrics.items()]
    elif is_pair or isinstance(metrics, str) or not isinstance(metrics, Iterable):
        candidates = [_parse_candidate(metrics)]
    else:
        candidates = [*map(_parse_candidate, metrics)]
    if not candidates:
        raise ValueError("metrics names no measure")
    labels = [item.label for item in candidates]
    if duplicate := next((label for label in labels if labels.count(label) > 1), None):
        raise ValueError(f"{duplicate} is among the measures twice; leave one out, or pass a dict that labels them")
    return candidates


def validate_option_names(function_name: str, options: Mapping[str, Any]) -> None:
    """Raise `TypeError` if `options` has a keyword that is not in `OPTION_NAMES`."""
    if name := next((name for name in options if name not in OPTION_NAMES), None):
        raise TypeError(f"{function_name} takes no {name!r}{format_suggestion(name, OPTION_NAMES)}")


def sample_row_indices(row_count: int, sample: int | None, rng: np.random.Generator) -> np.ndarray:
    """Return the sorted indices of at most `sample` random rows."""
    if sample is None or row_count <= validate_integer("sample", sample, 3):
        return np.arange(row_count)
    return np.sort(rng.choice(row_count, sample, replace=False))


def fit_arguments(metric: Any, params: Mapping[str, Any], rows: Rows, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments for `metric` with its parameters fitted on `rows`, including `options`."""
    backend = choose_backend(options.get("device", "auto"), None)
    with backend.activate():
        fitted = fit_measure(choose_measure(metric, params, rows), params, {"X": rows}, backend)
    return {"metric": metric, **fitted.parameters, **options}


def compute_relative_deviation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return |a - b| / (|a| + |b|), which is 0 for equal values and 1 if only one is infinite."""
    with np.errstate(all="ignore"):
        scale = np.maximum(abs(a), abs(b))
        ratio = abs(a / scale - b / scale) / (abs(a) / scale + abs(b) / scale)
        ratio = np.where(np.isfinite(abs(a) + abs(b)), abs(a - b) / (abs(a) + abs(b)), ratio)
    return np.where(a == b, 0.0, np.where(np.isinf(scale), 1.0, ratio))
