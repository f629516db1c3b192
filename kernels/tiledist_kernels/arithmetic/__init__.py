"""The embedded language that formulas are written in.

A formula is a plain Python function of numbers that uses operators and the functions exported here. Called on NumPy
values, it computes its result. Called on `Traced` values, inside a Numba intrinsic, it emits the equivalent
instructions: on SIMD vectors for the CPU, on scalars for the GPU. A Python constant takes the other operand's dtype.
"""

from . import ir
from .elementary import exp2, exp2_full_range, log2, log2_of_normal, power
from .operations import (
    constant_like,
    count_bits,
    fma,
    if_else,
    if_then,
    is_finite,
    loop,
    loop_while,
    maximum,
    minimum,
    sqrt,
    where,
    where_lazy,
)
from .polynomials import evaluate_interpolant
from .traced import Traced, Value

__all__ = [
    "Traced",
    "Value",
    "constant_like",
    "count_bits",
    "evaluate_interpolant",
    "exp2",
    "exp2_full_range",
    "fma",
    "if_else",
    "if_then",
    "ir",
    "is_finite",
    "log2",
    "log2_of_normal",
    "loop",
    "loop_while",
    "maximum",
    "minimum",
    "power",
    "sqrt",
    "where",
    "where_lazy",
]
