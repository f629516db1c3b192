"""Kernels for packed sets."""
