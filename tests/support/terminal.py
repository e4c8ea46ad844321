"""A terminal for a process to write to, and to be typed into."""

import os
import pty
from contextlib import suppress


def converse(start, typed=""):
    """`start` gets the terminal and returns a process. Gives its status, and what it showed."""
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
