"""A GPU on `strict_cupy` that uses the real launch path and sizes, up to the call into the driver."""

import functools
import threading

from tests.cuda import strict_cupy
from tests.cuda.fakes import StrictGpu
from tests.cuda.machine_code import mock_driver
from tests.cuda.ptx.execution import Program
from tests.cuda.strict_cupy.arrays import unwrap_operand
from tiledist_kernels.cuda.device import Sizing
from tiledist_kernels.cuda.gpu import Gpu
from tiledist_kernels.cuda.jit.kernel import flatten_arguments, is_array

_launch_lock = threading.Lock()
_get_program = functools.cache(Program)


class PtxGpu(StrictGpu):
    """A GPU whose mock driver runs each kernel's PTX on the CPU."""

    def __init__(self, number):
        super().__init__(number)
        self.sizing = Sizing()

    def launch(self, kernel, block_count, *arguments):
        arrays = [unwrap_operand(argument) for argument in flatten_arguments(arguments) if is_array(argument)]
        extents = [(array.ctypes.data, array.ctypes.data + array.nbytes, array.itemsize) for array in arrays]

        def run_ptx(_, configuration, ptx, *scalars):
            _get_program(ptx).run(
                configuration.grid[0], configuration.block[0], scalars, extents, configuration.shmem_size
            )

        with _launch_lock, mock_driver(divmod(int(strict_cupy.cuda.Device.compute_capability), 10), run_ptx):
            Gpu.launch(self, kernel, block_count, *arguments)
