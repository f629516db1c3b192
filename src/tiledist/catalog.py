"""Lookup of measures by name, and the public listing of the catalog."""

import difflib
import functools
import inspect
import re
from dataclasses import dataclass
from typing import Annotated, get_args, get_origin

from tiledist_kernels.contract import Axioms, InputType, Measure, Parameters, Scaling
from tiledist_kernels.measures import VARIANTS_BY_NAME

from .runtime.diagnostics import format_suggestion
from .runtime.options import OPTION_NAMES

_VARIANTS_BY_NAME_OR_ALIAS = {
    name: variants
    for variants in VARIANTS_BY_NAME.values()
    for variant in variants
    for name in (variant.name, *variant.aliases)
}

_FOREIGN_NAMES = {
    "'negative_dot'": "ip mips innerproduct maxinnerproduct dot dotproduct",
    "'correlation'": "pearson pearsonr pearsoncorrelation",
    "'cosine'": "angular cossim",
    "'indel' with normalize=True": "ratio fuzzratio",
    "'indel'": "lcs",
    "'levenshtein'": "edit lv",
    "'jaro_winkler'": "jw",
    "'sqeuclidean'": "squaredeuclidean l2sq l2sqr l2squared squaredl2",
    "'chebyshev'": "inf infinity max maximum",
    "'minkowski'": "p lp wminkowski",
    "'braycurtis'": "bray",
    "'kl_divergence'": "kl kld kullbackleibler",
    "'jensenshannon'": "jsd jsdivergence",
    "'haversine'": "greatcircle",
}
"""Other libraries' names for a measure. They are not aliases, because the sign or the scale of the value can differ."""
_MIN_TYPO_SIMILARITY = 0.8


@dataclass(frozen=True)
class MetricInfo:
    """A measure's description and traits. The traits hold for every choice of its parameters."""

    description: str
    aliases: tuple[str, ...]
    parameters: tuple[str, ...]
    symmetric: bool
    triangle_inequality: bool
    zero_on_identical: bool
    domain: str
    kinds: tuple[str, ...]
    """The accepted input types: dense, bits, sparse, strings, table, places, boxes, memberships or integers."""


def metrics() -> dict[str, MetricInfo]:
    """List the measures.

    Returns
    -------
    dict
        Each measure's name, and its description and traits.

    Examples
    --------
    >>> metrics()["cityblock"].triangle_inequality
    True
    """
    return {
        name: MetricInfo(
            variants[0].description,
            tuple(dict.fromkeys(alias for measure in variants for alias in measure.aliases)),
            _get_parameter_names(*variants),
            all(Axioms.SYMMETRY in measure.axioms for measure in variants),
            all(Axioms.TRIANGLE in measure.axioms for measure in variants),
            all(Axioms.IDENTITY in measure.axioms for measure in variants),
            str(variants[0].domain),
            tuple(str(measure.input_type) for measure in variants),
        )
        for name, variants in VARIANTS_BY_NAME.items()
    }


@functools.lru_cache(maxsize=1024)
def _get_declared_parameters(measure: Measure) -> list[inspect.Parameter]:
    return list(inspect.signature(measure.bind).parameters.values())[1:]


@functools.lru_cache(maxsize=1024)
def _get_parameter_names(*measures: Measure) -> tuple[str, ...]:
    return tuple(
        dict.fromkeys(parameter.name for variant in measures for parameter in _get_declared_parameters(variant))
    )


@functools.cache
def get_scalar_parameter_help() -> dict[str, str]:
    """Return the help text of each scalar parameter in the catalog, by name."""
    declared = (
        parameter
        for variants in VARIANTS_BY_NAME.values()
        for measure in variants
        for parameter in _get_declared_parameters(measure)
    )
    return {
        parameter.name: get_args(parameter.annotation)[1]
        for parameter in declared
        if get_origin(parameter.annotation) is Annotated
    }


def _suggest_metric(metric: str) -> str:
    """Return the end of the message for an unknown `metric`. Only a known synonym or a near typo gets a suggestion."""
    key = re.sub(r"[\W_]|(?<=.)(distances?|similarity)$", "", metric.lower())
    equivalents = [equivalent for equivalent, names in _FOREIGN_NAMES.items() if key in names.split()]
    names = {name.replace("_", ""): name for name in _VARIANTS_BY_NAME_OR_ALIAS if len(name) > 3 or name == key}
    equivalents += [repr(names[name]) for name in difflib.get_close_matches(key, names, 1, _MIN_TYPO_SIMILARITY)]
    return f"; did you mean {equivalents[0]}?" if equivalents else "; metrics() lists them"


def _resolve_metric(metric: object) -> tuple[Measure, ...]:
    if isinstance(metric, Measure):
        return (metric,)
    if callable(metric):
        raise TypeError("metric cannot be a function of two rows; custom() compiles a function of two elements")
    if not isinstance(metric, str):
        raise TypeError(f"metric must be the name of a measure, not {metric!r}; metrics() lists them")
    if (measures := _VARIANTS_BY_NAME_OR_ALIAS.get(metric.lower())) is None:
        raise ValueError(f"unknown metric {metric!r}{_suggest_metric(metric)}")
    return measures


def find_measure_variants(metric: object, parameters: Parameters | None = None) -> tuple[Measure, ...]:
    """Return the variants of `metric` that accept `parameters`: at least one, and at most one for each input type."""
    measures = _resolve_metric(metric)
    if not parameters:
        return measures
    if parameters.get("scale") is not None:
        name = measures[0].name
        vector_types = InputType.DENSE, InputType.INTEGERS
        measures = tuple(
            variant
            for variant in measures
            if variant.input_type in vector_types and variant.scaling is not Scaling.REFUSED
        )
        if not measures:
            raise ParameterError(f"scale does not apply to {name}, only to the measures of vectors")
    parameters = {name: value for name, value in parameters.items() if name != "scale"}
    for name in parameters:
        if name not in (valid_names := _get_parameter_names(*measures)):
            hint = "w" if name.lower().startswith("weight") else name
            raise ParameterError(
                f"{measures[0].name} has no parameter {name!r} (it takes {', '.join(valid_names) or 'none'})"
                + format_suggestion(hint, (*valid_names, *OPTION_NAMES, "metric", "scale"))
            )
    passed_names = {name for name, value in parameters.items() if value is not None}
    if not (
        accepting := tuple(measure for measure in measures if passed_names.issubset(_get_parameter_names(measure)))
    ):
        raise ParameterError(f"{measures[0].name} cannot take {' and '.join(sorted(passed_names))} together")
    return accepting


def find_measure(metric: object, parameters: Parameters | None = None) -> Measure:
    """Return the first result of `find_measure_variants`."""
    return find_measure_variants(metric, parameters)[0]


class ParameterError(TypeError, ValueError):
    """An unknown keyword: a `TypeError`, as Python's own is, and a `ValueError`, as an unknown metric is."""
