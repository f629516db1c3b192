"""The CUDA back end: register-tiled Numba kernels on CuPy arrays. docs/gpu-internals.md describes the design."""
