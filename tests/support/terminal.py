"""This module runs a process on a pseudo-terminal."""

import os
import pty
from contextlib import suppress


def converse(start, typed=""):
    """Call `start` with a terminal, type into it, and return the exit status and the output.

    `start` must return the process that it starts.
    """
    screen, terminal = pty.openpty()
    process = start(terminal)
    os.close(terminal)
    os.write(screen, typed.encode())
    shown = b""
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    return process.wait(), shown.decode()
