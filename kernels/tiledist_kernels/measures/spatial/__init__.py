"""Measures between geographic coordinates and between boxes."""
