"""This module keeps the tracker's children from inheriting ignored or blocked signals.

A shell script starts a background command with SIGINT and SIGQUIT ignored, and nohup does the same
with SIGHUP. Both `fork` and `exec` preserve that. A shell cannot trap a signal that was ignored
when it started, so a `trap` in a job or a hook would silently do nothing.
"""

import signal

_IGNORED_BY_PYTHON = {signal.SIGPIPE, signal.SIGXFSZ}
"""Python ignores these signals in itself, and `subprocess` restores them in each child."""


def ignore_in_this_process_only() -> None:
    """Unblock all signals, and give each ignored signal a handler that does nothing.

    This process still ignores those signals, but `exec` resets a handled signal to its default
    action. Call this function in the main thread, before any other thread starts.
    """
    for number in _ignored():
        signal.signal(number, _do_nothing)
        signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def restore_defaults() -> None:
    """Unblock all signals, and give each ignored signal its default action again."""
    for number in _ignored():
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def is_ignored(number: int) -> bool:
    """Return whether the signal is ignored, even if only in this process."""
    return signal.getsignal(number) in (signal.SIG_IGN, _do_nothing)


def _ignored() -> list[int]:
    numbers = signal.valid_signals() - _IGNORED_BY_PYTHON
    return [number for number in numbers if signal.getsignal(number) == signal.SIG_IGN]


def _do_nothing(_number: int, _frame: object) -> None:
    pass
