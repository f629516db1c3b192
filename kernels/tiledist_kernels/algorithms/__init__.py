"""Algorithms in the traced arithmetic, shared by both back ends."""
