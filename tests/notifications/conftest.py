import threading

import pytest

from tracker.core.errors import UnreachableError
from tracker.daemon.notifier_worker import for_reporter
from tracker.notifications import usage_wait
from tracker.reporters.notify.apprise_client import AppriseClient
from tracker.store import components, leases


class Person:
    """A `Person` gets what the rig's notifier sends. The real worker runs, but not apprise."""

    def __init__(self, rig):
        self.rig, self.got, self.is_away = rig, [], False

    def configure(self, **settings):
        self.rig.reconfigure(reporters={"me": {"kind": "notify", "url_env": "MY_URL"} | settings})
        self.restart()

    def restart(self):
        rig = self.rig
        lease = leases.take(rig.database, leases.for_reporter("me"), rig.session.lease.holder)
        reporter = rig.context.reporters["me"]
        self.worker = for_reporter(rig.context, lease, reporter, rig.session.stopping)

    def take(self, url, notification):
        if self.is_away:
            raise UnreachableError("connection refused")
        self.got.append(notification)

    def news(self, seconds=0, *, joins=True):
        """Advance the clock, run the worker if it is due, and return the titles that it sent."""
        before = len(self.got)
        self.rig.advance(seconds)
        self.worker.wakeups = self.rig.read(components.wakeups).get("reporter:me", 0)
        if self.worker.is_due():
            self.worker.work()
        if joins:
            for thread in threading.enumerate():
                if thread.name == usage_wait.THREAD:
                    thread.join()
        return [notification.title for notification in self.got[before:]]

    def all_news(self):
        """Return what is sent until every delay has passed."""
        return [title for seconds in (0, 10, 60) for title in self.news(seconds)]

    def start(self, count, **options):
        """Submit an array of jobs, and let Slurm start them."""
        self.rig.submit(array=f"1-{count}", **{"notify": "end", "name": "fit"} | options)
        self.start_queued()

    def start_queued(self):
        self.rig.poll()
        for job in self.rig.api.list(state="submitted"):
            self.rig.slurm.start(job.native_id)
        self.rig.poll()

    def end(self, state, *ids, **fields):
        for job in self.rig.api.get(ids):
            exit_code = {"exit_code": 768} if state == "FAILED" else {}
            self.rig.slurm.end(state, job.native_id, **exit_code | fields)
        self.rig.poll()


@pytest.fixture
def person(rig, monkeypatch):
    person = Person(rig)
    monkeypatch.setenv("MY_URL", "json://127.0.0.1:1/")
    monkeypatch.setattr(AppriseClient, "send", person.take)
    person.configure()
    return person
