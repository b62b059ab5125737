"""Holds Ctrl-C back during work that must not stop half way, and tidies up before a kill."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


class _Holder:
    """Stands in for the usual handler."""

    def __init__(self, usual: Callable[[int, FrameType | None], object]) -> None:
        self.usual, self.is_open, self._is_pressed = usual, False, False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._is_pressed = True
        if self.is_open:
            self.deliver()

    def deliver(self) -> None:
        if self._is_pressed:
            self._is_pressed = False
            self.usual(signal.SIGINT, None)


def _handler() -> object:
    """None for the threads that never receive a signal."""
    is_main = threading.current_thread() is threading.main_thread()
    return signal.getsignal(signal.SIGINT) if is_main else None


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A press takes effect at the end."""
    if not callable(usual := _handler()):
        yield
        return
    holder = _Holder(usual)
    signal.signal(signal.SIGINT, holder)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        holder.deliver()


@contextmanager
def interruptible() -> Iterator[None]:
    """Within `uninterrupted`, for a part that may never end."""
    if not isinstance(holder := _handler(), _Holder):
        yield
        return
    try:
        holder.is_open = True
        holder.deliver()
        yield
    finally:
        holder.is_open = False


_last_actions: list[tuple[int, Callable[[], object]]] = []  # each with its process


def _die(number: int, frame: FrameType | None) -> None:
    try:
        for process, action in reversed(_last_actions):
            if process == os.getpid():
                action()
    finally:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


def _has_handler(number: int) -> bool:
    """Or is ignored. `signal.getsignal` misses a handler that a C library has set, as JAX may."""
    import ctypes

    ask = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return bool(ask(number))


@contextmanager
def before_dying(action: Callable[[], object]) -> Iterator[None]:
    """Of a closed terminal, or of `kill`. A signal that already has a handler keeps it."""
    known = [getattr(signal, name) for name in ("SIGHUP", "SIGTERM") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread() and sys.platform != "emscripten"
    deadly = [number for number in known if is_main and not _has_handler(number)]
    _last_actions.append(entry := (os.getpid(), action))
    for number in deadly:
        signal.signal(number, _die)
    try:
        yield
    finally:
        _last_actions.remove(entry)
        for number in deadly:
            signal.signal(number, signal.SIG_DFL)
