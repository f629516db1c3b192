"""The `registry.Reader` of fuzzy sets: a plain matrix, whose range the measure checks."""

from .dense import convert_block, estimate_row_width, matches_inputs, read, read_like

__all__ = ["convert_block", "estimate_row_width", "matches_inputs", "read", "read_like"]
