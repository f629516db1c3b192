"""Benchmarks against peer libraries, with targets for speed and memory. Run `scripts/bench`."""
