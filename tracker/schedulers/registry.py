"""This module builds the clusters from the settings.

Their adapters are found through the `tracker.schedulers` entry points.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, cast

from tracker.config import Config, default_file
from tracker.core.errors import InputError
from tracker.core.on_demand import OnDemand
from tracker.core.validation import suggest
from tracker.hosts.base import Host
from tracker.schedulers import qsub_kinds
from tracker.schedulers.base import ClusterSettings, Scheduler
from tracker.system.plugins import PluginLoader
from tracker.system.shell import CommandError

Cluster = Scheduler[ClusterSettings]

_LOGIN_NODE_COMMANDS = {
    "sbatch": "--cluster slurm, or ",
    "condor_submit": "--cluster htcondor, or ",
    "qsub": "".join(f"--cluster {kind.scheduler}, " for kind in qsub_kinds.KINDS) + "or ",
    "bsub": "--cluster lsf, or ",
}
"""Each of these commands suggests a login node, and has a hint for the error message."""


def clusters(config: Config) -> OnDemand[Cluster]:
    """Return the configured clusters by name. Each adapter is loaded when it is first used.

    If the settings have none, there is one cluster for each scheduler, named after it.
    """
    kinds = PluginLoader(
        "tracker.schedulers", section="clusters", key="scheduler", file=config.file
    )
    tables = config.clusters or {kind: {"scheduler": kind} for kind in kinds.points}
    environment = config.without_secrets(os.environ)

    def build(name: str) -> Cluster:
        adapter, settings = _load(kinds, name, tables[name])
        return cast("Cluster", adapter(name, settings, config.state_dir, environment))

    return OnDemand({name: partial(build, name) for name in tables})


def _load(kinds: PluginLoader, name: str, table: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return a cluster's adapter and settings. Another package's adapter may be an old one."""
    point = kinds.points.get(str(table.get("scheduler")))
    if point is None or point.module.startswith("tracker."):
        return kinds.load(name, table)
    from tracker.schedulers import old_adapters

    old_adapters.restore_names()
    adapter, settings = kinds.load(name, table)
    return old_adapters.brought_up_to_date(adapter), settings


def choose(config: Config, known: Mapping[str, Cluster], name: str | None) -> Cluster:
    """Return the named cluster, or else the default one. Raise `InputError` if there is none."""
    name = name or config.default_cluster or _default_cluster(config, known)
    if name not in known:
        source = f"in {config.file}" if config.clusters else "or scheduler"
        raise InputError(f"there is no cluster {source} named {name!r}; {suggest(name, known)}")
    return known[name]


def _default_cluster(config: Config, known: Mapping[str, Cluster]) -> str:
    """Return the only configured cluster, or `local` if none is configured.

    Raise `InputError` if there are several, or if `local` might run jobs on a login node.
    """
    if len(config.clusters) == 1:
        return next(iter(config.clusters))
    if config.clusters:
        raise InputError(
            f"say where to run with --cluster ({', '.join(config.clusters)}), "
            f"or set default_cluster in {config.file}"
        )
    if command := next(filter(shutil.which, _LOGIN_NODE_COMMANDS), None):
        example = _hint_for(command, known["local"].host)
        raise InputError(
            f"{command} is on PATH, so this may be a login node. Say where to run: {example}"
            f"--cluster local for this host; or name a cluster in {config.file or default_file()}"
        )
    return "local"


def _hint_for(command: str, host: Host) -> str:
    with suppress(CommandError):
        if command == "qsub" and (kind := qsub_kinds.identify(host, [command])):
            return f"--cluster {kind.scheduler}, since it is {kind.title}'s, or "
    return _LOGIN_NODE_COMMANDS[command]
