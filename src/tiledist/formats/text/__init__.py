"""Delimited text, JSON Lines, FPS and Excel files."""
