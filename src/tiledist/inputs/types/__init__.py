"""One reader for each input type."""
