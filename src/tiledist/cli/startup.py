"""The end of the startup phase, during which `main` keeps the garbage collector disabled."""

import gc


def finish_startup() -> None:
    """Import the CPU back end and enable the garbage collector.

    Imports create many long-lived objects and no garbage, so those objects are frozen, not traversed again.
    """
    if not gc.isenabled():
        import tiledist_kernels.cpu.backend  # noqa: F401

        gc.freeze()
        gc.enable()
