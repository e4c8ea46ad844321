"""This module asks Slurm for its nodes, partitions and reservations, and for who waits for GPUs."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tracker.core import hostlists
from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.commands import trusted, unreadable
from tracker.schedulers.slurm import responses
from tracker.schedulers.slurm.adapter import Slurm

_FIELD = re.compile(r"(?<!\S)(\w+)=(\S*)")
_GPUS_OF_A_NODE = re.compile(r"(?<![\w-])gpu:([\w.+-]+):(?:no_consume:)?(\d{1,6})\b", re.ASCII)
"""This matches the type and the count in `gpu:a100:4(S:0-1)`."""
_GPUS_OF_A_JOB = re.compile(r"(?<![\w-])gpu:(?!\d+(?:[,|\s]|$))([\w.+-]+)", re.ASCII)
"""This matches the type in `gres:gpu:a100:2` or `gres/gpu:a100=2`, and nothing in `gres:gpu:2`."""
_PENDING_FORMAT = "Partition:|,tres-per-node:|,tres-per-job:|,tres-per-task:|,tres-per-socket:|"


class Node(NamedTuple):
    name: str
    states: frozenset[str]
    """These are the node's state and its flags, such as `MIXED` and `DRAIN`."""
    partitions: frozenset[str]
    features: frozenset[str]
    free_gpus: Mapping[str, int]
    """Each of the node's GPU types is a key, even if none of that type is free."""


class Partition(NamedTuple):
    nodes: frozenset[str]
    is_default: bool


class Reservation(NamedTuple):
    nodes: frozenset[str]
    """A reservation has no nodes before it has begun."""
    is_flexible: bool
    """True if its jobs may also run on other nodes."""


class PendingJob(NamedTuple):
    partitions: frozenset[str]
    gpu_types: frozenset[str]


class Inventory:
    """An inventory describes a cluster at one moment, and makes each of its queries at most once.

    Its properties raise `QueryFailedError`.
    """

    def __init__(self, slurm: Slurm) -> None:
        self._slurm = slurm
        self.host = slurm.host
        self._failures: dict[Sequence[str], QueryFailedError] = {}

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """Return the nodes that Slurm shows. It may hide a cloud node that is powered down."""
        return parse_nodes(self._show("node", "--details", "--future"))

    @cached_property
    def reservations(self) -> dict[str, Reservation]:
        return parse_reservations(self._show("reservation"))

    @cached_property
    def partitions(self) -> dict[str, Partition]:
        found = _entries(self._show("partition"), "PartitionName")
        return {
            name: Partition(_nodes_in(fields), is_default=fields.get("Default") == "YES")
            for name, fields in found.items()
        }

    @cached_property
    def hidden_nodes(self) -> frozenset[str]:
        """Return the nodes that a partition has, but about which Slurm says nothing more."""
        listed = (node for partition in self.partitions.values() for node in partition.nodes)
        return frozenset(listed).difference(self.nodes)

    @cached_property
    def pending(self) -> list[PendingJob]:
        """Return everyone's pending jobs that ask for a type of GPU."""
        flags = ("--noheader", "--all", "--states=PENDING", f"--Format={_PENDING_FORMAT}")
        return parse_pending(self._query(*self._slurm.settings.commands.squeue, *flags))

    def _show(self, entity: str, *flags: str) -> str:
        scontrol = self._slurm.settings.commands.scontrol
        return self._query(*scontrol, "--all", "--oneliner", *flags, "show", entity)

    def _query(self, *argv: str) -> str:
        if argv not in self._failures:
            try:
                return trusted(self._slurm.run(argv), responses.WARNING)
            except QueryFailedError as error:
                self._failures[argv] = error
        raise self._failures[argv]


def parse_nodes(text: str) -> dict[str, Node]:
    """Read the output of `scontrol --details --oneliner show node`."""
    if not (found := _entries(text, "NodeName")):
        raise unreadable("scontrol", text)
    return {name: _node(name, fields) for name, fields in found.items()}


def parse_reservations(text: str) -> dict[str, Reservation]:
    """Read the output of `scontrol --oneliner show reservation`."""
    return {
        name: Reservation(
            _nodes_in(fields) if fields.get("State") == "ACTIVE" else frozenset(),
            is_flexible="FLEX" in _words(fields.get("Flags")),
        )
        for name, fields in _entries(text, "ReservationName").items()
    }


def parse_pending(text: str) -> list[PendingJob]:
    """Read squeue's lines of a job's partitions and its requests, which bars separate."""
    rows = (line.partition("|") for line in text.splitlines())
    jobs = (PendingJob(_words(row[0]), frozenset(_GPUS_OF_A_JOB.findall(row[2]))) for row in rows)
    return [job for job in jobs if job.gpu_types]


def _entries(text: str, key: str) -> dict[str, dict[str, str]]:
    """Return the fields of each line that starts with this key, by the key's value.

    A field's first value counts, because free text such as a node's `Reason` comes last.
    """
    lines = (line for line in text.splitlines() if line.startswith(f"{key}="))
    entries = (dict(reversed(_FIELD.findall(line))) for line in lines)
    return {fields[key]: fields for fields in entries}


def _node(name: str, fields: Mapping[str, str]) -> Node:
    used = _count_gpus(fields.get("GresUsed", ""))
    installed = _count_gpus(fields.get("Gres", ""))
    return Node(
        name,
        states=frozenset(fields.get("State", "UNKNOWN").replace("*", "+NOT_RESPONDING").split("+")),
        partitions=_words(fields.get("Partitions")),
        features=_words(fields.get("AvailableFeatures")),
        free_gpus={gpu_type: count - used[gpu_type] for gpu_type, count in installed.items()},
    )


def _count_gpus(gres: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for gpu_type, count in _GPUS_OF_A_NODE.findall(gres):
        counts[gpu_type] += int(count)
    return counts


def _nodes_in(fields: Mapping[str, str]) -> frozenset[str]:
    return frozenset(hostlists.expand(fields.get("Nodes", ""))) - {"(null)"}


def _words(text: str | None) -> frozenset[str]:
    return frozenset((text or "").split(",")) - {"", "(null)"}
