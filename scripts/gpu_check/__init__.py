"""The steps of scripts/gpu-check. The runner uses only the standard library, so any failure still gives a report."""
