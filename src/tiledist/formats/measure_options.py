"""The read options that follow from the measure that rows are read for."""

from typing import Any

from tiledist.inputs.registry import get_reader
from tiledist_kernels.contract import InputType, Measure
from tiledist_kernels.measures import VARIANTS_BY_NAME


def get_measure_read_options(measure: Measure) -> dict[str, Any]:
    """Return the fields of `ReadOptions` that `measure` decides."""
    input_type = measure.input_type
    return {
        "coordinates": getattr(get_reader(input_type), "COORDINATES", None),
        "accepts_sparse": any(
            variant.input_type is InputType.SPARSE for variant in VARIANTS_BY_NAME.get(measure.name, ())
        ),
        "mixed_types": input_type is InputType.TABLE,
        "comparison": "equality"
        if measure.name == "hamming"
        else "sets"
        if input_type is InputType.BITS
        else "numbers",
    }
