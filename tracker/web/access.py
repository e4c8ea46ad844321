"""This module decides which requests are answered.

A request must name this server in its Host header, and carry the access token if one is set.
Browsers send the token by HTTP Basic authentication, which they keep to one port. A cookie would
also be sent to any other user's server on the same host.
"""

import copy
import hmac
import ipaddress
from typing import Self
from urllib.parse import urlsplit

from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import MisdirectedRequest, ServiceUnavailable, Unauthorized
from werkzeug.wrappers import Request

from tracker.config import WebSettings
from tracker.core.errors import InputError
from tracker.system import log


class AccessControl:
    """Access control checks a request's host name and access token against the settings."""

    def __init__(self, settings: WebSettings, host: str, *, on_loopback: bool) -> None:
        self.on_loopback = on_loopback
        self._settings = settings
        self._host = host.lower()
        if settings.has_token:
            settings.token()  # A bad token then fails at the start, not on the first request.

    def with_settings(self, settings: WebSettings) -> Self:
        """Return a copy with newer settings. If their token cannot be read, it lets nobody in."""
        newer = copy.copy(self)
        newer._settings = settings
        return newer

    def check_host(self, request: Request) -> None:
        """Raise `MisdirectedRequest` if the request names a host that is not allowed.

        Without this check, any web site could point its own name at this server (DNS rebinding) and
        read the responses. The check applies on loopback, and wherever `allowed_hosts` is set.
        """
        is_checked = self.on_loopback or self._settings.allowed_hosts
        if is_checked and not self._is_allowed_host(request.headers.get("Host", "")):
            raise MisdirectedRequest(
                "This server does not answer to that name. Use `localhost`, "
                "or add the name to `allowed_hosts` under `[web]` in the settings."
            )

    def check_token(self, request: Request) -> None:
        """Raise `Unauthorized` if an access token is set and the request does not carry it.

        Raise `ServiceUnavailable` if the configured token cannot be read.
        """
        if not self._settings.has_token:
            return
        try:
            token = self._settings.token().encode()
        except InputError as error:
            log.warning("token_unreadable", error=error)
            raise ServiceUnavailable("The access token cannot be read; the log says why.") from None
        if not hmac.compare_digest(_read_offered_token(request), token):
            raise Unauthorized(
                "Log in with any user name, and the access token as the password.",
                www_authenticate=WWWAuthenticate("basic", {"realm": "tracker's access token"}),
            )

    def _is_allowed_host(self, header: str) -> bool:
        """Return whether a Host header has an allowed name or an IP address.

        An IP address is always safe, because nobody can make it resolve to another host.
        """
        try:
            name = urlsplit(f"//{header}").hostname or ""
            allowed = ("localhost", self._host, *self._settings.allowed_hosts)
            return name in allowed or bool(ipaddress.ip_address(name))
        except ValueError:
            return False


def _read_offered_token(request: Request) -> bytes:
    """Return the request's bearer token or Basic password, or empty bytes if it has neither."""
    scheme, _, rest = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":  # Werkzeug would parse a token with `=` as parameters.
        return rest.strip().encode()
    login = request.authorization
    return (login.password or "").encode() if login and login.type == "basic" else b""
