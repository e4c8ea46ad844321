"""This module stands in for Harvester: its workers, and its way of loading a plugin."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace


def new_worker(site, number, **attributes):
    """Return a worker with the attributes of a `WorkSpec`, and create its access point."""
    folder = Path(attributes.pop("folder", None) or site.folder / "workers" / str(number))
    folder.mkdir(parents=True, exist_ok=True)
    unset = dict.fromkeys(("batchID", "nCore", "minRamCount", "maxDiskCount", "maxWalltime"))
    known = {"workerID": number, "computingSite": "SITE", "jobType": "managed"}
    known |= {"resourceType": "MCORE", "creationTime": datetime.now(UTC).replace(tzinfo=None)}
    log_files = {}
    return SimpleNamespace(
        **unset | known | attributes,
        folder=folder,
        log_files=log_files,
        get_access_point=lambda: str(folder),
        set_log_file=log_files.__setitem__,
    )


@dataclass
class Queue:
    """A `Queue` makes a new plugin from its settings for each call, as Harvester does."""

    settings: dict = field(default_factory=dict)

    def plugin(self, name, **more):
        return getattr(import_module("tracker.harvester"), name)(**self.settings | more)

    def submit(self, *workers, **more):
        return self.plugin("Submitter", **more).submit_workers(list(workers))

    def check(self, *workers):
        succeeded, results = self.plugin("Monitor").check_workers(list(workers))
        assert succeeded is True
        return results

    def statuses(self, *workers):
        return [status for status, _ in self.check(*workers)]

    def kill(self, *workers, **more):
        return [done for done, _ in self.plugin("Sweeper", **more).kill_workers(list(workers))]

    def sweep(self, worker):
        return self.plugin("Sweeper").sweep_worker(worker)[0]


def queue_on(site, template):
    """Return a queue on the site's cluster `hpc`, with this text as its template."""
    settings = {"cluster": "hpc", "config": str(site.config), "queueName": "QUEUE"}
    return Queue(settings | {"templateFile": str(site.write("template.sh", template))})
