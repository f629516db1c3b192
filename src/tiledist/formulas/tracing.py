"""Tracing of a function along each of its control-flow paths, which are merged into one program."""

import inspect
import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

from tiledist_kernels.measures.programs import Program

from .functions import FUNCTIONS
from .proxies import make_proxy
from .symbols import MAX_PATHS, FormulaError, Symbol, Tape, record_operation


def _trace_all_paths(function: Callable[..., Any], input_count: int) -> Program:
    tape, path_count = Tape(FUNCTIONS), 0
    inputs = [tape.record_step("input", i) for i in range(input_count)]

    def trace_paths(decisions: dict[int, bool]) -> Symbol:
        """Return the merged result of all paths that start with `decisions`."""
        nonlocal path_count
        if (path_count := path_count + 1) > MAX_PATHS:
            raise FormulaError(f"its conditions make more than {MAX_PATHS} paths; use min, max or numpy.where")
        tape.decisions = dict(decisions)
        result = tape.to_number(function(*inputs))
        path = list(tape.decisions.items())
        for branch_index in reversed(range(len(decisions), len(path))):
            false_result = trace_paths({**dict(path[:branch_index]), path[branch_index][0]: False})
            if false_result.step_index != result.step_index:
                result = record_operation("where", Symbol(tape, path[branch_index][0]), result, false_result)
        return result

    return tape.extract_program(trace_paths({}))


def _format_error_location(error: Exception) -> str:
    """Return the file and line of the innermost frame of `error` outside this package."""
    package_directory = os.path.dirname(__file__)
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(package_directory)
    ]
    return f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})" if frames else ""


def trace_function(role: str, function: Any, inputs: tuple[str, ...]) -> Program:
    """Return the program that `function` computes from `inputs`. `role` names the function in error messages."""
    requirement = f"{role} must be a function of ({', '.join(inputs)})"
    if not callable(function):
        raise FormulaError(f"{requirement}, not {function!r}")
    try:
        with suppress(ValueError):  # Some compiled functions have no signature.
            inspect.signature(function).bind(*inputs)
    except TypeError as error:
        raise FormulaError(f"{requirement}: {error}") from None
    is_object = isinstance(type(function).__call__, FunctionType)
    proxy = make_proxy(function.__call__ if is_object else function)
    try:
        program = _trace_all_paths(proxy, len(inputs))
        if _trace_all_paths(proxy, len(inputs)) != program:
            raise FormulaError("it computes something else each time that it is called")
    except FormulaError as error:
        raise FormulaError(f"{role} cannot be compiled{_format_error_location(error)}: {error}") from None
    except Exception as error:
        raise FormulaError(f"{role} cannot be compiled{_format_error_location(error)}: it raises {error!r}") from error
    return program
