"""This module builds the reporters, whose kinds are the `tracker.reporters` entry points."""

import os
from collections.abc import Callable, Collection
from datetime import datetime

from tracker.config import Config
from tracker.core.errors import InputError
from tracker.core.validation import suggest
from tracker.reporters.base import AnyReporter
from tracker.system.plugins import PluginLoader


def reporters(
    config: Config, clusters: Collection[str], now: Callable[[], datetime]
) -> dict[str, AnyReporter]:
    """Return the configured reporters by name, or raise `InputError` for invalid settings."""
    schedulers = {name: config.clusters.get(name, {}).get("scheduler", name) for name in clusters}
    loader = PluginLoader("tracker.reporters", section="reporters", key="kind", file=config.file)
    environment, found = config.without_secrets(os.environ), dict[str, AnyReporter]()
    for name, table in config.reporters.items():
        cls, settings = loader.load(name, table)
        reporter = cls(name, settings, environment, now)
        try:
            found |= {part.name: part for part in reporter.parts()}
        except InputError as error:
            raise InputError(f"{config.file}: reporters.{name}: {error}") from None
        for cluster in set(reporter.clusters_named()) - set(clusters):
            problem = f"there is no cluster {cluster!r}; {suggest(cluster, clusters)}"
            raise InputError(f"{config.file}: reporters.{name}: {problem}")
        if needed := reporter.scheduler_needed():
            setting, scheduler = needed
            if any(schedulers[cluster] != scheduler for cluster in reporter.clusters_named()):
                problem = f"the scheduler of each of its clusters must be {scheduler}"
                raise InputError(f"{config.file}: reporters.{name}.{setting}: {problem}")
    return found
