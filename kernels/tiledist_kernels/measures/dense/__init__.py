"""Measures between dense vectors."""
