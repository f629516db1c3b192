"""The search functions, `Index` and their results."""
