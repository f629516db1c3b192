"""With `-p tests.cuda.ptx.plugin`, the pytest process has two `PtxGpu` devices, which device="auto" also uses."""

import sys


def pytest_addoption(parser):
    parser.addoption("--sm", default="90", help="the GPU to compile for, such as 75 or 120")


def pytest_configure(config):
    from tests.cuda import strict_cupy
    from tests.cuda.ptx.device import PtxGpu
    from tiledist.runtime import devices
    from tiledist_kernels.cuda.backend import CudaBackend

    strict_cupy.cuda.Device.compute_capability = config.getoption("sm")
    sys.modules["cupy"], devices._has_cupy = strict_cupy, lambda: True
    devices._open_gpu = lambda number: CudaBackend(PtxGpu(number))
