"""Converts SIGTERM and SIGHUP to SystemExit, so that cleanup code runs, and enforces a timeout on the exit."""

import contextlib
import os
import signal
import socket
import sys
import threading
from collections.abc import Collection, Generator

_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_EXIT_TIMEOUT_S = 5.0


def _raise_system_exit(signal_number: int, _: object) -> None:
    sys.exit(128 + signal_number)


def _get_handled_signals() -> list[signal.Signals]:
    return [number for number in _TERMINATION_SIGNALS if signal.getsignal(number) is _raise_system_exit]


def _restore_signals_in_child() -> None:
    """Restore the default handlers, or a signal to a forked child would end the parent through its wake-up socket."""
    if signal_numbers := _get_handled_signals():
        signal.set_wakeup_fd(-1)
        for number in signal_numbers:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signal_numbers)


if hasattr(os, "register_at_fork"):  # the signals are blocked until the child has restored them
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, _get_handled_signals()),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, _get_handled_signals()),
        after_in_child=_restore_signals_in_child,
    )


def _enforce_exit_timeout(receiver: socket.socket, signal_numbers: Collection[int], is_done: threading.Event) -> None:
    """End the process if the main thread is blocked, as in a driver's C code, where no Python handler runs."""
    with receiver:
        while received := receiver.recv(1):
            if received[0] in signal_numbers and not is_done.wait(_EXIT_TIMEOUT_S):
                os._exit(128 + received[0])


@contextlib.contextmanager
def exit_on_termination_signals() -> Generator[None]:
    """Raise SystemExit for each signal that would have killed the process. Call it from the main thread."""
    signal_numbers = [number for number in _TERMINATION_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    with contextlib.ExitStack() as stack:
        receiver, sender = socket.socketpair()
        stack.enter_context(sender).setblocking(False)
        is_done = threading.Event()
        stack.callback(is_done.set)
        threading.Thread(target=_enforce_exit_timeout, args=(receiver, signal_numbers, is_done), daemon=True).start()
        previous_descriptor = signal.set_wakeup_fd(sender.fileno())
        if previous_descriptor == -1:
            stack.callback(signal.set_wakeup_fd, -1)
        else:  # an event loop owns the process's only wake-up descriptor
            signal.set_wakeup_fd(previous_descriptor)
        for number in signal_numbers:
            signal.signal(number, _raise_system_exit)
            stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
