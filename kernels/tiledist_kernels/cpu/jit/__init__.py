"""Tracing, compiling and caching kernels."""
