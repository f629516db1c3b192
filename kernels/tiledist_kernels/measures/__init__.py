"""The catalog: every `Measure` that a family's module defines, alone or in a tuple."""

from ..contract import Measure
from . import gower, sets, sparse, strings
from .dense import angles, differences, distributions, integers, memberships, products, ratios, standardized
from .spatial import boxes, geographic

_FAMILIES = (
    differences,
    standardized,
    ratios,
    angles,
    products,
    distributions,
    sets,
    sparse,
    strings,
    integers,
    geographic,
    boxes,
    gower,
    memberships,
)

_ALL_MEASURES = dict.fromkeys(
    measure
    for family in _FAMILIES
    for value in vars(family).values()
    for measure in (value if isinstance(value, tuple) else (value,))
    if isinstance(measure, Measure)
)

VARIANTS_BY_NAME = {
    name: tuple(variant for variant in _ALL_MEASURES if variant.name == name)
    for name in (measure.name for measure in _ALL_MEASURES)
}
"""Each name's measures, one for each input type. The first is the default for inputs that match no other type."""

CATALOG: dict[str, Measure] = {name: measures[0] for name, measures in VARIANTS_BY_NAME.items()}
