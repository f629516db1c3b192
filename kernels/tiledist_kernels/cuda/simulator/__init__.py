"""A device that runs kernels as Python, for tests."""
