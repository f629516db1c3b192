"""Custom measures: a Python function is traced with symbolic inputs, and the recorded operations are compiled."""

from collections.abc import Callable

from tiledist_kernels.measures.custom import REDUCTIONS, CustomMeasure, build_custom_measure

from ..runtime.diagnostics import format_suggestion
from .symbols import FormulaError
from .tracing import trace_function

__all__ = ["CustomMeasure", "FormulaError", "custom"]


def custom(
    term: Callable[[float, float], float], *, reduce: str = "sum", finish: Callable[[float], float] | None = None
) -> CustomMeasure:
    """Make a measure of a formula: `finish(reduce(term(x, y) for x, y in zip(row, other)))`.

    The functions may use arithmetic, comparisons, conditionals, `abs`, `min`, `max`, most of `math`, NumPy's
    element-wise functions, and other functions that do the same. Variables from outside keep the values that they
    have now. Where Python would raise, as in `1 / 0` or `math.log(-1)`, the result is infinite or NaN, as in NumPy.

    Parameters
    ----------
    term : callable
        A function of one element of each row. x belongs to X in `cdist`, and to the query in a search.
    reduce : {"sum", "mean", "max", "min"}
    finish : callable, optional
        A function of the reduced terms, such as `math.sqrt`.

    Returns
    -------
    CustomMeasure
        A value for `metric=`, in every call and on every device. It can be pickled, even if the functions cannot.

    Raises
    ------
    FormulaError
        If a function does something that cannot be compiled. It is a `TypeError` and a `ValueError`.

    Examples
    --------
    >>> import tiledist as td
    >>> bounded = td.custom(lambda x, y: abs(x - y) / (1 + abs(x - y)))
    >>> td.cdist([[0, 0]], [[1, 3]], bounded)
    array([[1.25]])
    """
    if not isinstance(reduce, str) or reduce not in REDUCTIONS:
        raise ValueError(
            f"reduce must be one of {', '.join(map(repr, REDUCTIONS))}, not {reduce!r}"
            + format_suggestion(getattr(reduce, "__name__", str(reduce)), REDUCTIONS)
        )
    finish_program = (("input", 0),) if finish is None else trace_function("finish", finish, ("total",))
    return build_custom_measure(trace_function("term", term, ("x", "y")), reduce, finish_program)
