"""Kernels that consume tiles of distances."""
