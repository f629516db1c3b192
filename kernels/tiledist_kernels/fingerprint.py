"""A digest of the kernels' source, for naming compiled code on disk."""

import functools
import hashlib
import os


@functools.cache
def _compute_source_digest(backend: str) -> bytes:
    digest = hashlib.sha256()
    skipped_directories = {"__pycache__", "cuda" if backend == "cpu" else "cpu"}
    for directory, subdirectories, file_names in os.walk(os.path.dirname(__file__)):
        subdirectories[:] = sorted(set(subdirectories) - skipped_directories)
        for file_name in sorted(file_names):
            if file_name.endswith(".py"):
                with open(os.path.join(directory, file_name), "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.digest()


def compute_fingerprint(backend: str, *parameters: object) -> str:
    """Return a short hash of every source file that the kernels of `backend` depend on, and of `repr(parameters)`."""
    return hashlib.sha256(_compute_source_digest(backend) + repr(parameters).encode()).hexdigest()[:16]
