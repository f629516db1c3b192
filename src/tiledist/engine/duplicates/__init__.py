"""Choosing the rows to keep among near duplicates. docs/screening.md describes the algorithms."""
