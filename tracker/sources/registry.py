"""This module builds the sources, whose kinds are the `tracker.sources` entry points."""

from collections.abc import Callable, Mapping
from datetime import datetime

from tracker.config import Config
from tracker.core.errors import InputError
from tracker.core.validation import suggest
from tracker.schedulers.registry import Cluster
from tracker.sources.base import Source, SourceSettings
from tracker.system.plugins import PluginLoader

AnySource = Source[SourceSettings]

_RESERVED_NAMES = ("submit", "adopt")


def is_only_observed(cluster: Cluster, known: Mapping[str, AnySource]) -> bool:
    """Return whether a source observes the cluster's jobs, on a host that lacks its commands."""
    is_observed = any(
        source.follows and source.cluster.name == cluster.name for source in known.values()
    )
    return is_observed and cluster.has_no_commands()


def sources(
    config: Config, clusters: Mapping[str, Cluster], now: Callable[[], datetime]
) -> dict[str, AnySource]:
    """Return the configured sources by name, or raise `InputError` for invalid settings."""
    loader = PluginLoader("tracker.sources", section="sources", key="kind", file=config.file)
    found, owners = {}, dict[str, str]()
    for name, table in config.sources.items():
        cls, settings = loader.load(name, table)
        where = f"{config.file}: sources.{name}"
        if name in _RESERVED_NAMES:
            raise InputError(f"{where}: that name is what `tracker {name}` gives its jobs")
        if settings.cluster not in clusters:
            hint = suggest(settings.cluster, clusters)
            raise InputError(f"{where}.cluster: there is no cluster {settings.cluster!r}; {hint}")
        if cls.scheduler not in (None, clusters[settings.cluster].settings.scheduler):
            raise InputError(f"{where}.cluster: its scheduler must be {cls.scheduler}")
        if cls.needs_this_machine and clusters[settings.cluster].host.is_remote:
            raise InputError(
                f"{where}.cluster: {settings.cluster} is reached over SSH, but this source "
                f"{cls.needs_this_machine}; run it in a tracker on the cluster"
            )
        found[name] = cls(name, settings, clusters[settings.cluster], now)
        for directory in found[name].directories():
            if (owner := owners.setdefault(directory, name)) != name:
                raise InputError(f"{where}: sources.{owner} keeps {directory}; give each its own")
    return found
