"""Compilation of a kernel, by Numba, to an object file that needs nothing of Numba. It is imported on a cache miss."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types as numba_types
from numba.core import cgutils, codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.targetconfig import ConfigStack
from numba.extending import intrinsic, register_jitable
from numba.np.numpy_support import as_dtype, from_dtype
from numpy.typing import DTypeLike

from . import types
from .entry_points import build_c_entry_point, build_python_entry_point
from .loading import find_symbol
from .machine import IS_X86, TARGET
from .memory import Pointer, Register

_register_once = functools.cache(register_jitable)


def load_registries() -> None:
    """Import the modules that Numba would import during its first compilation."""
    with global_compiler_lock:
        cpu_target.typing_context.refresh()
        cpu_target.target_context.refresh()


def make_intrinsic_type(function: Callable[..., Any], returns: DTypeLike | None) -> Any:
    """Return the Numba type of an intrinsic that traces `function`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def convert_operand(numba_type: Any, value: Any) -> Any:
            if isinstance(numba_type, numba_types.Array):
                data = context.make_array(numba_type)(context, builder, value).data
                return Pointer(Register(builder, data, np.int64), as_dtype(numba_type.dtype))
            return Register(builder, value, as_dtype(numba_type))

        # Otherwise a spilled vector may straddle two cache lines or pages, depending on the caller's stack,
        # and a loop then runs up to 4 times slower. llvmlite writes the alignment only with another attribute.
        builder.function.attributes.add("nounwind")
        builder.function.attributes.alignstack = 64
        result = function(*map(convert_operand, signature.args[0], cgutils.unpack_tuple(builder, arguments[0])))
        return context.get_dummy_value() if returns is None else result.ir

    def infer_signature(_: Any, *argument_types: Any) -> Any:
        result = numba_types.void if returns is None else from_dtype(np.dtype(returns))
        return result(numba_types.StarArgTuple.from_types(list(map(numba_types.unliteral, argument_types)))), emit

    emitter = intrinsic(infer_signature)
    cpu_target.typing_context.refresh()
    function_type = cpu_target.typing_context.resolve_value_type(emitter)
    function_type.emitter = emitter  # Numba's registry refers to it weakly.
    return function_type


def _convert_type(value_type: types.Type) -> Any:
    if isinstance(value_type, types.Array):
        dtype, ndim, layout, readonly = value_type
        return numba_types.Array(_convert_type(dtype), ndim, layout, readonly=readonly)
    if isinstance(value_type, types.Tuple):
        return numba_types.Tuple(tuple(map(_convert_type, value_type.elements)))
    return numba_types.void if value_type == types.void else from_dtype(np.dtype(value_type.name))


class _UnloadedLibrary(codegen.CPUCodeLibrary):
    """A library that is linked and optimized, but not passed to Numba's execution engine."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


def compile_module(
    function: Callable[..., Any],
    signature: types.Signature,
    entry_name: str,
    is_callback: bool,
    jitable_functions: Iterable[Callable[..., Any]],
) -> Any:
    """Return the optimized LLVM module of `function`, in which only the entry point `entry_name` is visible."""
    flags = compiler.Flags()
    options = {"nopython": True, "error_model": "numpy", "_nrt": False}
    cpu_target.options.parse_as_flags(flags, options | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True})
    flags.no_compile = True
    with global_compiler_lock, ConfigStack().enter(flags.copy()):
        for jitable_function in jitable_functions:
            _register_once(jitable_function)
        library = _UnloadedLibrary(cpu_target.target_context.codegen(), entry_name)
        argument_types, result_type = tuple(map(_convert_type, signature.arguments)), _convert_type(signature.result)
        contexts = cpu_target.typing_context, cpu_target.target_context
        compiled = compiler.compile_extra(*contexts, function, argument_types, result_type, flags, {}, library=library)
        build_entry_point = build_c_entry_point if is_callback else build_python_entry_point
        library.add_ir_module(build_entry_point(compiled.target_context, compiled.fndesc, entry_name))
        library.finalize()
    module = library._final_module
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != entry_name:
            value.linkage = "internal"
    passes = binding.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, binding.create_pass_builder(_create_target_machine(), binding.PipelineTuningOptions()))
    _require_self_contained(module, function.__qualname__)
    return module


def _require_self_contained(module: Any, kernel_name: str) -> None:
    """Raise TypeError if `module` needs what another process, which has not imported Numba, would lack."""
    for value in (*module.functions, *module.global_variables):
        is_external = value.is_declaration and not value.name.startswith("llvm.")
        if value.name.startswith("numba.dynamic.globals") or (is_external and find_symbol(value.name) is None):
            raise TypeError(
                f"the kernel {kernel_name} needs {value.name} of Numba's runtime, so it cannot be cached; "
                "pass it its arrays and addresses as arguments"
            )


@functools.cache
def _create_target_machine() -> Any:
    relocation_model = "static" if IS_X86 else "pic" if TARGET.triple.startswith(("ppc", "powerpc")) else "default"
    return binding.Target.from_triple(TARGET.triple).create_target_machine(
        TARGET.cpu_name, TARGET.feature_list, opt=3, reloc=relocation_model, codemodel="jitdefault", jit=True
    )


def emit_object(module: Any) -> bytes:
    """Return the object file of `module` for `TARGET`."""
    return _create_target_machine().emit_object(module)
