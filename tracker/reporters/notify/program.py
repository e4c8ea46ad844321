"""This program checks an apprise URL, and sends a message to it if it is given one.

It reads a JSON request from standard input, and prints an `Answer`. Apprise runs in a process of
its own so that it can be killed at a deadline, and so that its log, which quotes parts of URLs,
reaches no handler of the tracker or of a program that uses the API.
"""

import json
import logging
import os
import re
import signal
import sys
from typing import Any

import apprise

_CAUSE = re.compile(
    r"(?:error=|status code:? |refused: |\()(?P<status>[45]\d\d)(?=\.?$|, b?['\"]| b['\"])"
    r"|connection (?:refused|reset|unexpectedly closed)|timed out|no route to host"
    r"|network is unreachable|name or service not known|temporary failure in name resolution"
    r"|certificate verify failed|wrong version number|(?:STARTTLS|AUTH) extension not supported",
    re.IGNORECASE,
)
"""Only these phrases of apprise's log are passed on, because they cannot be a part of the URL."""
_ACTIVE_IN_CHAT = re.compile(
    r"(?<![a-z\d])@|@(?=[\d&]|everyone|here|channel|all|room)|<(?=\S)|\](?=[(\[:])", re.IGNORECASE
)
"""This matches the start of a mention or a tag, and the middle of a link that hides its target."""


class _Log(logging.Handler):
    """This handler keeps what may be told of apprise's log."""

    def __init__(self) -> None:
        super().__init__()
        self.cause: str | None = None
        self.has_sent = False

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        self.has_sent |= record.levelno == logging.INFO and text.startswith("Sent ")
        if "Payload" not in text and (found := _CAUSE.search(text)):
            status = found["status"]
            self.cause = self.cause or (f"it answered {status}" if status else found[0].lower())


def answer(request: dict[str, Any]) -> dict[str, Any]:
    asset = apprise.AppriseAsset(
        app_id="tracker", app_desc="HPC job tracker", image_url_mask="", image_url_logo=""
    )
    if (service := apprise.Apprise.instantiate(request["url"], asset)) is None:
        return {"service": None}
    found: dict[str, Any] = {"service": str(service.service_name)}
    # If the tracker was killed while apprise was loading, the next one sends the message.
    if (message := request["message"]) and os.getppid() == request["parent"]:
        logger = logging.getLogger("apprise")
        logger.addHandler(log := _Log())
        logger.setLevel(logging.DEBUG)
        is_sent = _send(service, message["title"], message["body"], message["tone"])
        found |= {"is_sent": is_sent, "is_partly_sent": log.has_sent, "cause": log.cause}
    return found


def _send(service: apprise.NotifyBase, title: str, body: str, tone: str) -> bool:
    """Send plain text. Apprise escapes it for the services that take only HTML or Markdown."""
    if str(service.service_name) != "E-Mail":
        title, body = (_ACTIVE_IN_CHAT.sub("\\g<0>\u200b", text) for text in (title, body))
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.SPLIT  # The service might refuse it whole.
    title = title.replace("=?", "=\u200b?")  # In a mail's header, that would start encoded text.
    return bool(apprise.Apprise(service).notify(body, title, tone, apprise.NotifyFormat.TEXT))


if __name__ == "__main__":
    given = json.load(sys.stdin)
    signal.alarm(given["seconds"])  # This ends a process that its parent has left behind.
    print(json.dumps(answer(given)), flush=True)
    os._exit(0)  # The sooner the tracker stores a success, the rarer a repeat after a crash.
