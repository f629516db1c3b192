"""How a command ends on a signal: it unwinds, so that its temporary files are removed."""

import _thread
import signal
import sys
import time
from typing import Any

from tiledist_kernels.signals import TERMINATION_SIGNALS

_REDELIVERY_SECONDS = 0.01


class Terminated(KeyboardInterrupt):
    """Raised in the main thread by a termination signal. Libraries let it through, as they do Ctrl-C."""

    def __init__(self, signal_number: int = signal.SIGINT) -> None:
        self.signal_number = signal_number


def set_termination_handler(handler: Any) -> None:
    """Install `handler` for each termination signal that is not ignored, as SIGHUP is under nohup."""
    for signal_number in TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, handler)


def _send_after_delay(signal_number: int) -> None:
    time.sleep(_REDELIVERY_SECONDS)
    _thread.interrupt_main(signal.Signals(signal_number))


def unwind_on_termination() -> None:
    """Make the termination signals raise `Terminated`, and raise it again if a finalizer or a callback discards it."""
    previous_hook = sys.unraisablehook

    def handle_unraisable(unraisable: Any) -> None:
        if isinstance(unraisable.exc_value, Terminated):
            _thread.start_new_thread(_send_after_delay, (unraisable.exc_value.signal_number,))
        else:
            previous_hook(unraisable)

    def handle_signal(signal_number: int, frame: Any) -> None:
        if frame is None or frame.f_code is not handle_unraisable.__code__:
            raise Terminated(signal_number)
        _thread.start_new_thread(_send_after_delay, (signal_number,))  # An exception in that hook reaches nobody.

    sys.unraisablehook = handle_unraisable
    set_termination_handler(handle_signal)
