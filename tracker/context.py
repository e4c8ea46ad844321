"""This module opens what the tracker works with: the settings, the database and the components."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tracker.core.errors import InputError
from tracker.store import schema
from tracker.system.files import describe, make_private_directory
from tracker.system.processes import own_environment

if TYPE_CHECKING:  # A command that only reads the database needs none of the plugins' modules.
    from tracker.config import Config
    from tracker.core.job import JobSnapshot
    from tracker.core.on_demand import OnDemand
    from tracker.core.settings_problem import SettingsProblem
    from tracker.hosts.base import Host
    from tracker.jobfiles.environments import Environments
    from tracker.jobfiles.wrapper import AttemptFiles
    from tracker.reporters.base import AnyReporter
    from tracker.schedulers.registry import Cluster
    from tracker.sources.registry import AnySource
    from tracker.store.database import Database
    from tracker.store.leases import Lease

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


def utc_now() -> datetime:
    return datetime.now(UTC)


class Components:
    """The clusters, sources and reporters that the settings name. None of them is contacted.

    Each is built when it is first used, which raises `InputError` if its settings are invalid.
    """

    def __init__(self, config: Config, now: Callable[[], datetime] = utc_now) -> None:
        self._config, self._now = config, now

    def checked(self) -> Self:
        """Build all that the settings name now, so that any mistake in them is found now."""
        _ = [self.clusters[name] for name in self._config.clusters], self.reporters
        return self

    @cached_property
    def clusters(self) -> OnDemand[Cluster]:
        from tracker.schedulers import registry

        return registry.clusters(self._config)

    @cached_property
    def sources(self) -> Mapping[str, AnySource]:
        if not self._config.sources:
            return {}
        from tracker.sources import registry

        return registry.sources(self._config, self.clusters, self._now)

    @cached_property
    def reporters(self) -> Mapping[str, AnyReporter]:
        """Return the reporters in the settings, and those that the sources bring with them."""
        named: dict[str, AnyReporter] = {}
        if self._config.reporters:
            from tracker.reporters import registry

            named = registry.reporters(self._config, self.clusters, self._now)
        own = (it for source in self.sources.values() for it in source.own_reporters(named))
        return named | {reporter.name: reporter for reporter in own}

    def close(self) -> None:
        """Close those that have been built."""
        for reporter in self.reporters.values() if "reporters" in vars(self) else ():
            reporter.close()
        for cluster in list(self.clusters.made.values()) if "clusters" in vars(self) else ():
            cluster.host.close()


@dataclass(frozen=True, slots=True)
class Context:
    """A context holds the settings, the database, the components and a clock."""

    config: Config
    database: Database
    components: Components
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
    def open(
        cls, config: Config, now: Callable[[], datetime] = utc_now, *, is_checked: bool = False
    ) -> Self:
        """Check the components' settings, create the state folder, and open the database.

        With `is_checked`, those settings are known to be good, so no component is built yet.
        """
        components = Components(config, now)
        if not is_checked:
            components.checked()  # Find bad settings before creating anything.
        prepare_state_dir(config.state_dir)
        return cls(config, schema.open_current(config), components, now)

    @property
    def clusters(self) -> Mapping[str, Cluster]:
        return self.components.clusters

    @property
    def sources(self) -> Mapping[str, AnySource]:
        return self.components.sources

    @property
    def reporters(self) -> Mapping[str, AnyReporter]:
        return self.components.reporters

    @property
    def environment(self) -> dict[str, str]:
        """Return this process's environment without its secrets, as a job or a hook may see it."""
        return self.config.without_secrets(own_environment())

    def close(self) -> None:
        self.components.close()
        self.database.close()

    def max_active(self, group: str) -> int | None:
        """Return the lowest cap that the settings put on a group, in its table or a source's."""
        caps = (source.max_active(group) for source in self.sources.values())
        return min(filter(None, (self.config.group(group).max_active, *caps)), default=None)

    def host_of(self, cluster: str) -> Host:
        """Return a cluster's host, or this machine if the cluster is not in the settings."""
        from tracker.hosts.local import LocalHost

        found = self.clusters.get(cluster)
        return found.host if found else LocalHost(self.config.state_dir)

    def files(self, job: JobSnapshot) -> AttemptFiles:
        """Return the paths of the files of the job's latest attempt."""
        from tracker.jobfiles.wrapper import AttemptFiles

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
        from tracker.jobfiles.environments import Environments

        return Environments(self.cluster.host)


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
