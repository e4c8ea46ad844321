"""Cancels jobs that carry one of our tokens and must not run: submissions that landed late."""

from collections import defaultdict

from tracker import log
from tracker.core.evidence import Phase
from tracker.core.states import Action
from tracker.duties.context import Shift
from tracker.duties.reconcile import Poll
from tracker.store import watches


def cancel_strays(shift: Shift, poll: Poll) -> None:
    """This needs no outbox: every poll that sees a stray cancels it."""
    context, cluster = shift.context, shift.cluster
    live = [r for r in poll.unmatched if not r.phase.final and r.phase is not Phase.ENDING]
    ended = {r.token for r in poll.unmatched if r.phase.final} - {r.token for r in live}
    with context.database.read() as connection:
        owners = watches.forbidden(connection, [record.token for record in live if record.token])
        caught = [t for t in watches.realms(connection, cluster.name, poll.began) if t in ended]
    # The same job can be listed under two realms, so a second copy is one with another id.
    kept = {record.token: (job, record.native_id) for (job, _), record in poll.matched.items()}

    strays = defaultdict(list)
    for record in live:
        job, native_id = kept.get(record.token, (owners.get(record.token or ""), None))
        if job is not None and record.native_id != native_id:
            strays[record.realm].append(record.native_id)
            log.warning("cancel_stray", job=job, cluster=cluster.name, native_id=record.native_id)
    for realm, native_ids in strays.items():
        cluster.act(Action.CANCEL, realm, native_ids)
    if caught:
        with shift.lease.write() as connection:
            watches.end(connection, caught)
