"""This module describes a run in the server's own fields and state words."""

from collections.abc import Sequence
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any

from tracker.core.identity import ANYONE
from tracker.core.records import Allocation
from tracker.core.reports import Report
from tracker.core.states import Reason, Sharing, State
from tracker.reporters.base import Delivery
from tracker.reporters.clustercockpit import hosts, numbering
from tracker.reporters.clustercockpit.numbering import Numbers
from tracker.reporters.clustercockpit.settings import Accelerators, CockpitSettings
from tracker.system import log

PREEMPTED = "preempted"
MAX_SKEW = 5
"""Two start times that differ by at most this many seconds belong to the same run."""
_ENDS = {State.FINISHED: "completed", State.CANCELLED: "cancelled"}
_FAILURES: dict[Reason | None, str] = {
    Reason.TIMEOUT: "timeout",
    Reason.OUT_OF_MEMORY: "out_of_memory",
    Reason.PREEMPTED: PREEMPTED,
    Reason.NODE_FAILURE: "node_fail",
}
_SAME_MOMENT = timedelta(seconds=5)


def numbers(delivery: Delivery, settings: CockpitSettings) -> Numbers:
    report = delivery.report
    return numbering.of(delivery.job.id, report.native_id or "", report.given.own_id, settings)


def describe(delivery: Delivery, settings: CockpitSettings) -> dict[str, Any]:
    """Return the fields of a start request that all server versions share, except for the key."""
    job, spec, allocation = delivery.job, delivery.spec, delivery.report.given
    nodes = hosts.expand(delivery.report.hosts or "")
    gpus = (
        _accelerators_of_run(nodes, allocation, settings.all_accelerators())
        if allocation.gpus
        else {}
    )
    fields = {
        "user": "unknown" if job.owner == ANYONE else job.owner,
        "project": allocation.project or spec.account,
        "partition": allocation.partition or spec.partition or settings.partition,
        "arrayJobId": numbers(delivery, settings).array or job.array_id,
        "walltime": delivery.report.time_limit_seconds or spec.time_seconds,
        "numNodes": len(nodes),
        "numHwthreads": allocation.cpus or spec.cpus,
        "numAcc": allocation.gpus,
        "resources": [
            {"hostname": node} | ({"accelerators": gpus[node]} if gpus.get(node) else {})
            for node in nodes
        ],
        "metaData": {"jobName": job.name, "trackerJobId": str(job.id)},
    }
    return {name: value for name, value in fields.items() if value is not None}


def sharing(report: Report, settings: CockpitSettings) -> Sharing:
    """Return how the run shares its nodes, which is `shared` unless something says otherwise.

    Wrongly claiming whole nodes would charge a job with the load of its neighbours.
    """
    return settings.sharing or report.given.sharing or Sharing.SHARED


def outcome(report: Report, later: Sequence[Report]) -> str:
    """Return the server's state for the run that this report ends.

    HTCondor evicts a job before it removes or holds it. After a requeue, the next of the `later`
    reports therefore decides the state, if it follows at once and is such an end or hold.
    """
    if report.state is not State.SUBMITTED or report.reason is not Reason.SCHEDULER:
        return state_for(report.state, report.reason)
    if later and later[0].at - report.at <= _SAME_MOMENT:
        following = later[0]
        if following.state.ended or (following.state, following.reason) == (
            State.HELD,
            Reason.SCHEDULER,
        ):
            return state_for(following.state, following.reason)
    return PREEMPTED


def state_for(state: State, reason: Reason | None) -> str:
    return _ENDS.get(state) or _FAILURES.get(reason, "failed")


def may_have_run_unseen(report: Report) -> bool:
    """Return True if the job ended with no known run, but may have had one.

    The signs are that it has an exit code, or that it ended almost as soon as it was first seen.
    """
    ended_at_once = (
        report.submitted_at is not None and report.at - report.submitted_at <= _SAME_MOMENT
    )
    has_only_ended = report.state.ended and report.native_id is not None and not report.runs
    return has_only_ended and (report.exit_code is not None or ended_at_once)


def _accelerators_of_run(
    nodes: Sequence[str], allocation: Allocation, known: Accelerators
) -> dict[str, list[str]]:
    """Return the server's ids for the run's GPUs, by node.

    If the scheduler gives no ids, the GPUs are known only if the run has all those on its nodes.
    """
    if not allocation.gpu_ids:
        everything = {node: list(_accelerators_of_node(node, known).values()) for node in nodes}
        return everything if sum(map(len, everything.values())) == allocation.gpus else {}
    ids, gpus = allocation.gpu_ids.split(","), _accelerators_of_node(nodes[0], known)
    if known and (missing := [id_ for id_ in ids if id_ not in gpus]):
        log.warning("accelerator_unknown", node=nodes[0], ids=",".join(missing))
    return {nodes[0]: [gpus[id_] for id_ in ids if id_ in gpus]}


def _accelerators_of_node(node: str, known: Accelerators) -> dict[str, str]:
    by_pattern = (gpus for pattern, gpus in known.items() if fnmatchcase(node, pattern))
    return known[node] if node in known else next(by_pattern, {})
