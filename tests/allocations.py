"""Measure the memory that a call allocates."""

import tracemalloc


def measure_peak_bytes(call):
    """Return the result and the peak allocation of a second `call`. The first imports modules and compiles kernels."""
    call()
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
