"""Decisions that are made on a sample: the start of a fit, the cluster count, and whether there are clusters."""
