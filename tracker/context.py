"""This module opens what the tracker works with: the settings, the database and the components."""

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Self

from tracker.config import Config
from tracker.core.errors import InputError
from tracker.core.job import JobSnapshot
from tracker.core.settings_problem import SettingsProblem
from tracker.hosts.base import Host
from tracker.hosts.local import LocalHost
from tracker.jobfiles.environments import Environments
from tracker.jobfiles.wrapper import AttemptFiles
from tracker.reporters import registry as reporter_registry
from tracker.reporters.base import AnyReporter
from tracker.schedulers import registry
from tracker.schedulers.registry import Cluster
from tracker.sources import registry as source_registry
from tracker.sources.registry import AnySource
from tracker.store import schema
from tracker.store.database import Database
from tracker.store.leases import Lease
from tracker.system.files import describe, make_private_directory
from tracker.system.processes import own_environment

_OWN_FILE_PREFIXES = (
    "tracker.db",
    "daemon.log",
    "calls",
    "environments",
    "hooks",
    "jobs",
    "journal",
    "local",
    "runners",
    "scripts",
    "ssh",
)
Components = tuple[Mapping[str, Cluster], Mapping[str, AnySource], Mapping[str, AnyReporter]]


def utc_now() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True, slots=True)
class Context:
    """A context holds the settings, the database, the components and a clock."""

    config: Config
    database: Database
    clusters: Mapping[str, Cluster]
    sources: Mapping[str, AnySource]
    reporters: Mapping[str, AnyReporter]
    now: Callable[[], datetime]
    is_outdated: Callable[[], bool] = lambda: False
    """This reads the settings file, and returns whether newer settings replace these.

    A worker calls it after it has read new jobs and before it acts on them, because they may have
    been submitted after the change.
    """
    settings_problem: SettingsProblem | None = None
    """This says why the settings are not what the file holds now."""
    command_line: str | None = None
    """This is the `tracker` command that is being run, if any, with its secrets hidden."""

    @classmethod
    def open(cls, config: Config, now: Callable[[], datetime] = utc_now) -> Self:
        """Build the components, create the state folder if necessary, and open the database."""
        components = connections(config, now)  # Find bad settings before creating anything.
        prepare_state_dir(config.state_dir)
        return cls(config, schema.open_current(config), *components, now)

    @property
    def environment(self) -> dict[str, str]:
        """Return this process's environment without its secrets, as a job or a hook may see it."""
        return self.config.without_secrets(own_environment())

    def close(self) -> None:
        self.close_components()
        self.database.close()

    def close_components(self) -> None:
        """Close all but the database, which contexts with newer settings go on using."""
        for reporter in self.reporters.values():
            reporter.close()
        for cluster in self.clusters.values():
            cluster.host.close()

    def max_active(self, group: str) -> int | None:
        """Return the lowest cap that the settings put on a group, in its table or a source's."""
        caps = (source.max_active(group) for source in self.sources.values())
        return min(filter(None, (self.config.group(group).max_active, *caps)), default=None)

    def host_of(self, cluster: str) -> Host:
        """Return a cluster's host, or this machine if the cluster is not in the settings."""
        found = self.clusters.get(cluster)
        return found.host if found else LocalHost(self.config.state_dir)

    def files(self, job: JobSnapshot) -> AttemptFiles:
        """Return the paths of the files of the job's latest attempt."""
        token = job.latest.token if job.latest else ""
        return AttemptFiles(self.host_of(job.cluster), job.id, token, job.array_id, job.array_index)


@dataclass(frozen=True)
class ClusterSession:
    """A session gives the right to work on one cluster, for as long as its lease is held."""

    context: Context
    cluster: Cluster
    lease: Lease
    stopping: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def environments(self) -> Environments:
        return Environments(self.cluster.host)


def connections(config: Config, now: Callable[[], datetime] = utc_now) -> Components:
    """Build the clusters, sources and reporters that the settings name, without contacting them.

    Raise `InputError` if their settings are invalid.
    """
    clusters = registry.clusters(config)
    schedulers = {name: cluster.settings.scheduler for name, cluster in clusters.items()}
    reporters = reporter_registry.reporters(config, schedulers, now)
    sources = source_registry.sources(config, clusters, now)
    own_reporters = {
        r.name: r for source in sources.values() for r in source.own_reporters(reporters)
    }
    return clusters, sources, reporters | own_reporters


def prepare_state_dir(state_dir: Path) -> None:
    """Create the state folder if necessary, or raise `InputError` if it cannot be used.

    Everything that the tracker puts there is private. The state folder itself is made private too,
    unless it also holds files that are not the tracker's.
    """
    try:
        make_private_directory(state_dir)
        status = state_dir.stat()
        if status.st_uid != os.getuid():
            raise InputError(
                f"the state folder {state_dir} belongs to another user, who could change what your "
                "jobs run; set state_dir to one of your own"
            )
        names = (entry.name for entry in state_dir.iterdir())
        if status.st_mode & 0o077 and all(name.startswith(_OWN_FILE_PREFIXES) for name in names):
            state_dir.chmod(0o700)
    except FileExistsError:
        raise InputError(f"the state folder {state_dir} is a file") from None
    except OSError as error:
        raise InputError(f"cannot use the state folder {state_dir}: {describe(error)}") from None
