"""Calls from Python into compiled kernels: conversion of arguments and results, and errors."""

import sys
import threading

import numpy as np
import pytest

from tiledist_kernels.cpu.jit import types
from tiledist_kernels.cpu.jit.compiling import callback, kernel, make_array_type


@pytest.fixture(scope="module")
def copy_scaled():
    source_type = types.Array(types.float32, 2, "A", readonly=True)
    signature = types.Tuple((types.int64, types.float64))(
        source_type, types.Tuple((types.float64, types.int64)), make_array_type(np.float64, 2)
    )

    @kernel(signature)
    def copy_scaled(source, coefficients, out):
        for i in range(source.shape[0]):
            for j in range(source.shape[1]):
                out[i, j] = source[i, j] * coefficients[0] + coefficients[1]
        return -source.size, out[0, 0]

    return copy_scaled


def make_read_only(array):
    array.flags.writeable = False
    return array


def test_arguments_and_results_are_converted(copy_scaled, tmp_path):
    source = make_read_only(np.arange(40, dtype=np.float32).reshape(5, 8))[::-2, 1::3]
    out = np.memmap(tmp_path / "out", np.float64, "w+", shape=source.shape)
    for offset in (-(1 << 40), np.int32(-7), np.True_):
        assert copy_scaled(source, (0.5, offset), out) == (-9, 16.5 + int(offset))
        np.testing.assert_array_equal(out, source.astype(np.float64) / 2 + offset)


def test_calls_leak_no_references(copy_scaled):
    arguments = np.ones((1, 1), np.float32), (0.5, 1 << 40), np.ones((1, 1))

    def count_references():
        return [sys.getrefcount(value) for value in (*arguments, *arguments[1])]

    expected = count_references()
    for _ in range(10):
        copy_scaled(*arguments)
    assert count_references() == expected


@pytest.mark.parametrize(
    "out",
    [
        np.zeros((2, 2), np.float32),
        np.zeros((2, 2), np.int64),
        np.zeros((2, 2), np.dtype(np.float64).newbyteorder()),
        np.zeros(4),
        np.zeros((2, 2), order="F"),
        make_read_only(np.zeros((2, 2))),
        [[0.0, 0.0], [0.0, 0.0]],
        None,
    ],
)
def test_array_of_another_type_is_rejected(copy_scaled, out):
    with pytest.raises(TypeError, match=r"copy_scaled needs array\(float64, 2d, C\) for out"):
        copy_scaled(np.ones((2, 2), np.float32), (1.0, 1), out)


@pytest.mark.parametrize("coefficients", [(1.0,), (1.0, 1, 1), [1.0, 1], (None, 1), (1.0, None)])
def test_tuple_of_another_type_is_rejected(copy_scaled, coefficients):
    with pytest.raises(TypeError, match="for coefficients"):
        copy_scaled(np.ones((2, 2), np.float32), coefficients, np.zeros((2, 2)))


def test_wrong_argument_count_is_rejected(copy_scaled):
    with pytest.raises(TypeError, match="takes 3 arguments"):
        copy_scaled(np.ones((2, 2), np.float32))


def count_steps(step):
    return len(range(0, 10, step))


def test_exception_in_a_kernel_is_raised():
    compiled = kernel(types.int64(types.int64))(count_steps)
    assert compiled(3) == 4
    with pytest.raises(RuntimeError, match="count_steps raised an exception"):
        compiled(0)


def test_exception_in_a_callback_is_reported(monkeypatch):
    compiled, reports = callback()(count_steps), []
    monkeypatch.setattr(sys, "unraisablehook", reports.append)
    assert (compiled.ctypes(3), reports) == (4, [])
    compiled.ctypes(0)
    assert "count_steps raised an exception" in str(reports[0].exc_value)


def test_kernel_that_allocates_is_rejected():
    with pytest.raises(Exception, match="NRT"):
        kernel(types.float64(types.int64))(lambda count: np.ones(count).sum())


def test_closure_constants_select_the_specialization():
    def build_kernel(addend):
        return kernel(types.int64(types.int64))(lambda value: value + addend)

    assert [build_kernel(addend)(1) for addend in (1, 2, 1)] == [2, 3, 2]


def test_kernel_releases_the_gil():
    @kernel(types.int64(make_array_type(np.int64), make_array_type(np.int64)))
    def wait_for_flag(started, flag):
        for iteration in range(1 << 34):
            started[0] = iteration + 1  # The arrays may overlap, so `flag` is read in each iteration.
            if flag[0]:
                return 1
        return 0

    started, flag, results = np.zeros(1, np.int64), np.zeros(1, np.int64), []
    thread = threading.Thread(target=lambda: results.append(wait_for_flag(started, flag)))
    thread.start()
    while not started[0]:
        pass
    flag[0] = 1
    thread.join()
    assert results == [1]
