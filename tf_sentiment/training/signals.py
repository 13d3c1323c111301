"""Defers SIGINT and SIGTERM until the weights are in a state that can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self


class DeferredSignalHandler:
    """While entered, the first signal only sets `signal_number`; a second raises immediately."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._is_interruptible = False
        self._previous_handlers: dict[int, Any] = {}

    def _handle_signal(self, number: int, _: Any) -> None:
        previous, self.signal_number = self.signal_number, number
        if previous or self._is_interruptible:
            raise KeyboardInterrupt

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: Any) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    @contextlib.contextmanager
    def allow_interrupt(self) -> Iterator[None]:
        """A signal exits the block early, and sets `signal_number`."""
        try:
            self._is_interruptible = True
            yield
        except KeyboardInterrupt:
            self.signal_number = self.signal_number or signal.SIGINT
        finally:
            self._is_interruptible = False
