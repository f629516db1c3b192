"""What a search keeps of the pairs. docs/architecture.md shows how to add a reduction."""
