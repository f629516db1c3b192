"""Kernels for sparse rows."""
