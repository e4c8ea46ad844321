"""This module runs a real SMTP server on loopback, and keeps the mail that it takes."""

import email
import email.policy
import socket

from aiosmtpd.controller import Controller

PASSWORD = "s3cr3t-in-the-url"


class MailServer:
    def __init__(self):
        self.taken = []
        self.unknown = set()
        """The server refuses mail to these addresses."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._controller = Controller(self, hostname="127.0.0.1", port=self.port)

    def url(self, to="ada@example.org"):
        return f"mailto://127.0.0.1:{self.port}?from=tracker@example.org&to={to}&pass={PASSWORD}"

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address in self.unknown:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.taken.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()
