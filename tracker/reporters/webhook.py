"""The `webhook` reporter posts each transition to a URL."""

import hmac
from typing import Literal, Self
from urllib.parse import urljoin

from pydantic import Field, model_validator

from tracker.core.errors import InputError, UnreachableError
from tracker.core.validation import SecretFile
from tracker.reporters import messages, slack
from tracker.reporters.base import Delivery
from tracker.reporters.messages import Filters, Messenger
from tracker.system import credentials
from tracker.system.http import Url, check_url

_FORMATS = {"json": messages.as_json, "slack": slack.as_json}
_WRONG_URL_STATUSES = (403, 404, 405, 410)
"""These count as an outage: every report would get them until the URL or the receiver is fixed."""


class WebhookSettings(Filters):
    url: Url | None = Field(None, repr=False)
    url_env: str | None = None
    url_file: SecretFile | None = None
    secret_env: str | None = None
    secret_file: SecretFile | None = None
    format: Literal["json", "slack"] = "json"

    @model_validator(mode="after")
    def _check_secrets(self) -> Self:
        if sum(map(bool, (self.url, self.url_env, self.url_file))) != 1:
            raise ValueError("give one of url, url_env and url_file")
        credentials.one_of("url", self.url_env, self.url_file, required=False)
        credentials.one_of("secret", self.secret_env, self.secret_file, required=False)
        return self


class Webhook(Messenger[WebhookSettings]):
    Settings = WebhookSettings

    def send(self, delivery: Delivery) -> None:
        body = _FORMATS[self.settings.format](delivery)
        headers = {"X-Tracker-Delivery": delivery.delivery_id}
        if secret := self._secret():
            digest = hmac.digest(secret.encode(), body, "sha256")
            headers["X-Tracker-Signature"] = f"sha256={digest.hex()}"
        reply = self.http.request("POST", self._url(), headers=headers, body=body, needs_body=False)
        if reply.status in _WRONG_URL_STATUSES:
            raise UnreachableError(reply.complaint)
        reply.check(self.now())

    def check_health(self) -> str:
        """Check only that the host answers.

        The URL's path is not requested, because some webhooks fire on any request to it.
        """
        signing = "signed" if self._secret() else "not signed"
        root = urljoin(self._url(), "/")
        reply = self.http.request("OPTIONS", root, follow=False, needs_body=False)
        return f"{reply.host} answers; reports are {signing}"

    def _url(self) -> str:
        variable, file = self.settings.url_env, self.settings.url_file
        try:
            return self.settings.url or check_url(credentials.read("URL", variable, file))
        except ValueError as error:
            raise InputError(f"the URL in {file or f'${variable}'} {error}") from None

    def _secret(self) -> str | None:
        variable, file = self.settings.secret_env, self.settings.secret_file
        return credentials.read("secret", variable, file) if variable or file else None
