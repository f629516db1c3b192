"""The low-precision screen."""
