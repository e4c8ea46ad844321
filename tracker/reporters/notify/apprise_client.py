"""This module calls apprise through `program.py`. No error that it raises quotes a URL."""

import hashlib
import json
import math
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tracker.config import records_directory
from tracker.core.errors import RefusedError, UnreachableError
from tracker.core.notifications import EXAMPLE_URL, Notification
from tracker.system.files import make_private_directory, write_private
from tracker.system.shell import CommandError, Shell

_PROGRAM = Path(__file__).with_name("program.py")
_START_UP = timedelta(seconds=30)
"""A check needs no network, but loading apprise from a busy file system takes time."""


class Answer(NamedTuple):
    service: str | None
    """The name of the URL's service, such as `Slack`, or None if apprise cannot use the URL."""
    is_sent: bool = False
    is_partly_sent: bool = False
    cause: str | None = None


def require_apprise() -> None:
    if find_spec("apprise") is None:
        raise ValueError(
            "notifications need apprise: install the tracker with its `notify` extra, "
            'as with pip install ".[notify]"'
        )


def check_form(url: str) -> str:
    """Return the URL, or raise `ValueError` for a fault that shows without loading apprise."""
    if not re.fullmatch(r"[A-Za-z][\w+.-]*://.*", url) or not url.isprintable():
        raise ValueError(f"must be an apprise URL, such as {EXAMPLE_URL}")
    if re.search(r"[\s,]\w+://", url):
        raise ValueError("must be one URL; for several, give the setting a list")
    return url


class AppriseClient:
    """Each method raises `ValueError` if apprise cannot use the URL, or else a `ServiceError`."""

    def __init__(self, timeout: timedelta, environment: Mapping[str, str]) -> None:
        self._timeout = timeout
        self._environment = {**environment, "NETRC": os.devnull}
        self.shell = Shell(timeout)

    def service_of(self, url: str) -> str:
        """Return the name of the URL's service, without contacting it."""
        return str(self._run(Shell(_START_UP), url, None).service)

    def check_once(self, url: str) -> None:
        """Check a URL unless it has passed before, so that not every command loads apprise."""
        mark = records_directory() / "checked-urls" / hashlib.sha256(url.encode()).hexdigest()
        if not os.path.exists(mark):  # noqa: PTH110 (Path may raise)
            self.service_of(url)
            with suppress(OSError):
                make_private_directory(mark.parent)
                write_private(mark, b"")

    def send(self, url: str, notification: Notification) -> str:
        """Send a notification, and return the name of the service that took it."""
        answer = self._run(self.shell, url, notification)
        if answer.is_sent:
            return str(answer.service)
        cause = f": {answer.cause}" if answer.cause else ""
        if answer.is_partly_sent:  # Each further try would repeat it to those who have it.
            raise RefusedError(f"{answer.service} took only some of the URL's messages{cause}")
        raise UnreachableError(f"{answer.service} did not take the message{cause}")

    def _run(self, shell: Shell, url: str, notification: Notification | None) -> Answer:
        request = {
            "url": check_form(url),
            "message": notification and asdict(notification),
            "parent": os.getpid(),
            "seconds": math.ceil((self._timeout + _START_UP).total_seconds()),
        }
        argv, stdin = [sys.executable, "-P", str(_PROGRAM)], json.dumps(request).encode()
        try:
            result = shell.run(argv, env=self._environment, cwd="/", stdin=stdin)
        except CommandError as error:
            message = str(error).replace(Path(sys.executable).name, "apprise", 1)
            raise UnreachableError(message) from None
        if result.status:  # Its traceback may quote the URL.
            raise UnreachableError(f"apprise ended with status {result.status}; is it up to date?")
        answer = Answer(**json.loads(result.stdout.splitlines()[-1]))
        if answer.service is None:
            raise ValueError(
                "is not one that apprise can use: its scheme is unknown, a part is missing or "
                "wrong, or its service needs a further package"
            )
        return answer
