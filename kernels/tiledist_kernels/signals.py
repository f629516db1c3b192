"""Deferral of signal handlers around code that an asynchronous exception would corrupt."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

TERMINATION_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))


@contextmanager
def defer_signals() -> Iterator[None]:
    """Postpone the Python handlers of `TERMINATION_SIGNALS` until the block ends. Only the main thread runs them."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in TERMINATION_SIGNALS if is_main_thread}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    pending_frames: dict[int, Any] = {}
    try:
        for number in handlers:
            signal.signal(number, pending_frames.__setitem__)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, frame in pending_frames.items():
            handlers[number](number, frame)
