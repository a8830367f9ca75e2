"""Convert termination signals into a flag that the driver polls."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1")
_is_abortable = ContextVar("is_abortable", default=False)


class _AbortSignal(BaseException):
    pass


@contextmanager
def catch_signals(enabled: bool) -> Iterator[list[str]]:
    """Yield the list of received signal names. A second SIGINT raises KeyboardInterrupt."""
    received: list[str] = []

    def handle_signal(number: int, _: object) -> None:
        if number == signal.SIGINT and "SIGINT" in received:
            raise KeyboardInterrupt
        received.append(signal.Signals(number).name)
        if _is_abortable.get():
            _is_abortable.set(False)
            raise _AbortSignal

    can_catch = enabled and threading.current_thread() is threading.main_thread()
    numbers = [
        getattr(signal, name) for name in _SIGNAL_NAMES if can_catch and hasattr(signal, name)
    ]
    previous = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def abort_on_signal() -> Iterator[None]:
    """Exit the block at once on a caught signal. For long steps that a stopping run can skip."""
    with suppress(_AbortSignal):
        _is_abortable.set(True)
        try:
            yield
        finally:
            _is_abortable.set(False)
