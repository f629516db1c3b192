"""The calls that CuPy 14 is known to have, with the parameters that mean the same there as in NumPy.

To use another, read its source in CuPy and add it here.
"""

CREATORS = {
    "arange": "start stop step * dtype",
    "empty": "shape dtype",
    "eye": "N * dtype",
    "full": "shape fill_value dtype",
    "ones": "shape dtype",
    "zeros": "shape dtype",
}

FUNCTIONS = {
    "argsort": "a axis kind",
    "argwhere": "a",
    "clip": "a a_min a_max",
    "concatenate": "tup axis",
    "cumsum": "a axis dtype",
    "einsum": "operands operands operands",
    "empty_like": "prototype dtype * shape",
    "flatnonzero": "a",
    "isposinf": "x",
    "packbits": "a",
    "round": "a decimals",
    "searchsorted": "a v side",
    "stack": "tup axis",
    "take": "a indices axis",
    "take_along_axis": "a indices axis",
    "where": "condition x y",
}

METHODS = {
    **dict.fromkeys(("all", "any", "max", "min"), "axis * keepdims"),
    "sum": "axis dtype * keepdims",
    **dict.fromkeys(("argmax", "argmin", "cumsum"), "axis"),
    **dict.fromkeys(("copy", "nonzero", "ravel"), ""),
    "reshape": "shape " * 8,
    "round": "decimals",
    "swapaxes": "axis1 axis2",
    "take": "indices axis",
    "transpose": "axes " * 8,
    "view": "dtype",
}

UFUNCS = frozenset(
    (
        *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "negative", "absolute"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
        *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "isfinite", "isinf", "isnan"),
        *("minimum", "maximum", "fmin", "fmax", "rint", "sqrt", "exp", "sin", "cos", "arctan2", "matmul"),
    )
)


def check_call(name, signature, args, kwargs):
    """Raise TypeError for arguments that `signature` does not have. Those after its `*` are keyword-only."""
    if len(args) > len(signature.partition("*")[0].split()) or kwargs.keys() - signature.split():
        raise TypeError(f"of the parameters of {name}, only these are known to work in CuPy: {signature or 'none'}")
