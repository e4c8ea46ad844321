"""This module tells the mistakes in a site's own settings from those in a step's tags.

The site's mistake would fail every step alike, so the steps wait until it is corrected.
"""

import re
from collections.abc import Collection, Iterator

from tracker.core import hostlists
from tracker.core.errors import InputError
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.slurm.inventory import Inventory
from tracker.sources.buildkite import exclusions
from tracker.sources.buildkite.settings import BuildkiteSettings

PREFIX = "a setting of its source is at fault: "
"""This prefix of a `detail` marks a job that waits for the site to correct its settings."""

_MAX_NAMED = 5
_PARTITIONS = ("partition", "gpu_partition")
_RESERVATIONS = ("reservation", "gpu_reservation")
_ONLY_FOR_SLURM = (*_RESERVATIONS, "gpu_type", "gpu_spill_types", "exclude")
_BAD_PARTITION = re.compile(r"invalid partition|unknown queue", re.IGNORECASE)
_BAD_RESERVATION = re.compile(r"reservation is invalid|denied to requested reservation")
_BAD_ACCOUNT = re.compile(r"invalid account", re.IGNORECASE)
_BAD_NODE = re.compile(r"invalid node name", re.IGNORECASE)


def find_all(site: BuildkiteSettings, slurm: Inventory) -> Iterator[str]:
    """Describe each mistake in the settings that Slurm shows, or raise `QueryFailedError`."""
    try:
        excluded = exclusions.read(site.exclude, slurm.host)
    except InputError as error:
        excluded = ""
        yield str(error)
    yield from _unknown_nodes(excluded, slurm)
    for setting in _PARTITIONS:
        if names := getattr(site, setting):
            yield from _unknown(setting, "partition", names.split(","), slurm.partitions)
    for setting in _RESERVATIONS:
        if names := getattr(site, setting):
            yield from _unknown(setting, "reservation", names.split(","), slurm.reservations)
    kinds_of_step = ((site.partition, None), (site.gpu_partition or site.partition, site.gpu_type))
    for partition, gpu_type in dict.fromkeys(kinds_of_step):
        if fault := in_choice_of_nodes(partition, gpu_type, excluded, slurm, is_own=False):
            yield fault
    yield from _unknown_gpus("gpu_spill_types", site.gpu_spill_types, slurm)


def find_unused(site: BuildkiteSettings) -> Iterator[str]:
    """Describe the settings that have no effect on a scheduler other than Slurm."""
    if unused := [setting for setting in _ONLY_FOR_SLURM if getattr(site, setting)]:
        yield f"{', '.join(unused)}: no effect, because the cluster's scheduler is not Slurm"


def behind(
    refusal: str, defaults: Collection[str], site: BuildkiteSettings, slurm: Inventory | None
) -> str | None:
    """Describe the site's mistake that made the scheduler refuse a job, if there is one.

    `defaults` names the settings that the job's step has left to the site.
    """
    partition = next((name for name in _PARTITIONS if name in defaults), None)
    reservation = next((name for name in _RESERVATIONS if name in defaults), None)
    # An account may be refused only together with a partition that the step chose.
    account = "account" if partition and "account" in defaults else None
    if partition == "gpu_partition" and not site.gpu_partition:
        partition = "partition"
    suspects = {_BAD_PARTITION: partition, _BAD_RESERVATION: reservation, _BAD_ACCOUNT: account}
    for pattern, setting in suspects.items():
        if setting and getattr(site, setting) and pattern.search(refusal):
            return f"{setting}: {refusal}"
    if slurm and "exclude" in defaults and site.exclude and _BAD_NODE.search(refusal):
        try:
            return next(_unknown_nodes(exclusions.read(site.exclude, slurm.host), slurm), None)
        except (InputError, QueryFailedError):
            return f"exclude: {refusal}"
    return None


def in_choice_of_nodes(
    partition: str | None, gpu_type: str | None, excluded: str, slurm: Inventory, *, is_own: bool
) -> str | None:
    """Describe how the site's `gpu_type` or `exclude` leaves a job no node, if Slurm shows that.

    No refusal tells of it, because Slurm looks for nodes only once the job has been released.
    `is_own` means that the step chose the partition.
    """
    if not (gpu_type or excluded):
        return None
    try:
        if gpu_type and (fault := next(_unknown_gpus("gpu_type", [gpu_type], slurm), None)):
            return fault
        fitting = nodes = _nodes_of(partition, slurm)
        if gpu_type:
            lacking = (name for name, node in slurm.nodes.items() if gpu_type not in node.free_gpus)
            fitting = nodes.difference(lacking)
    except QueryFailedError:
        return None
    where = f" in the partition {partition}" if partition else ""
    if nodes and not fitting and not is_own:
        return f"gpu_type: no node{where} has the GPU type {gpu_type}"
    if fitting and fitting.issubset(hostlists.expand(excluded)):
        return f"exclude: it leaves no node{where}{f' that has {gpu_type}' if gpu_type else ''}"
    return None


def _nodes_of(partition: str | None, slurm: Inventory) -> set[str]:
    """Return the nodes of the named partitions.

    If none is named, return those of all, because a site's own rules may send the job to any.
    """
    names = slurm.partitions.keys() & partition.split(",") if partition else slurm.partitions
    return {node for name in names for node in slurm.partitions[name].nodes}


def _unknown_nodes(host_list: str, slurm: Inventory) -> Iterator[str]:
    if host_list:
        known = slurm.hidden_nodes.union(slurm.nodes)
        yield from _unknown("exclude", "node", hostlists.expand(host_list), known)


def _unknown_gpus(setting: str, types: Collection[str], slurm: Inventory) -> Iterator[str]:
    if types:
        known = {gpu_type for node in slurm.nodes.values() for gpu_type in node.free_gpus}
        if not (known.issuperset(types) or slurm.hidden_nodes):  # Those may have any type.
            yield from _unknown(setting, "GPU type", types, known)


def _unknown(
    setting: str, noun: str, names: Collection[str], known: Collection[str]
) -> Iterator[str]:
    if unknown := [name for name in names if name not in known]:
        more = " and others" if len(unknown) > _MAX_NAMED else ""
        yield f"{setting}: Slurm has no {noun} {', '.join(unknown[:_MAX_NAMED])}{more}"
