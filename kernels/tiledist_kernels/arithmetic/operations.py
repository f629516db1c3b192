"""Functions and control flow that compute on NumPy values and emit instructions on `Traced` values."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from . import ir
from .traced import Traced, Value

_MIN_SPILLING_BYTES = 256
"""A loop whose state has at least this many bytes of float vectors would spill registers if it were unrolled."""


def _dispatch_to_emitter(compute: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(compute)
    def dispatch(*operands: Value) -> Value:
        for operand in operands:
            if isinstance(operand, Traced):
                return getattr(operand, f"emit_{compute.__name__}")(*operands)
        return compute(*operands)

    return dispatch


def where(condition: Value, a: Value, b: Value) -> Value:
    """Return `a` where `condition` holds, else `b`. At least one of them must be typed, not a Python number."""
    if isinstance(condition, Traced):
        return condition.emit_where(condition, a, b)
    if isinstance(condition, bool):
        return a if condition else b
    selected: Any = np.where(condition, a, b)
    return selected[()]


@_dispatch_to_emitter
def maximum(a: Value, b: Value) -> Value:
    """Return the larger of `a` and `b`, or `b` where `a` is NaN. `b` must not be NaN."""
    return np.fmax(a, b)


@_dispatch_to_emitter
def minimum(a: Value, b: Value) -> Value:
    """Return the smaller of `a` and `b`, or `b` where `a` is NaN. `b` must not be NaN."""
    return np.fmin(a, b)


@_dispatch_to_emitter
def sqrt(x: Value) -> Value:
    """Return the square root of `x`."""
    return np.sqrt(x)


@_dispatch_to_emitter
def fma(a: Value, b: Value, c: Value) -> Value:
    """Return a * b + c, rounded once."""
    return (np.longdouble(a) * b + c).astype(np.result_type(a, b, c))


@_dispatch_to_emitter
def count_bits(x: Value) -> Value:
    """Return the population count of the integer `x`, in the dtype of `x`."""
    return np.bitwise_count(x.view(f"u{x.dtype.itemsize}")).astype(x.dtype)


def constant_like(x: Value, value: float) -> Value:
    """Return the Python number `value` with the dtype and shape of `x`."""
    return x.constant(value, x.dtype, x.lanes) if isinstance(x, Traced) else np.full_like(x, value)[()]


def is_finite(x: Value) -> Value:
    """Return whether `x` is neither infinite nor NaN."""
    return abs(x) < np.inf


def if_then(condition: Traced) -> AbstractContextManager[Any]:
    """Return a context whose traced code runs only if the scalar `condition` holds. Its values are local to it."""
    return condition.builder.if_then(condition.ir)


def if_else(condition: Traced, then: Callable[[], Traced], otherwise: Callable[[], Traced]) -> Traced:
    """Trace `then() if condition else otherwise()`, for a scalar `condition`."""
    builder, results = condition.builder, []
    with builder.if_else(condition.ir) as branches:
        for branch, compute in zip(branches, (then, otherwise), strict=True):
            with branch:
                results.append((compute(), builder.block))
    merged = builder.phi(results[0][0].ir.type)
    for value, block in results:
        merged.add_incoming(value.ir, block)
    return results[0][0].wrap(merged)


def _disable_unrolling(branch: Any) -> None:
    module = branch.parent.parent.module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    loop_id = ir.MDValue(module, [], str(len(module.metadata)))
    loop_id.operands = loop_id, hint  # LLVM requires a loop's metadata node to start with a reference to itself.
    branch.set_metadata("llvm.loop", loop_id)


def loop_while(condition: Callable[..., Value], body: Callable[..., Any], state: Sequence[Traced]) -> list[Value]:
    """Trace `while condition(state): state = body(state)`, and return the final state."""
    builder = state[0].builder
    entry = builder.block
    header_block, body_block, exit_block = (
        builder.append_basic_block(name) for name in ("loop", "loop.body", "loop.end")
    )
    builder.branch(header_block)
    builder.position_at_end(header_block)
    current = [value.wrap(builder.phi(value.ir.type)) for value in state]
    builder.cbranch(condition(current).ir, body_block, exit_block)
    builder.position_at_end(body_block)
    for phi, initial, updated in zip(current, state, body(current), strict=True):
        phi.ir.add_incoming(initial.ir, entry)
        phi.ir.add_incoming(updated.ir, builder.block)
    back_edge = builder.branch(header_block)
    if sum((item.lanes or 0) * item.dtype.itemsize for item in state if item.dtype.kind == "f") >= _MIN_SPILLING_BYTES:
        _disable_unrolling(back_edge)
    builder.position_at_end(exit_block)
    return current


def loop(start: Value, stop: Value, step: Value, body: Callable[..., Any], state: Sequence[Value] = ()) -> list[Value]:
    """Run `state = body(i, state)` for i in range(start, stop, step), and return the final state."""
    if isinstance(stop, Traced):

        def run_iteration(current: list[Traced]) -> list[Traced]:
            next_state = body(current[0], current[1:]) or ()
            return [current[0] + step, *next_state]

        return loop_while(lambda current: current[0] < stop, run_iteration, [stop.align(start, stop)[0], *state])[1:]
    for i in range(start, stop, step):
        state = body(type(stop)(i), state) or ()
    return list(state)


def where_lazy(condition: Value, value: Value, otherwise: Callable[[], Value]) -> Value:
    """Return `where(condition, value, otherwise())`, running `otherwise` only if some lane needs it."""
    if not isinstance(condition, Traced):
        return value if np.all(condition) else where(condition, value, otherwise())
    builder = condition.builder
    is_needed = ~condition.all()
    entry = builder.block
    with builder.if_then(is_needed.ir, likely=False):
        selected = where(condition, value, otherwise())
        branch = builder.block
    merged = builder.phi(value.ir.type)
    merged.add_incoming(value.ir, entry)
    merged.add_incoming(selected.ir, branch)
    return value.wrap(merged)
