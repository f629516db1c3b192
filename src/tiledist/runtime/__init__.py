"""Options, devices, threads, progress, diagnostics and checkpoint storage."""
