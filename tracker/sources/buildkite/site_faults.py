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
_BAD_PARTITION = re.compile(r"invalid partition|unknown queue", re.IGNORECASE)
_BAD_RESERVATION = re.compile(r"reservation is invalid|denied to requested reservation")
_BAD_ACCOUNT = re.compile(r"invalid account", re.IGNORECASE)
_BAD_NODE = re.compile(r"invalid node name", re.IGNORECASE)


def find_all(site: BuildkiteSettings, slurm: Inventory) -> Iterator[str]:
    """Describe each name in the settings that Slurm does not know, or raise `QueryFailedError`."""
    try:
        yield from _unknown_nodes(exclusions.read(site.exclude, slurm.host), slurm)
    except InputError as error:
        yield str(error)
    for setting in _PARTITIONS:
        if names := getattr(site, setting):
            yield from _unknown(setting, "partition", names.split(","), slurm.partitions)
    for setting in _RESERVATIONS:
        if names := getattr(site, setting):
            yield from _unknown(setting, "reservation", names.split(","), slurm.reservations)
    if fault := in_gpu_type(site, slurm):
        yield fault
    yield from _unknown_gpus("gpu_spill_types", site.gpu_spill_types, slurm)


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


def in_gpu_type(site: BuildkiteSettings, slurm: Inventory) -> str | None:
    """Describe the mistake in `gpu_type`, if Slurm shows that there is one.

    No refusal tells of it, because Slurm takes any type from a job that is on hold.
    """
    try:
        return next(
            _unknown_gpus("gpu_type", [site.gpu_type] if site.gpu_type else [], slurm), None
        )
    except QueryFailedError:
        return None


def _unknown_nodes(host_list: str, slurm: Inventory) -> Iterator[str]:
    if host_list:
        yield from _unknown("exclude", "node", hostlists.expand(host_list), slurm.nodes)


def _unknown_gpus(setting: str, types: Collection[str], slurm: Inventory) -> Iterator[str]:
    if types:
        known = {gpu_type for node in slurm.nodes.values() for gpu_type in node.free_gpus}
        yield from _unknown(setting, "GPU type", types, known)


def _unknown(
    setting: str, noun: str, names: Collection[str], known: Collection[str]
) -> Iterator[str]:
    if unknown := [name for name in names if name not in known]:
        more = " and others" if len(unknown) > _MAX_NAMED else ""
        yield f"{setting}: Slurm has no {noun} {', '.join(unknown[:_MAX_NAMED])}{more}"
