"""`Gpu.launch` with the real numba-cuda, up to the call into the driver."""

import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from tests.cuda.availability import require_toolkit
from tiledist.sources.tensors import widen_to_float64

require_toolkit()

from tests.cuda.machine_code import mock_driver  # noqa: E402
from tiledist_kernels.cuda.gpu import Gpu  # noqa: E402
from tiledist_kernels.cuda.jit.kernel import Kernel  # noqa: E402
from tiledist_kernels.cuda.reductions.sorting import argsort_by_keys  # noqa: E402


def make_mock_cupy():
    cupy = mock.MagicMock()
    cupy.cuda.Device().compute_capability = "90"
    cupy.cuda.get_current_stream().ptr = 0
    cupy.asarray = lambda array: array
    return cupy


def _scale_value(thread, pair, count, flag):
    values, factor = pair
    values[count + flag] = values[thread.index] * factor


def test_launch_passes_the_declared_types_on_the_current_stream():
    address, cupy, launch = 2**46 + 256, make_mock_cupy(), mock.Mock()
    values = SimpleNamespace(dtype=np.dtype("f4"), data=SimpleNamespace(ptr=address), flags=np.empty(1).flags)
    cupy.cuda.get_current_stream().ptr = 2**45
    gpu, kernel = Gpu(cupy, 0), Kernel(_scale_value, 32)
    with mock_driver((9, 0), launch):
        for block_count in (np.int64(3), 0):  # The driver rejects an empty grid.
            gpu.launch(kernel, block_count, (values, np.float32(0.5)), 2**40, True)
    ((stream, configuration, ptx, *arguments),) = (call.args for call in launch.call_args_list)
    assert (int(stream.handle), configuration.grid, configuration.block) == (2**45, (3, 1, 1), (32, 1, 1))
    assert arguments == [address, 0.5, 2**40, 1]
    assert list(map(type, arguments)) == [int, np.float32, int, int]
    assert re.findall(r"\.param \.(\w+)", ptx) == ["u64", "f32", "u64", "u64"]


def test_wrong_result_of_the_trial_kernel_raises():
    cupy = make_mock_cupy()
    cupy.full.return_value = mock.MagicMock(dtype=np.dtype("i8"), data=SimpleNamespace(ptr=256), get=lambda: [41])
    cupy.cuda.Device().__exit__.return_value = False
    with mock_driver((8, 0), mock.Mock()), pytest.raises(RuntimeError, match="as 41"):
        Gpu(cupy, 0).run_trial_kernel()


def test_array_of_another_gpu_is_copied_on_that_gpus_stream():
    array, events = mock.MagicMock(), []
    array.device.__enter__.side_effect = lambda: events.append("its GPU is current")
    array.get.side_effect = lambda: events.append("copied") or np.ones(1)
    Gpu(make_mock_cupy(), 0).to_device(array)
    assert events == ["its GPU is current", "copied"]


def test_disk_cache_distinguishes_kernels_and_recompiles_damaged_ones(run_python, tmp_path):
    code = """
        from tests.cuda.machine_code import Kernel, mock_driver

        def store(number):
            def body(_, values):
                values[0] = number
            return Kernel(body, 1, (number,))

        with mock_driver((9, 0)):
            for number in {}:
                compiled = store(number).compile(("*<i8",), (9, 0))
                (kernel,) = compiled.overloads.values()
                print(len(compiled.stats.cache_hits), str(number) in kernel.library.get_asm_str())
    """
    assert run_python(code.format([1234567]), NUMBA_CACHE_DIR=tmp_path) == "0 True"
    assert run_python(code.format([7654321, 1234567]), NUMBA_CACHE_DIR=tmp_path) == "0 True\n1 True"
    truncated_path, zeroed_path = (tmp_path / "tiledist").glob("body_*")
    truncated_path.write_bytes(truncated_path.read_bytes()[:100])
    content = zeroed_path.read_bytes()
    offset = content.index(b"\x7fELF")
    zeroed_path.write_bytes(content[:offset] + bytes(64) + content[offset + 64 :])
    output = run_python(code.format([7654321, 1234567] * 2), NUMBA_CACHE_DIR=tmp_path)
    assert output.splitlines() == ["0 True", "0 True", "1 True", "1 True"]


def test_host_arrays_are_converted_to_gpu_dtypes():
    gpu = Gpu(make_mock_cupy(), 0)
    for dtype, expected_dtype in ((">f4", "f4"), (np.longdouble, "f8"), ("u1", "u1")):
        uploaded = gpu.to_device(np.arange(6).astype(dtype).reshape(2, 3).T)
        np.testing.assert_array_equal(uploaded, np.arange(6, dtype=expected_dtype).reshape(2, 3).T, strict=True)
        assert uploaded.flags.c_contiguous
    if np.finfo(np.longdouble).nmant > 52:
        with pytest.raises(ValueError, match="more digits than float64"):
            gpu.to_device(np.array([1], np.longdouble) / 3)


def test_widening_and_sorting_preserve_subnormal_numbers_and_zeros():
    values = np.array([1e-45, -1e-45, 0, -0.0, -3e-39, 2e-38, -1.5, np.inf, -np.inf, 0], np.float32)
    np.testing.assert_array_equal(widen_to_float64(values, np), values.astype(np.float64), strict=True)
    np.testing.assert_array_equal(argsort_by_keys(np, values), np.argsort(values, kind="stable"))
