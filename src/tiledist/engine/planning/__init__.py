"""Deciding how a call runs: its device, strategy, blocks and partitions. No decision changes a distance."""
