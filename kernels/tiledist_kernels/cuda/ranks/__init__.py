"""Kernels for Kendall's tau."""
