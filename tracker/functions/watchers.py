"""This module keeps one watcher for each open context, and closes them as the program ends."""

import atexit
import concurrent.futures.thread  # noqa: F401  Its hook must be registered first, to run last.
import os
import threading
from weakref import WeakSet

from tracker.context import Context
from tracker.functions.watcher import Watcher

_lock = threading.Lock()
_watchers: WeakSet[Watcher] = WeakSet()


def of(context: Context) -> Watcher:
    """Return the context's watcher. It lasts as long as an executor or its own thread has it."""
    with _lock:
        watcher = next((it for it in _watchers if it.context is context), None) or Watcher(context)
        _watchers.add(watcher)
        return watcher


def close(context: Context) -> None:
    """Hand the context's jobs over to the scheduler, and stop following them."""
    for watcher in _all():
        if watcher.context is context:
            try:
                watcher.hand_over()
            finally:
                watcher.close()


def _all() -> list[Watcher]:
    with _lock:
        return list(_watchers)


def _hand_all_over() -> None:
    for watcher in _all():
        watcher.hand_over()


def _close_all() -> None:
    for watcher in _all():
        watcher.close()


def _forget_all() -> None:
    global _lock
    _lock = threading.Lock()
    _watchers.clear()


# Like the standard executors, this acts while new threads can still be started, which is before
# the `atexit` functions run. Other threads of the program may use their futures until those do.
threading._register_atexit(_hand_all_over)  # type: ignore[attr-defined]
atexit.register(_close_all)
os.register_at_fork(after_in_child=_forget_all)
