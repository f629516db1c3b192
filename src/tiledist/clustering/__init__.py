"""Fuzzy c-means. docs/cmeans.md describes the method; `passes` reads the rows, and `iteration` uses only their sums."""
