"""The c-means pass."""
