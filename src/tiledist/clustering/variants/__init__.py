"""Variants of the pass, written with the array library around `Backend.run_cmeans_pass`."""
