"""The functions through which Python and other kernels enter compiled code.

Numba's own wrappers call into its extension modules. These call only Python's C API, so they run without Numba.
"""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

_POINTER, _BYTE, _INT, _INT64 = cgutils.voidptr_t, ir.IntType(8), ir.IntType(32), ir.IntType(64)
_WORD, _VOID, _NULL = cgutils.intp_t, ir.VoidType(), cgutils.voidptr_t(None)

# The public prefixes of PyArrayObject and PyArray_Descr, which are part of NumPy 2's ABI.
_OBJECT_HEADER = ir.ArrayType(_BYTE, object.__basicsize__)
_ARRAY = ir.LiteralStructType([_OBJECT_HEADER, _POINTER, _INT, _POINTER, _POINTER, _POINTER, _POINTER, _INT])
_DATA, _NDIM, _SHAPE, _STRIDES, _DESCRIPTOR, _FLAGS = 1, 2, 3, 4, 6, 7
_DTYPE = ir.LiteralStructType([_OBJECT_HEADER, _POINTER, _BYTE, _BYTE, _BYTE, _BYTE, _INT, _INT64, _WORD])
_KIND, _BYTE_ORDER, _ITEM_SIZE = 2, 4, 8
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_SWAPPED_BYTE_ORDER = ord(">" if sys.byteorder == "little" else "<")


class _EntryPoint:
    """The body of a function `name` that calls the compiled function of Numba's `descriptor`."""

    def __init__(self, context: Any, descriptor: Any, name: str, function_type: Any) -> None:
        self.context, self.descriptor = context, descriptor
        self.module = context.create_module(name)
        self.function = ir.Function(self.module, function_type, name)
        self.builder = ir.IRBuilder(self.function.append_basic_block())

    def call_api(self, name: str, result_type: Any, *arguments: Any) -> Any:
        function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.module, function_type, name), arguments)

    def get_global(self, name: str) -> Any:
        """Return the address of Python's global variable `name`."""
        return self.module.globals.get(name) or ir.GlobalVariable(self.module, _POINTER, name)

    def set_error(self, exception_name: str, problem: str) -> None:
        message = self.context.insert_const_string(self.module, f"the kernel {self.descriptor.qualname} {problem}")
        self.call_api("PyErr_SetString", _VOID, self.builder.load(self.get_global(f"PyExc_{exception_name}")), message)

    def call_kernel(self, arguments: Any) -> tuple[Any, Any]:
        """Return whether the kernel raised an exception, and its result."""
        convention, signature = self.context.call_conv, (self.descriptor.restype, self.descriptor.argtypes)
        callee = ir.Function(self.module, convention.get_function_type(*signature), self.descriptor.llvm_func_name)
        # Inlining would lose the kernel's stack alignment.
        status, result = convention.call_function(self.builder, callee, *signature, arguments, attrs=("noinline",))
        return status.is_error, result


class _PythonEntryPoint(_EntryPoint):
    """Conversions between Python objects and native values. `self.function.args[0]` is the type `np.ndarray`."""

    def require(self, condition: Any, problem: str) -> None:
        with self.builder.if_then(self.builder.not_(condition), likely=False):
            self.set_error("TypeError", problem)
            self.builder.ret(_NULL)

    def require_equal(self, value: Any, expected: int, problem: str) -> None:
        self.require(self.builder.icmp_signed("==", value, value.type(expected)), problem)

    def load_field(self, pointer: Any, struct_type: Any, index: int) -> Any:
        struct = self.builder.bitcast(pointer, struct_type.as_pointer())
        return self.builder.load(cgutils.gep_inbounds(self.builder, struct, 0, index))

    def unbox(self, value_type: Any, value: Any, problem: str) -> Any:
        """Return the native value of a Python object, or raise a TypeError that states `problem`."""
        builder = self.builder
        if isinstance(value_type, types.Array):
            return self._unbox_array(value_type, value, problem)
        if isinstance(value_type, types.BaseTuple):
            self.require_equal(self.call_api("PyTuple_Size", _WORD, value), len(value_type), problem)
            elements = [
                self.unbox(element_type, self.call_api("PyTuple_GetItem", _POINTER, value, _WORD(index)), problem)
                for index, element_type in enumerate(value_type)
            ]
            return self.context.make_tuple(builder, value_type, elements)
        if isinstance(value_type, types.Float):
            number = self.call_api("PyFloat_AsDouble", ir.DoubleType(), value)
            self.require(cgutils.is_null(builder, self.call_api("PyErr_Occurred", _POINTER)), problem)
            return self.context.cast(builder, number, types.float64, value_type)
        integer = self.call_api("PyNumber_Long", _POINTER, value)
        self.require(cgutils.is_not_null(builder, integer), problem)
        bits = self.call_api("PyLong_AsUnsignedLongLongMask", _INT64, integer)
        self.call_api("Py_DecRef", _VOID, integer)
        return self.context.cast(builder, bits, types.int64, value_type)

    def _unbox_array(self, array_type: Any, value: Any, problem: str) -> Any:
        builder, dtype = self.builder, as_dtype(array_type.dtype)
        self.require_equal(self.call_api("PyObject_IsInstance", _INT, value, self.function.args[0]), 1, problem)
        descriptor = self.load_field(value, _ARRAY, _DESCRIPTOR)
        required_flags = _C_CONTIGUOUS * (array_type.layout == "C") | _WRITEABLE * array_type.mutable
        comparisons = (
            ("==", self.load_field(value, _ARRAY, _NDIM), array_type.ndim),
            ("==", builder.and_(self.load_field(value, _ARRAY, _FLAGS), _INT(required_flags)), required_flags),
            ("==", self.load_field(descriptor, _DTYPE, _KIND), ord(dtype.kind)),
            ("==", self.load_field(descriptor, _DTYPE, _ITEM_SIZE), dtype.itemsize),
            ("!=", self.load_field(descriptor, _DTYPE, _BYTE_ORDER), _SWAPPED_BYTE_ORDER),
        )
        is_match = cgutils.true_bit
        for operator, field, expected in comparisons:
            is_match = builder.and_(is_match, builder.icmp_signed(operator, field, field.type(expected)))
        self.require(is_match, problem)

        def load_words(field_index: int) -> list[Any]:
            words = builder.bitcast(self.load_field(value, _ARRAY, field_index), _WORD.as_pointer())
            return [builder.load(builder.gep(words, [_INT(axis)])) for axis in range(array_type.ndim)]

        array = self.context.make_array(array_type)(self.context, builder)
        data = builder.bitcast(self.load_field(value, _ARRAY, _DATA), array.data.type)
        populate_array(array, data, load_words(_SHAPE), load_words(_STRIDES), dtype.itemsize, meminfo=None)
        return array._getvalue()

    def box(self, value_type: Any, value: Any) -> Any:
        """Return a new Python object for a number, a tuple of numbers, or void."""
        is_tuple = isinstance(value_type, types.BaseTuple)
        elements = cgutils.unpack_tuple(self.builder, value) if is_tuple else [value]
        codes, numbers = "", []
        for element_type, element in zip(value_type if is_tuple else [value_type], elements, strict=True):
            if element_type != types.void:
                code = "d" if isinstance(element_type, types.Float) else "L" if element_type.signed else "K"
                wide_type = {"d": types.float64, "L": types.int64, "K": types.uint64}[code]
                codes += code
                numbers.append(self.context.cast(self.builder, element, element_type, wide_type))
        build_value = ir.Function(self.module, ir.FunctionType(_POINTER, [_POINTER], var_arg=True), "Py_BuildValue")
        template = self.context.insert_const_string(self.module, f"({codes})" if is_tuple else codes)
        return self.builder.call(build_value, [template, *numbers])


def build_python_entry_point(context: Any, descriptor: Any, name: str) -> ir.Module:
    """Return a module with a `METH_FASTCALL` function that checks the arguments and releases the GIL."""
    function_type = ir.FunctionType(_POINTER, [_POINTER, _POINTER.as_pointer(), _WORD])
    entry = _PythonEntryPoint(context, descriptor, name, function_type)
    builder, (_, objects, object_count) = entry.builder, entry.function.args
    entry.require_equal(object_count, len(descriptor.argtypes), f"takes {len(descriptor.argtypes)} arguments")
    arguments = [
        entry.unbox(
            value_type, builder.load(builder.gep(objects, [_INT(index)])), f"needs {value_type} for {parameter}"
        )
        for index, (parameter, value_type) in enumerate(zip(descriptor.args, descriptor.argtypes, strict=True))
    ]
    thread_state = entry.call_api("PyEval_SaveThread", _POINTER)
    has_raised, result = entry.call_kernel(arguments)
    entry.call_api("PyEval_RestoreThread", _VOID, thread_state)
    with builder.if_then(has_raised, likely=False):
        entry.set_error("RuntimeError", "raised an exception")
        builder.ret(_NULL)
    builder.ret(entry.box(descriptor.restype, result))
    return entry.module


def build_c_entry_point(context: Any, descriptor: Any, name: str) -> ir.Module:
    """Return a module with a C function of int64s. It can only report an exception, through `sys.unraisablehook`."""
    entry = _EntryPoint(context, descriptor, name, ir.FunctionType(_INT64, [_INT64] * len(descriptor.argtypes)))
    has_raised, result = entry.call_kernel(entry.function.args)
    with entry.builder.if_then(has_raised, likely=False):
        gil_state = entry.call_api("PyGILState_Ensure", _INT)
        entry.set_error("RuntimeError", "raised an exception")
        entry.call_api("PyErr_WriteUnraisable", _VOID, _NULL)
        entry.call_api("PyGILState_Release", _VOID, gil_state)
    entry.builder.ret(result)
    return entry.module
