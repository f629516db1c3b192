"""The threshold of a search: a maximum distance or a minimum similarity."""

from typing import Annotated, Any, Literal

import numpy as np
from click import BadParameter

from tiledist.cli.invocation import Invocation
from tiledist.cli.parser import Option
from tiledist.formats import FileRows
from tiledist.inputs.registry import choose_measure
from tiledist.runtime.options import validate_result_dtype
from tiledist.search.thresholds import convert_to_radius, enable_natural_similarity
from tiledist_kernels.contract import InputType, Measure

MinSimilarityOption = Annotated[
    float | None, Option("--min-similarity", metavar="NUMBER", help="The minimum similarity, inclusive.")
]
SimilarityOption = Annotated[
    Literal["natural", "inverse", "exponential", "complement", "signed"] | None,
    Option(
        "--similarity",
        help="The measure's natural one, 1/(1+d), exp(-d), 1-d or 1-2d. [default: natural, with --min-similarity]",
    ),
]


def require_one_threshold(r: float | None, min_similarity: float | None) -> None:
    """Raise a usage error unless exactly one of -r and --min-similarity is set."""
    if (r is None) == (min_similarity is None):
        raise BadParameter("pass exactly one of them", param_hint="'-r' or '--min-similarity'")


def _enable_similarity(measure: Measure, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments under which the measure has its natural similarity."""
    try:
        return enable_natural_similarity(measure, arguments)
    except ValueError:
        subject = measure.name if measure.similarity is None else f"{measure.name} with --no-normalize"
        raise ValueError(
            f"{subject} has no natural similarity; pass -r, or choose one with --similarity: complement (1-d) "
            "for distances from 0 to 1, or inverse (1/(1+d)) or exponential for unbounded ones"
        ) from None


class SearchThreshold:
    """A search's keyword arguments, with --min-similarity converted to a radius and --similarity to a function."""

    def __init__(
        self,
        invocation: Invocation,
        base: FileRows,
        query_rows: FileRows | None,
        min_similarity: float | None,
        similarity: str | None,
        r: float | None = None,
    ) -> None:
        self.arguments = invocation.build_arguments(base, query_rows)
        self.index = invocation.saved_index
        """Any saved index to search, with the parameters that the similarity needs."""
        self.radius: Any = r
        """The maximum distance, inclusive, or None without a threshold."""
        self.description = (
            f"within {r or 0:g} of" if min_similarity is None else f"at a similarity of {min_similarity:g} or more to"
        )
        self._convert: Any = None
        if min_similarity is None and similarity is None:
            return
        from tiledist.search.similarity import Conversion

        inputs = [rows.values for rows in (base, query_rows) if rows is not None]
        index = invocation.saved_index
        measure = choose_measure(self.arguments["metric"], {}, *inputs) if index is None else index._fitted.measure
        params = self.arguments if index is None else dict(index._fitted.parameters)
        if similarity is None or (similarity == "natural" and measure.similarity is not None):
            params = _enable_similarity(measure, params)
            if index is None:
                self.arguments = params
            elif len(params) > len(index._fitted.parameters):
                self.index = index._with_parameters(params)
        self._convert = Conversion.of(measure, params, similarity or "natural")
        if min_similarity is not None:
            # The result dtype is fixed here, since the radius is exact only for distances of one dtype.
            is_single_precision = all(rows.dtype.kind == "f" and rows.dtype.itemsize <= 4 for rows in inputs)
            default_dtype = (
                "float32" if is_single_precision and measure.input_type is not InputType.PLACES else "float64"
            )
            dtype = validate_result_dtype(self.arguments.setdefault("dtype", default_dtype))
            dtype = dtype if dtype.kind == "f" else np.dtype(np.float64)
            self.radius = convert_to_radius(measure, params, min_similarity, dtype, similarity or "natural")

    def compute_similarities(self, distances: np.ndarray) -> np.ndarray | None:
        """Return the similarities of `distances`, or None if none were requested."""
        return self._convert and self._convert(distances if distances.dtype.kind == "f" else distances.astype(float))
