"""`Kernel`, and the lowering of its arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...contract import Variant
from ...fingerprint import compute_fingerprint
from . import toolkit
from .emitting import DYNAMIC_SHARED_ALIGNMENT, EmittedMemory, EmittedThread, Scalar

_INDEX_TYPE = np.dtype(np.int64).str
_SCALAR_TYPES = int, np.generic


def map_arguments(convert: Callable[[Any], Any], arguments: Any) -> Any:
    """Apply `convert` to each argument, preserving the structure of nested tuples."""
    if not isinstance(arguments, tuple):
        return convert(arguments)
    return getattr(arguments, "_make", tuple)(map_arguments(convert, argument) for argument in arguments)


def flatten_arguments(arguments: tuple[Any, ...]) -> list[Any]:
    """Return the leaves of nested tuples of arguments."""
    flat = []
    for argument in arguments:
        if isinstance(argument, tuple):
            flat += flatten_arguments(argument)
        else:
            flat.append(argument)
    return flat


def is_array(argument: Any) -> bool:
    """Return whether an argument is passed as a pointer."""
    return not isinstance(argument, _SCALAR_TYPES)


def _get_argument_type(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return get_signature(argument)
    if not is_array(argument):
        return argument.dtype.str
    if not argument.flags.c_contiguous:
        raise ValueError("a kernel takes only C-contiguous arrays")
    return "*" + argument.dtype.str


def get_signature(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the signature that a launch compiles for: each argument's dtype, prefixed with `*` for an array."""
    return tuple.__new__(
        type(arguments),
        [_INDEX_TYPE if isinstance(argument, int) else _get_argument_type(argument) for argument in arguments],
    )


def describe_variant(variant: Variant) -> tuple[object, ...]:
    """Return the part of `Kernel.cache_key` that identifies a variant."""
    return variant.formula.name, variant.weighted, variant.work.name, variant.result.name


@dataclass(frozen=True, eq=False)
class Kernel:
    """A function written in `language`, and its launch bounds. Create each once: launchers are cached by identity."""

    body: Callable[..., None]
    thread_count: int
    cache_key: tuple[object, ...] = ()
    """All values that `body` closes over. With the source and the signature, they identify the cached code on disk."""
    resident_blocks: int = 1
    """How many blocks should fit a multiprocessor at once. It caps the registers."""
    dynamic_shared_bytes: int = 0
    """Shared memory beyond the 48 KiB that a kernel may declare."""
    is_whole_program: bool = False
    """Whether to link with link-time optimization. Relocatable code leaves a kernel fewer registers."""

    def compile(self, signature: tuple[Any, ...], capability: tuple[int, int]) -> Any:
        """Return a Numba kernel for the current GPU. It takes the flattened arguments, with arrays as addresses."""

        def emit(builder: Any, scalars: Sequence[Any]) -> None:
            values = iter(scalars)

            def make_operand(type_code: str) -> Any:
                if type_code.startswith("*"):
                    return EmittedMemory.from_address(
                        Scalar(builder, next(values), _INDEX_TYPE), np.dtype(type_code[1:])
                    )
                return Scalar(builder, next(values), type_code)

            self.body(EmittedThread(builder, self.thread_count, capability), *map_arguments(make_operand, signature))

        launch_bounds = self.thread_count, self.resident_blocks
        cache_key = self.cache_key, self.is_whole_program
        digest = compute_fingerprint(
            "cuda", self.body.__module__, self.body.__qualname__, cache_key, signature, launch_bounds, capability
        )
        dtypes = [
            np.dtype(_INDEX_TYPE if type_code.startswith("*") else type_code)
            for type_code in flatten_arguments(signature)
        ]
        entry = toolkit.make_entry_point(f"{self.body.__name__}_{digest}", emit)
        return toolkit.compile_entry_point(entry, dtypes, launch_bounds, lto=self.is_whole_program)

    @property
    def launch_shared_bytes(self) -> int:
        """The dynamic shared memory to request at launch, with padding for its alignment."""
        return self.dynamic_shared_bytes and self.dynamic_shared_bytes + DYNAMIC_SHARED_ALIGNMENT
