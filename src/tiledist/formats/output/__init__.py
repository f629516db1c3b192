"""Writing results atomically."""
