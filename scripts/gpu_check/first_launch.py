"""One launch through Numba and CuPy alone, which distinguishes a broken installation from a bug in tiledist."""

import numpy as np
from numba import config

from tiledist_kernels.cuda.jit.toolkit import cuda


def main() -> None:
    """Double some numbers on the GPU."""

    @cuda.jit
    def double_values(values: np.ndarray) -> None:
        values[cuda.grid(1)] *= 2

    if config.ENABLE_CUDASIM:
        values = np.arange(256)
    else:
        import cupy

        cupy.show_config()
        values = cupy.arange(256)
    double_values[128, 2](values)
    if int(values.sum()) != 255 * 256:
        raise SystemExit(f"the doubled numbers add up to {values.sum()}, not {255 * 256}")
    print("Numba ran a kernel on", type(values).__module__)


if __name__ == "__main__":
    main()
