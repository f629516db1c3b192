"""Packing the inputs into blocks, and visiting pairs of blocks on a thread pool."""
