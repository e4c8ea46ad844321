"""This module has the settings of the `notify` reporter, and delivers its notifications.

`tracker.notifications` decides what they say, and when.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tracker.core.errors import InputError, ServiceError
from tracker.core.notifications import Notification
from tracker.core.states import END_STATES
from tracker.core.validation import SecretFile
from tracker.reporters.base import Delivery, JobFacts, Reporter
from tracker.reporters.messages import JobFilters
from tracker.reporters.notify import apprise_client
from tracker.reporters.notify.apprise_client import AppriseClient
from tracker.system import credentials

_ENDS = tuple(state.value for state in END_STATES)
_ONE_OR_MORE = BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
_URL_SETTINGS = ("url", "url_env", "url_file")
_TEST = Notification(
    title="A test message from the tracker",
    body="Notifications work. To ask for one, submit a job with --notify end or --notify fail.",
)

_Url = Annotated[str, AfterValidator(apprise_client.check_form)]


class NotifySettings(JobFilters):
    url: Annotated[tuple[_Url, ...], _ONE_OR_MORE] = Field((), repr=False)
    url_env: Annotated[tuple[str, ...], _ONE_OR_MORE] = ()
    url_file: Annotated[tuple[SecretFile, ...], _ONE_OR_MORE] = ()
    stuck: bool = False
    details: bool = False
    log_lines: int = Field(0, ge=0, le=50)

    @model_validator(mode="after")
    def _check_urls(self) -> Self:
        apprise_client.require_apprise()
        if not (self.url or self.url_env or self.url_file):
            raise ValueError("give url, url_env or url_file")
        for variable in self.url_env:
            credentials.one_of("url", variable, None)
        return self

    def for_each_url(self) -> Iterator[Self]:
        """Yield a copy of the settings for each URL, which has only that one."""
        for setting in _URL_SETTINGS:
            for value in dict.fromkeys(getattr(self, setting)):
                yield self.model_copy(update=dict.fromkeys(_URL_SETTINGS, ()) | {setting: (value,)})


class Notifier(Reporter[NotifySettings]):
    """A notifier has one URL. `parts` makes one for each URL of a table."""

    Settings = NotifySettings
    is_for_people = True

    @cached_property
    def _client(self) -> AppriseClient:
        return AppriseClient(self.settings.timeout, self.environment)

    def parts(self) -> Sequence[Self]:
        parts = [
            type(self)(f"{self.name}#{n}" if n > 1 else self.name, own, self.environment, self.now)
            for n, own in enumerate(self.settings.for_each_url(), 1)
        ]
        for part in parts:
            if part.settings.url:
                part.check_secrets()
        return parts

    def topics(self, job: JobFacts) -> Collection[str]:
        return _ENDS if job.notify and self.settings.matches(job) else ()

    def deliver(self, deliveries: Sequence[Delivery], memo: str | None) -> None:
        for delivery in deliveries:
            if notification := delivery.report.notification:
                with self._url() as url:
                    self._client.send(url, notification)

    def check_secrets(self) -> None:
        with suppress(ServiceError), self._url() as url:  # If apprise fails, `doctor` says so.
            self._client.check_once(url)

    def check_health(self) -> str:
        with self._url() as url:
            service = self._client.service_of(url)
        return f"its URL is valid, for {service}; `tracker doctor --send-test` tries it"

    def send_test(self) -> str:
        with self._url() as url:
            return f"{self._client.send(url, _TEST)} has taken a test message"

    def clusters_named(self) -> Collection[str]:
        return self.settings.clusters or ()

    def aborting(self) -> AbstractContextManager[None]:
        return self._client.shell.aborting()

    @contextmanager
    def _url(self) -> Iterator[str]:
        """Yield the URL. A `ValueError` about it becomes an `InputError` that says where it is."""
        settings = self.settings
        variable, file = next(iter(settings.url_env), None), next(iter(settings.url_file), None)
        url = settings.url[0] if settings.url else credentials.read("URL", variable, file)
        try:
            yield url
        except ValueError as error:
            place = self.name.partition("#")[2]
            inline = f"URL {place}" if place else "the URL"
            which = inline if settings.url else f"the URL in {file or f'${variable}'}"
            raise InputError(f"{which} {error}") from None
