"""The CPU back end: serial SIMD kernels that release the GIL."""
