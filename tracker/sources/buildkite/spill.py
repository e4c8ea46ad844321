"""The rules by which a step gets another type of GPU when the default type is congested.

They are pure: from what Slurm has free and pending, they choose a type and say why.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tracker.schedulers.slurm.inventory import Node, PendingJob

_UNUSABLE = re.compile(
    r"DOWN|DRAIN|FAIL|COMPLETING|MAINT|NOT_RESPONDING|FUTURE|UNKNOWN|INVAL|REBOOT|POWERING_DOWN"
)


class Preferences(NamedTuple):
    """These are the site's settings for spill-over."""

    default: str
    others: Sequence[str]
    threshold: int


class Need(NamedTuple):
    """A need says how many GPUs a step wants on one node, and where it may run."""

    gpus: int
    partitions: frozenset[str]
    reserved: Collection[str] = ()
    """These are the nodes of the site's reservation, if the step has that."""
    excluded: Collection[str] = ()
    nodelist: Collection[str] = ()
    constraint: str = ""


class Load(NamedTuple):
    """The load is what the cluster has free, and what waits for it."""

    nodes: Mapping[str, Node]
    pending: Sequence[PendingJob]


class Choice(NamedTuple):
    gpu_type: str
    node: str | None
    """This node has room for the step. None means that the step will wait."""
    why: str


def choose(need: Need, load: Load, site: Preferences) -> Choice:
    """Choose the step's type of GPU. It is the default, unless all the rules are against that."""
    default, count = site.default, need.gpus
    usable = [node for node in load.nodes.values() if is_usable(node, need)]
    open_nodes = [node for node in usable if is_open(node, need)]
    reserved = [node for node in usable if node.name in need.reserved]
    if node := with_room([*reserved, *open_nodes], default, count):
        return Choice(default, node, f"{node} has {count} free")
    waiting = count_pending(load.pending, default, need.partitions)
    congestion = f"no node has {count} {default} free, and {waiting} pending for that type"
    if waiting <= site.threshold:
        return Choice(default, None, f"{congestion} is not more than {site.threshold}")
    congestion += f" is more than {site.threshold}"
    for gpu_type in site.others:
        if node := with_room(open_nodes, gpu_type, count):
            return Choice(gpu_type, node, congestion)
    return Choice(default, None, f"{congestion}, but no other type has {count} free")


def after(choice: Choice, need: Need, load: Load) -> Load:
    """Return the load once a step has been submitted, which takes its GPUs or waits for them.

    Without this, all the steps of a pass would move to the same few free GPUs.
    """
    if choice.node is None:
        job = PendingJob(need.partitions, frozenset([choice.gpu_type]))
        return load._replace(pending=[*load.pending, job])
    node = load.nodes[choice.node]
    left = {**node.free_gpus, choice.gpu_type: node.free_gpus[choice.gpu_type] - need.gpus}
    return load._replace(nodes={**load.nodes, node.name: node._replace(free_gpus=left)})


def is_usable(node: Node, need: Need) -> bool:
    """Return whether the node is in service, and is one on which the step may run."""
    return (
        not any(map(_UNUSABLE.match, node.states))
        and node.name not in need.excluded
        and (not need.nodelist or node.name in need.nodelist)
        and satisfies(node.features, need.constraint)
    )


def is_open(node: Node, need: Need) -> bool:
    """Return whether the node is in one of the step's partitions, and takes any job."""
    return bool(node.partitions & need.partitions) and "RESERVED" not in node.states


def satisfies(features: frozenset[str], constraint: str) -> bool:
    """Return whether a node's features satisfy a constraint such as `a&b` or `a|b`.

    None satisfy a constraint with brackets, counts or both operators, so that its step stays.
    """
    if "|" in constraint:
        return not re.search(r"[^\w.|-]", constraint) and bool(features & {*constraint.split("|")})
    return {*re.split("[&,]", constraint)} - {""} <= features


def with_room(nodes: Iterable[Node], gpu_type: str, count: int) -> str | None:
    """Return the first node that has this many GPUs of the type free."""
    enough = max(count, 1)
    return next((node.name for node in nodes if node.free_gpus.get(gpu_type, 0) >= enough), None)


def count_pending(jobs: Iterable[PendingJob], gpu_type: str, partitions: frozenset[str]) -> int:
    """Count the jobs that wait for this type of GPU in any of these partitions."""
    return sum(gpu_type in job.gpu_types and bool(job.partitions & partitions) for job in jobs)
