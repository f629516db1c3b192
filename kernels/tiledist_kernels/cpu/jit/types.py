"""The types of kernel signatures. They are spelled as in `numba.types`, but need no import of Numba."""

from typing import NamedTuple

type Type = Scalar | Array | Tuple


class Signature(NamedTuple):
    """Made by calling the result type with the argument types, as in `void(int64, float64)`."""

    result: Type
    arguments: tuple[Type, ...]


class Scalar(NamedTuple):
    """A number whose dtype is `name`, or "void"."""

    name: str

    def __call__(self, *arguments: Type) -> Signature:
        return Signature(self, arguments)


class Array(NamedTuple):
    """A NumPy array argument. `layout` is "C" for a C-contiguous array, or "A" for any strides."""

    dtype: Scalar
    ndim: int
    layout: str
    readonly: bool = False


class Tuple(NamedTuple):
    """A tuple argument or result."""

    elements: tuple[Type, ...]

    def __call__(self, *arguments: Type) -> Signature:
        return Signature(self, arguments)


void, float32, float64 = map(Scalar, ("void", "float32", "float64"))
int32, int64, uint8, uint64 = map(Scalar, ("int32", "int64", "uint8", "uint64"))
