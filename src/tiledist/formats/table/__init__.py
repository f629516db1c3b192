"""Choosing and reading the features of a table."""
