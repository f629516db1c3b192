"""Fuzzy c-medoids, for measures under which rows have no mean."""
