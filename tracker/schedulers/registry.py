"""From settings to clusters. Schedulers are found by the `tracker.schedulers` entry points."""

import os
import shutil
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from tracker.config import Config, default_file
from tracker.core.errors import InputError
from tracker.core.validation import suggest, validate
from tracker.schedulers.base import ClusterSettings, Scheduler

Cluster = Scheduler[ClusterSettings]

_SIGNS_OF_A_LOGIN_NODE = ("sbatch", "condor_submit", "qsub", "bsub")


def clusters(config: Config) -> dict[str, Cluster]:
    """With none configured, there is one for each scheduler, under its name."""
    kinds = {point.name: point for point in entry_points(group="tracker.schedulers")}
    tables = config.clusters or {kind: {"scheduler": kind} for kind in kinds}
    environment = config.without_secrets(os.environ)
    found = {}
    for name, table in tables.items():
        adapter: type[Cluster] = kinds[_kind(config, name, table, kinds)].load()
        settings = validate(
            adapter.Settings,
            table,
            noun="setting",
            where=str(config.file),
            prefix=f"clusters.{name}.",
        )
        found[name] = adapter(name, settings, config.state_dir, environment)
    return found


def choose(config: Config, known: Mapping[str, Cluster], name: str | None) -> Cluster:
    name = name or config.default_cluster or _default(config)
    if name not in known:
        source = f"in {config.file}" if config.clusters else "or scheduler"
        raise InputError(f"there is no cluster {source} named {name!r}; {suggest(name, known)}")
    return known[name]


def _kind(config: Config, name: str, table: Mapping[str, Any], kinds: Mapping[str, Any]) -> str:
    key = f"clusters.{name}.scheduler"
    if "scheduler" not in table:
        for other in table:
            if "'scheduler'" in (hint := suggest(other, ClusterSettings.model_fields)):
                raise InputError(
                    f"{config.file}: unknown setting 'clusters.{name}.{other}'; {hint}"
                )
        raise InputError(f"{config.file}: setting {key!r} is required; {suggest('', kinds)}")
    kind = str(table["scheduler"])
    if kind not in kinds:
        raise InputError(
            f"{config.file}: {key}: unknown scheduler {kind!r}; {suggest(kind, kinds)}"
        )
    return kind


def _default(config: Config) -> str:
    if len(config.clusters) == 1:
        return next(iter(config.clusters))
    if config.clusters:
        raise InputError(
            f"say where to run with --cluster ({', '.join(config.clusters)}), "
            f"or set default_cluster in {config.file}"
        )
    if command := next(filter(shutil.which, _SIGNS_OF_A_LOGIN_NODE), None):
        example = "--cluster slurm, or " if command == "sbatch" else ""
        raise InputError(
            f"{command} is on PATH, so this may be a login node. Say where to run: {example}"
            f"--cluster local for this host; or name a cluster in {config.file or default_file()}"
        )
    return "local"
